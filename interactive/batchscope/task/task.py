"""`Task`: a model, its data and its loss."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import nn
from torch.utils.data import DataLoader, IterableDataset

from ..data.label_field import LabelField
from ..data.reader import Reader
from ..data.sampler import StepSampler
from ..data.stages import Stage
from ..utils.fault import Fault
from ..values.decoding import check_tokenizer
from ..values.depiction import Depiction
from ..values.field_types import FieldTypes
from .loss import LOSS_EXAMPLE
from .options import Recipe

Transform = Callable[..., Any]
Evaluate = Callable[[Any, Iterable[Any]], Mapping[str, Any]]

_CRITERIA = ("torch.nn.functional", "torch.nn.modules.loss")  # which take outputs and targets


class Task:
    """A model, a map-style dataset and a loss. Every argument can be edited afterwards.

    Args:
        loss: `loss(model, batch)` returns a scalar, one value per sample, or a dict of those.
        transforms: Each maps a training sample to a sample, and may take a `context`.
        val_transforms: The same for validation samples.
        collate: Turns a list of samples into a batch. Left out: torch's default.
        batch_transforms: Each maps a training batch to a batch, and may take a `context`.
        sampler: Any torch sampler, drawn once an epoch under the run's seed. Left out: shuffle.
        evaluate: `evaluate(model, batches)` returns a dict of numbers, and perhaps text or
            figures. Left out, `val` gives `val_loss`.
        best: The score that picks the best checkpoint, such as `("mae", "min")`.
        show: `show(sample)` draws a sample that the views can't guess.
        tokenizer: Shows token ids as text, and lets the checks look at them. It is a Hugging Face tokenizer,
            anything else with `decode(ids)`, such a function, or a list of the tokens.
        field_types: What a sample's fields are, by index or key: `{0: "image", "bbox": "boxes:xywh"}`. The
            types are "image", "boxes", "labels", "token_ids" and "other". Any that is left out is guessed.
    """

    field_types: Mapping[Any, str] | None = None
    tokenizer: Any = None
    _labels_are_the_inputs = False  # its batches are a Hugging Face model's arguments, whatever the loss does
    _stores_frozen_weights_once = False
    # A watched loop's loss is captured, which may have failed or may not be exact.
    _has_loss, _loss_caveat = True, ""

    def __init__(
        self,
        model: nn.Module,
        train: Any,
        loss: Callable[[Any, Any], Any],
        *,
        val: Any = None,
        transforms: Sequence[Transform] = (),
        val_transforms: Sequence[Transform] = (),
        collate: Callable[[list[Any]], Any] | None = None,
        batch_transforms: Sequence[Transform] = (),
        sampler: Iterable[int] | None = None,
        evaluate: Evaluate | None = None,
        best: tuple[str, str] | None = None,
        show: Callable[[Any], Any] | None = None,
        field_types: Mapping[Any, str] | None = None,
        tokenizer: Any = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"`model` must be a torch.nn.Module, not {type(model).__name__}.")
        if not callable(loss) or getattr(loss, "__module__", None) in _CRITERIA:
            raise TypeError(f"`loss` must be a function of the model and a batch, such as {LOSS_EXAMPLE}.")
        if best is not None and (isinstance(best, str) or len(best) != 2 or best[1] not in ("min", "max")):
            raise ValueError(f'`best` must be a pair such as ("mae", "min"), not {best!r}.')
        if field_types is not None:
            FieldTypes(field_types)  # refuses a wrong one now, and not when a view first needs it
            self.field_types = field_types
        if tokenizer is not None:
            check_tokenizer(tokenizer)
            self.tokenizer = tokenizer
        self.model, self.loss = model, loss
        self.train = map_style(train, "train")
        self.val = None if val is None else map_style(val, "val")
        self.transforms = _as_list(transforms)
        self.val_transforms = _as_list(val_transforms)
        self.batch_transforms = _as_list(batch_transforms)
        self.collate, self.sampler = collate, sampler
        self.evaluate, self.best, self.show = evaluate, best, show

    def __repr__(self) -> str:
        val = "" if self.val is None else f" and {len(self.val):,} validation"
        return f"<Task: {type(self.model).__name__} on {len(self.train):,} training{val} samples>"

    @property
    def _takes_text(self) -> bool:
        return getattr(self.answer, "__func__", None) is not Task.answer

    def _choices(self) -> dict[str, Any]:
        """Returns what the task was built with, for `bs.compare`. Unlike `describe`, a resume may differ."""
        return {"transforms": self.transforms, "batch_transforms": self.batch_transforms}

    def _dataset_for(self, data: Any) -> Any:
        """Returns the dataset to evaluate on, given data in the form that the task was built from."""
        return data

    def _label_field(self) -> LabelField | None:
        """Returns where a training sample has its label, if the task declares that."""
        keys = [key for key, kind in (self.field_types or {}).items() if kind == "labels"]
        return LabelField(keys[0]) if len(keys) == 1 else None

    def _rank_labels(self, replay: Any) -> Any:
        """Returns the `Suspects`, for a task whose wrong labels don't show in what training records."""

    def _build_as(self, saved: Callable[[], Mapping[str, Any]]) -> None:
        """Builds the model and reads the data as a saved run did, before anything is made from either."""

    def _resume_as(self, saved: Mapping[str, Any]) -> None:
        """Takes on the defaults that a saved run began with, given what `describe` returned for it."""

    # What a subclass may override

    def recipe(self) -> Recipe:
        """Returns the optimizer, schedule and updates to use where `Run` is given none."""
        return Recipe()

    def lengths(self) -> Sequence[int] | None:
        """Returns each training sample's length, if batches are to hold samples of about one length."""
        return None

    def to_device(self, batch: Any, move: Callable[[Any], Any]) -> Any:
        """Moves a batch. Override it to leave a part, such as packed lengths, on the CPU."""
        return move(batch)

    def preview(self, batches: Iterable[Any]) -> Mapping[str, Any]:
        """Returns pictures or text to show after each evaluation, given the validation batches."""
        return {}

    def targets(self, batch: Any, row: int) -> Mapping[str, tuple[Any, Sequence[str]]]:
        """Draws a sample's training targets for the reader debugger: by name, a PIL image and some text."""
        return {}

    def answer(self, text: str) -> Any:
        """Answers a line of text from the dashboard's box, in any form that `show` may return."""
        raise NotImplementedError("This task's model takes no text.")

    def checks(self) -> Iterable[Fault | str | Depiction]:
        """Returns faults and remarks for `bs.check` to report besides its own."""
        return ()

    def describe(self) -> Mapping[str, Any]:
        """Returns plain values that identify the model. Checkpoints keep them, and a resume must match."""
        return {}


def training_reader(task: Task, sampler: StepSampler) -> Reader:
    transforms, batch_transforms = _stages(task.transforms), _stages(task.batch_transforms)
    stages = transforms, task.collate, batch_transforms
    return Reader(task.train, sampler.seed, "train", *stages, sampler, label_field=task._label_field())


def validation_reader(task: Task, seed: int, dataset: Any) -> Reader:
    return Reader(dataset, seed, "val", _stages(task.val_transforms), task.collate)


def map_style(dataset: Any, name: str) -> Any:
    """Returns the dataset, or raises if it is not a map-style dataset with samples in it."""
    if isinstance(dataset, DataLoader):
        raise TypeError(f"`{name}` is a DataLoader. Give its .dataset: batchscope makes the batches itself.")
    indexable = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if isinstance(dataset, IterableDataset):
        raise TypeError(
            f"`{name}` must be a dataset with a length and items, not an iterable one. "
            "For that, write the loop and give it to bs.watch(model, loader)."
        )
    if not indexable or isinstance(dataset, str):
        raise TypeError(f"`{name}` must be a dataset with a length and items, not {type(dataset).__name__}.")
    if not len(dataset):
        raise ValueError(f"`{name}` holds no samples.")
    return dataset


def _as_list(transforms: Sequence[Transform] | Transform | None) -> list[Transform]:
    return [transforms] if callable(transforms) else list(transforms or ())


def _stages(transforms: Sequence[Transform]) -> list[Stage]:
    return [Stage.of(transform) for transform in _as_list(transforms)]
