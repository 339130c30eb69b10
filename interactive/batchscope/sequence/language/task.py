"""`language_model`, and the task that it builds."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from ...data.sources import source_of
from ...task.options import Recipe
from ...task.spans import positive
from ...task.task import map_style
from ...utils.messages import shortened
from ...utils.transfers import to_host
from ...values.decoding import Decoder
from .. import pretrained
from ..chats import chat_or_text
from ..generating import GeneratingTask, adamw_recipe, seeded
from ..stages import NO_TARGET
from .corpus import AddStartToken, Corpus, RandomWindow, Windows
from .generator import LanguageModel, end_ids
from .loss import Batch, fine_tuning_loss, next_token_loss, trained_places
from .networks import NETWORKS
from .stages import PLAIN_TEMPLATE, Tokenize, ids_of, start_of

_SIZES = {"lstm": {"hidden": 256, "layers": 1}, "transformer": {"hidden": 128, "layers": 4}}
_PREVIEW_TOKENS = {"pretrained": 40, "own": 160}
_LR = {"lstm": 2e-2, "transformer": 3e-3, "lora": 1e-3, "pretrained": 5e-5}
_WINDOW, _PRETRAINED_WINDOW, _LONGEST = 64, 256, 1024  # tokens
_PREVIEWS, _PROMPT_TOKENS = 3, 16


def language_model(
    train: Any,
    val: Any = None,
    *,
    model: Any = None,
    lora: pretrained.LoRA = None,
    tokenizer: Any = None,
    max_length: int | None = None,
    hidden: int | None = None,
    layers: int | None = None,
    dropout: float | None = None,
    seed: int = 0,
) -> "LanguageTask":
    """Builds a task that predicts the next token of a `corpus`, of texts, or of a chat's answers.

    Args:
        model: "lstm" or "transformer", which learn characters from scratch; or a Hugging Face model, by its
            name or loaded. Left out, it is the LSTM.
        lora: True, a rank, a `peft.LoraConfig` or a dict of its arguments. Left out, every weight trains.
        tokenizer: A Hugging Face model's tokenizer, if it is not the one of that name.
        max_length: The tokens in a window of a corpus, or the most that a text or a chat keeps.
        hidden, layers, dropout: Those of a model from scratch.
        seed: The seed of the initial weights.
    """
    items = [] if isinstance(train, Corpus) else list(_items(map_style(train, "train")))
    data = "corpus" if not items else "chats" if any("messages" in each for each in items) else "texts"
    sizes = {"hidden": hidden, "layers": layers, "dropout": dropout}
    sizes = {name: value for name, value in sizes.items() if value is not None}
    description = {"model": "language_model", "data": data}
    with seeded(seed):
        if model is None or model in _SIZES:
            if lora or tokenizer or data == "chats":
                raise ValueError(
                    "Chats, `lora` and `tokenizer` are for a pretrained model, such as "
                    'model="HuggingFaceTB/SmolLM2-135M-Instruct".'
                )
            texts = [train.text] if data == "corpus" else [each["text"] for each in items]
            generator = _from_scratch(description, model or "lstm", texts, max_length, sizes)
        elif sizes:
            raise ValueError(f"`{next(iter(sizes))}` is for a model from scratch, not for a pretrained one.")
        else:
            generator = _fine_tuned(description, model, tokenizer, lora, max_length)
    task = LanguageTask(generator, train, val)
    task._lengths = [len(each.get("text") or repr(each)) for each in items]
    return task


def _items(dataset: Any) -> Iterator[dict[str, Any]]:
    for index in range(len(dataset)):
        try:
            yield chat_or_text(dataset[index])
        except ValueError as error:
            raise ValueError(f"{source_of(dataset, index)}: {error}.") from None


def _from_scratch(
    description: dict[str, Any], network: str, texts: list[str], max_length: int | None, sizes: dict[str, Any]
) -> LanguageModel:
    dropout = float(sizes.pop("dropout", 0))
    usual = _WINDOW if description["data"] == "corpus" else _LONGEST
    description |= {name: positive(size, name) for name, size in (_SIZES[network] | sizes).items()}
    description |= {
        "network": network,
        "dropout": dropout,
        "max_length": positive(usual if max_length is None else max_length, "max_length"),
        "vocabulary": json.dumps(sorted(set().union(*texts))),
    }
    return LanguageModel(*LanguageModel._build(description), description)


def _fine_tuned(
    description: dict[str, Any], model: Any, tokenizer: Any, lora: pretrained.LoRA, max_length: int | None
) -> LanguageModel:
    model, tokenizer = pretrained.load(model, tokenizer, "CausalLM", lora)
    if description["data"] == "chats":
        tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
        model.config.eos_token_id = model.generation_config.eos_token_id = end_ids(tokenizer, of_chats=True)
    is_corpus = description["data"] == "corpus"  # whose windows also have a start token and the last target
    most = getattr(model.config, "max_position_embeddings", 2**31) - 2 * is_corpus
    if max_length is None:
        max_length = min(_PRETRAINED_WINDOW if is_corpus else _LONGEST, most)
    if positive(max_length, "max_length") > most:
        raise ValueError(f"`max_length` can be at most {most:,} for this model, not {max_length:,}.")
    description |= {"max_length": max_length, **pretrained.describe(model, tokenizer)}
    return LanguageModel(model, tokenizer, description)


class LanguageTask(GeneratingTask):
    """A language model with its data, optimizer, scores and samples of its output."""

    def __init__(self, generator: LanguageModel, train: Any, val: Any) -> None:
        self.tokenizer, self._description = generator.tokenizer, generator.description
        self._labels_are_the_inputs, length = generator._is_pretrained, self._description["max_length"]
        is_corpus = self._description["data"] == "corpus"
        starts = map(AddStartToken, start_of(self.tokenizer) if generator._is_pretrained else ())
        stages: list[Any] = list(starts) if is_corpus else [Tokenize(self.tokenizer, length)]
        super().__init__(
            generator,
            self._windows(train, spare=True) if is_corpus else train,
            fine_tuning_loss if generator._is_pretrained else next_token_loss,
            val=None if val is None else self._dataset_for(val),
            transforms=[RandomWindow(length), *stages] if is_corpus else stages,
            val_transforms=stages,
            evaluate=self._evaluate,
            best=None if val is None else ("val_loss", "min"),
        )

    def recipe(self) -> Recipe:
        network = self._description.get("network", "lora" if self._has_lora else "pretrained")
        return adamw_recipe(_LR[network], weight_decay=0.1 if network in NETWORKS else 0)

    def to_device(self, batch: Any, move: Callable[[Any], Any]) -> Any:
        if self._labels_are_the_inputs:  # on a GPU, finding them would make the host wait
            batch = {**batch, "trained": trained_places(batch["labels"])}
        return move(batch)

    def preview(self, batches: Iterable[Any]) -> Mapping[str, Any]:
        """Returns what the model writes after the start of some samples, or answers to their first turn."""
        data, generator = self.train if self.val is None else self.val, self._generator
        items = [data[index] for index in range(0, len(data), math.ceil(len(data) / _PREVIEWS))]
        if self._description["data"] == "chats":
            chats = [chat_or_text(each).get("messages", []) for each in items]
            asked = [
                chat[: [*(each["role"] for each in chat), "assistant"].index("assistant")] for chat in chats
            ]
            prompts = {
                f"{shortened(chat[-1]['content'], 300)}\n→ ": generator._prompt(chat)
                for chat in asked
                if chat
            }
        else:
            rows = [
                (self.val_transforms[0](each) if self.val_transforms else each)["input_ids"] for each in items
            ]
            starts = [row[: max(min(len(row) // 3, _PROMPT_TOKENS), 1)].tolist() for row in rows]
            prompts = {f"[{self.tokenizer.decode(ids)}]": ids for ids in starts}
        fitting = {text: ids for text, ids in prompts.items() if len(ids) < _LONGEST // 2}
        count = _PREVIEW_TOKENS["pretrained" if generator._is_pretrained else "own"]
        outputs = generator._continue(list(fitting.values()), count)
        return {"samples": "\n\n".join(map("".join, zip(fitting, outputs, strict=True)))}

    def answer(self, text: str) -> str:
        """Returns the model's answer to a text, or the text with what the model writes after it."""
        (output,) = self._generator.generate(text)
        return output if self._description["data"] == "chats" else text + output

    def _dataset_for(self, data: Any) -> Any:
        if isinstance(data, Corpus) and self._description["data"] != "corpus":
            raise TypeError(
                "A model that trains on texts or chats is evaluated on such, and not on a corpus."
            )
        return self._windows(data, spare=False) if isinstance(data, Corpus) else data

    def _windows(self, text: Corpus, spare: bool) -> Windows:
        encode = partial(ids_of, self.tokenizer)
        return Windows(text, encode, Decoder(self.tokenizer), self._description["max_length"], spare)

    def _evaluate(self, model: Any, batches: Iterable[Batch]) -> dict[str, float]:
        """Returns the mean loss of all trained tokens, and their perplexity."""
        counted = [
            to_host((self.loss(model, batch), (batch["labels"][:, 1:] != NO_TARGET).sum()))
            for batch in batches
        ]
        if not (tokens := sum(int(count) for _, count in counted)):
            return {}
        loss = sum(float(mean) * int(count) for mean, count in counted if count) / tokens
        return {"val_loss": loss, "perplexity": float(np.exp(min(loss, 700)))}
