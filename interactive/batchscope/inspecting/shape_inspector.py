"""The shape inspector, which shows the tensors that go into and out of each layer and op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from ..data.rng import preserve_rng
from ..replay.replay import Replay
from ..task.forward import model_seed
from ..tracing.comparing import compare_rows
from ..tracing.model_state import preserve_model
from ..tracing.passes import TracedPass, traced
from ..tracing.rows import TraceRow, shapes_text
from ..tracing.tracer import OnOutput
from ..utils.messages import error_text, listed, table
from ..utils.model_lock import all_model_locks
from ..utils.snapshot import snapshot
from ..values.images import as_picture
from .batch import Batch
from .inspector import Inspector


@dataclass(frozen=True, repr=False, eq=False)
class Trace(Inspector):
    """A traced forward pass, as `rows` in the order of their calls. `error` is what it raised, if it did."""

    rows: list[TraceRow]
    error: Exception | None
    title: str
    _retrace: Callable[[bool, OnOutput | None], TracedPass]
    notes: tuple[str, ...] = ()
    has_values: bool = False
    _batch: Batch | None = None
    _against: "Trace | None" = None

    def __getitem__(self, row: int | str) -> TraceRow:
        """A row by its number, or the first with that name."""
        if not isinstance(row, str):
            return self.rows[row]
        names = [each.name for each in self.rows]
        if row in names:
            return self.rows[names.index(row)]
        similar = dict.fromkeys([name for name in names if row in name] or names)
        raise KeyError(f"The pass has no row {row!r}. It has: {listed(list(similar), 8)}.")

    def with_values(self) -> "Trace":
        """The same pass again, with each tensor's range, mean, non-finite counts and gradient norm."""
        measured = self._retrace(True, None)
        notes = () if self._batch else ("With no loss, gradients are those of the outputs' sum.",)
        rows = compare_rows(measured.rows, self._against.rows) if self._against else measured.rows
        return replace(self, rows=rows, error=measured.error, notes=self.notes + notes, has_values=True)

    def compare(self, other: "Trace") -> "Trace":
        """A copy in which each row has its `change`, and its counterpart as `other`."""
        return replace(self, rows=compare_rows(self.rows, other.rows), _against=other)

    def feature_maps(self, row: int | str, sample: int = 0, most: int = 64) -> list[Image.Image]:
        """A picture for each channel of that row's output, each stretched from black to white."""
        chosen, kept = self[row], []

        def keep(seen: TraceRow, outputs: list[Tensor]) -> None:
            if seen.number == chosen.number and outputs:
                kept.append(_maps(outputs[0].detach(), sample)[:most].to("cpu", torch.float32, copy=True))

        if not chosen.outputs or not all(chosen.outputs[0].shape):
            raise ValueError(f"{chosen.title} gave no values to show.")
        if len(shape := chosen.outputs[0].shape) > 2 and not 0 <= sample < shape[0]:
            raise ValueError(f"{chosen.title} gave {shape[0]} samples, so there is no sample {sample}.")
        self._retrace(False, keep)
        return [as_picture(_stretched(channel)[..., None].numpy()) for maps in kept for channel in maps]

    @property
    def heading(self) -> str:
        return self.title + (f", compared with {self._against.title.lower()}" if self._against else "")

    def _text(self) -> str:
        heads = ("", "layer or op", "in", "out", "", "parameters", "values", "gradient", "line")
        raised = [f"It raised {error_text(self.error)}"] if self.error else []
        return "\n".join([self.heading, *self.notes, *table([heads, *map(_cells, self.rows)]), *raised])


def shapes(model: nn.Module, /, *inputs: Any, **named: Any) -> Trace:
    """Traces `model(*inputs, **named)`, and leaves the model, the inputs and the generators as they were."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"`model` must be a torch.nn.Module, not {type(model).__name__}.")
    given = snapshot((inputs, named))
    gpus = {weight.device for weight in model.parameters() if weight.is_cuda}

    def retrace(values: bool, on_output: OnOutput | None) -> TracedPass:
        args, kwargs = snapshot(given)
        with (
            all_model_locks(),
            preserve_rng(),
            torch.random.fork_rng(gpus, enabled=bool(gpus)),
            preserve_model(model),
        ):
            return traced(
                model, partial(model, *args, **kwargs), {"inputs": args, **kwargs}, values, on_output
            )

    first = retrace(False, None)
    return Trace(first.rows, first.error, type(model).__name__, retrace)


def shapes_of(replay: Replay, batch: Batch) -> Trace:
    """Traces the model and the loss on a step's batch."""

    def retrace(values: bool, on_output: OnOutput | None) -> TracedPass:
        if (part := batch._rebuilt.part) is None:
            return TracedPass([])
        seed = model_seed(replay.sampler.seed, batch.step, batch.part)
        return replay.at(batch.step).traced(part, seed, values, on_output)

    first = retrace(False, None)
    whose = () if replay.weights_step is None else (f"This pass has {replay.weights_name}.",)
    return Trace(first.rows, first.error, batch.title, retrace, (*batch.warnings, *whose), _batch=batch)


def _cells(row: TraceRow) -> Sequence[str]:
    """A row's cells in the printed table."""
    first = row.outputs[0] if row.outputs else None
    mark = "FIXED while its input changed" if row.change == "fixed" else row.change
    if row.other and row.change == "changed":
        mark = f"was {shapes_text(row.other.inputs)} → {shapes_text(row.other.outputs)}"
    return (
        str(row.number),
        "  " * row.depth + row.title,
        shapes_text(row.inputs),
        "raised" if row.error else shapes_text(row.outputs),
        mark,
        f"{row.parameters:,}" if row.parameters else "",
        str(first.values) if first and first.values else "",
        f"{first.grad_norm:.4g}" if first and first.grad_norm is not None else "",
        str(row.line or ""),
    )


def _maps(output: Tensor, sample: int) -> Tensor:
    """A sample's feature maps, as (maps, height, width).

    Without channels, the sample's output, or else the whole output, is one map.
    """
    if output.ndim <= 2:
        return torch.atleast_2d(output)[None]
    return output[sample].reshape(-1, *output.shape[-2:])


def _stretched(channel: Tensor) -> Tensor:
    """Scales a channel's finite values to the range from 0 to 1."""
    finite = channel[channel.isfinite()]
    if not len(finite):
        return channel
    return (channel - finite.min()) / (finite.max() - finite.min()).clamp(min=1e-30)
