"""Reads from a pass what each position is trained to predict, without computing the logits.

The output layer is not run. In place of its logits comes a tensor that takes no memory, since it is expanded
along the vocabulary, and whose values are the positions' numbers. So whatever slicing and reshaping the loss
does, the numbers that reach `cross_entropy` tell which position has which target.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

IGNORED = -100
_MOST_LOGITS = 2**24  # at once
_GUESSES = 3

_COPIES = {"contiguous", "float", "to", "clone", "type", "double", "detach"}
_VIEWS = {"view", "reshape", "flatten", "transpose", "permute", "movedim", "squeeze", "unsqueeze", "narrow"}
_POINTWISE = {"div", "mul", "tanh", "__truediv__", "__rmul__", "log_softmax"}  # as in soft-capping
_QUESTIONS = {"__get__", "size", "dim", "numel", "__len__", "is_contiguous", "is_floating_point", "stride"}


class Stop(BaseException):
    """Ends the pass. It is no `Exception`, which the user's code might catch."""


@dataclass(eq=False)
class TokenProbe(TorchFunctionMode):
    """Follows one pass. Afterwards it has `targets` or `transcripts` if the loss was one that it knows.

    Args:
        defers_logits: False lets the output layer run, for a loss that does more with the logits.
        changed: A flat position whose token is replaced, to see what depends on it.
    """

    model: nn.Module
    defers_logits: bool = True
    changed: int | None = None
    ids: Tensor | None = None  # (B, T) or (T, B), as the decoder got them
    states: Tensor | None = None  # the last hidden states, or else the logits, of that shape
    targets: Tensor | None = None  # of that shape
    transcripts: list[tuple[list[int], list[int]]] | None = None  # under CTC: each target, and the output
    has_met_logits: bool = False
    _head: list[Callable[[Tensor], Tensor]] = field(default_factory=list)  # from `states` to the logits
    _stand_ins: list[Tensor] = field(default_factory=list)
    _unreduced: tuple[Tensor, Tensor] | None = None  # a stand-in for the tokens' losses, and their positions

    def __post_init__(self) -> None:
        super().__init__()
        tables = (layer.num_embeddings for layer in self.model.modules() if isinstance(layer, nn.Embedding))
        self._sizes = set(tables)
        outputs = (layer for layer in self.model.modules() if isinstance(layer, nn.Linear))
        heads = [layer for layer in outputs if layer.out_features in self._sizes]
        named = getattr(self.model, "get_output_embeddings", lambda: None)()
        self._weight = getattr(named or (heads[-1] if heads else None), "weight", None)
        self._embedded: list[tuple[Tensor, int]] = []

    def finish(self, results: list[Tensor]) -> None:
        """Drops the targets of tokens whose unreduced losses were then masked out."""
        totals = [each.sum() for each in results if each.requires_grad]
        if self._unreduced is not None and self.targets is not None and totals:
            losses, places = self._unreduced
            (weights,) = torch.autograd.grad(totals, losses, allow_unused=True, materialize_grads=True)
            self.targets.view(-1)[places[weights.reshape(-1) == 0]] = IGNORED

    def predictions(self, places: Tensor) -> Iterator[tuple[float, list[tuple[int, float]]]]:
        """Yields the loss and the best guesses at each of those flat positions, a few at a time."""
        assert self.states is not None and self.targets is not None  # noqa: PT018
        states, places = self.states.flatten(0, 1), places.to(self.states.device)
        width = len(self._weight) if self._head and self._weight is not None else states.shape[-1]
        for some in places.split(max(_MOST_LOGITS // width, 1)):
            logits = states[some]
            for function in self._head:
                logits = function(logits)
            logs, wanted = (
                logits.float().log_softmax(dim=1),
                self.targets.view(-1)[some.to(self.targets.device)],
            )
            is_valid = (wanted := wanted.to(logs.device)) < logs.shape[1]
            losses = -logs.gather(1, (wanted * is_valid)[:, None])[:, 0].where(is_valid, torch.nan)
            best = logs.topk(min(_GUESSES, logs.shape[1]))
            guesses = zip(best.indices.tolist(), best.values.exp().tolist(), strict=True)
            yield from zip(losses.tolist(), (list(zip(*each, strict=True)) for each in guesses), strict=True)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in _QUESTIONS:
            answer = func(*args, **kwargs)
            if isinstance(answer, Tensor) and any(args[0] is each for each in self._stand_ins):  # such as .T
                self._stand_ins.append(answer)
            return answer
        if name in ("embedding", "cross_entropy", "nll_loss", "ctc_loss"):
            return getattr(self, f"_{name.replace('nll_loss', 'cross_entropy')}")(func, *args, **kwargs)
        given = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        if any(each is other for each in given for other in self._stand_ins):
            self._stand_ins.append(result := self._on_stand_in(func, name, args, kwargs))
            return result
        if self.defers_logits and self._embedded and any(each is self._weight for each in given):
            return self._output_layer(name, args)
        result = func(*args, **kwargs)
        if (
            isinstance(result, Tensor)
            and result.ndim == 3
            and result.is_floating_point()
            and self.targets is None
        ):
            self.states = result if self._ids_like(result) is not None else self.states
        return result

    def _embedding(self, func: Any, ids: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if ids.ndim == 2:
            self._embedded.append((ids, len(weight)))
            if self.changed is not None and len(weight) == max(self._sizes):
                ids = ids.clone(memory_format=torch.contiguous_format)
                ids.view(-1)[self.changed] = (ids.view(-1)[self.changed] + 1) % len(weight)
        return func(ids, weight, *args, **kwargs)

    def _ids_like(self, states: Tensor) -> Tensor | None:
        """Returns the newest ids of that shape, from the largest table: the others are of positions."""
        alike = [(ids, size) for ids, size in reversed(self._embedded) if ids.shape == states.shape[:2]]
        vocabulary = None if self._weight is None else len(self._weight)
        return max(alike, key=lambda each: (each[1] == vocabulary, each[1]))[0] if alike else None

    def _output_layer(self, name: str, args: Sequence[Any]) -> Tensor:
        states = args[0]
        if (
            name == "linear"
            and states.ndim == 2
            and self.states is not None
            and len(states) == self.states.shape[:2].numel()
        ):
            states = states.unflatten(0, self.states.shape[:2])
        if name != "linear" or states.ndim != 3 or self._head or (ids := self._ids_like(states)) is None:
            raise Stop  # a fused loss, say
        weight, bias = args[1], args[2] if len(args) > 2 else None
        self.ids, self.states, self.has_met_logits = ids, states, True
        self._head = [lambda some: F.linear(some.to(weight.dtype), weight, bias)]
        numbers = torch.arange(ids.numel(), dtype=torch.float32, device=states.device)
        self._stand_ins.append(numbers.view(*args[0].shape[:-1], 1).expand(*args[0].shape[:-1], len(weight)))
        return self._stand_ins[-1]

    def _on_stand_in(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        logits, others = args[0], args[1:]
        if not any(logits is each for each in self._stand_ins) or (axis := _vocabulary_axis(logits)) is None:
            raise Stop
        if name in _POINTWISE and not any(isinstance(each, Tensor) for each in others):
            if name != "log_softmax":
                self._head.append(lambda some: func(some, *others, **kwargs))
            return logits
        numbers = logits.narrow(axis, 0, 1)
        if name == "__getitem__" and isinstance(others[0], Tensor) and axis == logits.ndim - 1:
            return (chosen := numbers[others[0]]).expand(*chosen.shape[:-1], logits.shape[-1])
        if name not in (*_COPIES, *_VIEWS, "__getitem__"):
            raise Stop
        compact = numbers.contiguous().expand_as(logits)
        result = compact if name in _COPIES else func(compact, *others, **kwargs)
        if _vocabulary_axis(result) is None:
            raise Stop
        return result

    def _cross_entropy(self, func: Any, logits: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        is_deferred = any(logits is each for each in self._stand_ins)
        if is_deferred and (self.targets is not None or target.is_floating_point()):
            raise Stop
        if not is_deferred and (self.targets is not None or not self._take_logits(logits, target)):
            return func(logits, target, *args, **kwargs)
        assert self.ids is not None
        if is_deferred:
            places = logits.select(1, 0).reshape(-1).long().to(target.device)
        else:
            places = torch.arange(self.ids.numel(), device=target.device).view_as(self.ids)
            places = (places if target.numel() == places.numel() else places[:, :-1]).reshape(-1)
        self.targets = target.new_full(self.ids.shape, IGNORED)
        ignored = kwargs.get("ignore_index", IGNORED)
        self.targets.view(-1)[places] = target.reshape(-1).masked_fill(target.reshape(-1) == ignored, IGNORED)
        if kwargs.get("reduction") != "none":
            raise Stop
        torch.set_grad_enabled(True)  # the caller's `no_grad` puts that back
        self._unreduced = torch.ones(target.shape, device=target.device, requires_grad=True), places
        return self._unreduced[0].clone()

    def _take_logits(self, logits: Tensor, target: Tensor) -> bool:
        """Takes real logits, if they are those of all positions, or of all but the last, in order."""
        ids = None if self.states is None else self._ids_like(self.states)
        if (
            ids is None
            or target.is_floating_point()
            or target.numel() not in (ids.numel(), ids[:, 1:].numel())
        ):
            return False
        rows = logits.movedim(1, -1).reshape(len(ids), -1, logits.shape[1])
        self.ids, self.states = ids, rows if rows.shape[1] == ids.shape[1] else F.pad(rows, (0, 0, 0, 1))
        return True

    def _ctc_loss(self, _func: Any, logs: Tensor, targets: Tensor, *lengths: Any, **kwargs: Any) -> Tensor:
        if self._stand_ins or logs.ndim != 3:
            raise Stop
        frames, sizes = (torch.as_tensor(each).tolist() for each in lengths[:2])
        rows = targets.split(sizes) if targets.ndim == 1 else targets
        paths = (
            path[:count].unique_consecutive()
            for path, count in zip(logs.argmax(2).T.cpu(), frames, strict=True)
        )
        self.transcripts = [
            (row[:size].tolist(), path[path != kwargs.get("blank", 0)].tolist())
            for row, size, path in zip(rows, sizes, paths, strict=True)
        ]
        raise Stop


def _vocabulary_axis(logits: Tensor) -> int | None:
    axes = (axis for axis in range(logits.ndim) if logits.stride(axis) == 0 and logits.shape[axis] > 1)
    return next(axes, None)
