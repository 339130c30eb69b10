"""What the tasks that generate text share, and what their trained models share."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ..data.rng import derive_seed, preserve_rng, seed_globals
from ..task.device import Hardware
from ..task.layers import preserve_modes
from ..task.options import Recipe, Updates
from ..task.task import Task
from . import pretrained
from .stages import padded
from .symbols import pad_tokens

T = TypeVar("T", bound="TextGenerator")

BATCH_SIZE = 32  # of `generate`


@contextmanager
def seeded(seed: int, purpose: str = "weights") -> Iterator[None]:
    with preserve_rng():
        seed_globals(derive_seed(seed, purpose))
        yield


def warmup_then_linear(step: int, total: int) -> float:
    warmup = min(math.ceil(total / 20), 500)
    return min((step + 1) / warmup, (total - step) / max(total - warmup, 1))


def adamw_recipe(lr: float, weight_decay: float, ema: float | None = None) -> Recipe:
    optimizer = partial(_adamw, lr=lr, weight_decay=weight_decay)
    return Recipe(
        optimizer=optimizer, schedule=warmup_then_linear, updates=Updates(clip=1, ema=ema), tuned=True
    )


def _adamw(parameters: Any, lr: float, weight_decay: float) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, lr, (0.9, 0.98), weight_decay=weight_decay)


@dataclass(repr=False)
class TextGenerator:
    """A model with its tokenizer. `description` has all that is needed to build both again."""

    model: Any
    tokenizer: Any
    description: dict[str, Any]
    _KIND: ClassVar[str]  # as in transformers' AutoModelFor…

    @classmethod
    def load(cls: type[T], description: Mapping[str, Any], weights: Mapping[str, Any]) -> T:
        with preserve_rng():
            is_pretrained = "pretrained" in description
            model, tokenizer = (
                pretrained.rebuild(description, cls._KIND) if is_pretrained else cls._build(description)
            )
        model.load_state_dict(weights)
        return cls(model.eval(), tokenizer, dict(description))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.description.get('pretrained') or self.description['network']}>"

    def save_pretrained(self, folder: str | os.PathLike[str], *, merge: bool = True) -> None:
        """Saves a fine-tuned model and its tokenizer in Hugging Face's form.

        Args:
            merge: False saves only a LoRA's adapter, as PEFT does.
        """
        pretrained.save(self.model, self.tokenizer, folder, merge)

    @staticmethod
    def _build(description: Mapping[str, Any]) -> tuple[nn.Module, Any]:
        """Builds an untrained model of batchscope's own, and its vocabulary."""
        raise NotImplementedError

    @property
    def _is_pretrained(self) -> bool:
        return "pretrained" in self.description

    @contextmanager
    def _generating(self, seed: int = 0) -> Iterator[None]:
        hardware = Hardware.of(self.model)
        with preserve_modes(self.model), hardware.preserve_rng(), torch.no_grad():
            self.model.eval()
            hardware.seed(derive_seed(seed, "generate"))
            yield

    def _padded(self, rows: Sequence[Any], padding: int) -> Tensor:
        return padded([np.array(row, np.int64) for row in rows], padding).to(Hardware.of(self.model).device)


class GeneratingTask(Task):
    """A task whose batches have Hugging Face's names, and whose model can be asked for text."""

    _stores_frozen_weights_once = True

    def __init__(self, generator: TextGenerator, train: Any, loss: Any, **options: Any) -> None:
        self._generator_class, self._description = type(generator), generator.description
        collate = partial(pad_tokens, pad_id=generator.tokenizer.pad_token_id)
        super().__init__(
            generator.model, train, loss, collate=collate, tokenizer=generator.tokenizer, **options
        )
        self._lengths: list[int] = []

    def lengths(self) -> Sequence[int] | None:
        return self._lengths if len(self._lengths) == len(self.train) else None

    def describe(self) -> Mapping[str, Any]:
        return self._description

    def _resume_as(self, saved: Mapping[str, Any]) -> None:
        self._description = pretrained.as_saved(self._description, saved)

    @property
    def _generator(self) -> Any:
        return self._generator_class(self.model, self.tokenizer, self._description)

    @property
    def _has_lora(self) -> bool:
        return hasattr(self.model, "peft_config")
