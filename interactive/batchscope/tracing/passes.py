"""Runs one forward pass under the tracer, and keeps its rows even if it raises."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..utils.messages import error_text
from ..utils.pytree import leaves
from .measures import BadGradient, Measures
from .rows import TraceRow
from .tracer import OnOutput, OpFailure, Tracer


@dataclass
class TracedPass:
    """The rows of a traced pass, and its error if it raised one."""

    rows: list[TraceRow]
    error: Exception | None = None
    failure: OpFailure | None = None  # the op that raised `error`, if an op did
    bad_gradient: BadGradient | None = None


def traced(
    model: nn.Module,
    forward: Callable[[], Any],
    inputs: dict[str, Any],
    values: bool = False,
    on_output: OnOutput | None = None,
) -> TracedPass:
    """Traces `forward()`. With `values`, it also runs backward from the sum of all that is returned."""
    measures = Measures() if values else None
    tracer = Tracer(model, inputs, measures, on_output)
    try:
        with torch.set_grad_enabled(values or torch.is_grad_enabled()):
            with tracer.recording():
                result = forward()
            ends = [leaf for _, leaf in leaves(result) if isinstance(leaf, Tensor) and leaf.requires_grad]
            if measures and ends:
                measures.backward(torch.stack([end.sum().float() for end in ends]).sum())
    except Exception as error:
        failure = tracer.failure if tracer.failure and _led_to(tracer.failure.error, error) else None
        if failure:
            failure.row.error = error_text(failure.error)
        return TracedPass(tracer.rows, error, failure)
    else:
        return TracedPass(tracer.rows, bad_gradient=measures.bad_gradient if measures else None)
    finally:
        if measures:
            measures.release()


def _led_to(cause: BaseException, error: BaseException | None) -> bool:
    """Whether `cause` is `error` or is in its chain.

    The model may have caught an op's error, and gone on or raised its own.
    """
    return error is not None and (error is cause or _led_to(cause, error.__cause__ or error.__context__))
