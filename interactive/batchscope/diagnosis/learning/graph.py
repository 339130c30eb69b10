"""The data flow of one forward pass: each op, with the tensors that it read and made.

Autograd's own graph ends where a gradient is cut off, and knows nothing of targets or of source lines.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import Tensor

from ...utils.source_lines import SourceLine

CONVOLUTIONS = frozenset(f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in "123")
NORMS = frozenset({"batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm"})
EMBEDDINGS = frozenset({"embedding", "embedding_bag"})
RECURRENT = frozenset(
    f"{kind}{cell}" for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for cell in ("", "_cell")
)
AFFINE = CONVOLUTIONS | {"linear", "matmul", "rmatmul", "mm", "addmm", "einsum"}
LAYERS = AFFINE | EMBEDDINGS | RECURRENT | {"bilinear", "multi_head_attention_forward"}
RELUS, SQUASHING = frozenset({"relu", "relu6", "hardtanh"}), frozenset({"sigmoid", "tanh"})
SAMPLING = frozenset({"multinomial", "bernoulli", "normal"})
RESHAPES = frozenset({"view", "reshape", "view_as", "reshape_as"})
# Ops that move values about, and change none.
LAYOUTS = RESHAPES | {
    *("flatten", "unflatten", "squeeze", "unsqueeze", "transpose", "permute", "movedim", "swapaxes"),
    *("t", "T", "mT", "contiguous", "clone", "to", "float", "double", "type", "type_as", "cpu", "cuda"),
}
CLASS_LOSSES = frozenset({"cross_entropy", "nll_loss"})
BINARY_LOSSES = frozenset({"binary_cross_entropy", "binary_cross_entropy_with_logits"})
REGRESSION_LOSSES = frozenset({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "sub"})
LOSSES = CLASS_LOSSES | BINARY_LOSSES | REGRESSION_LOSSES | {"kl_div", "ctc_loss"}

OpKey = tuple[str, int]  # an op's name, and how many ops of that name ran before it


@dataclass(eq=False)
class Value:
    """A tensor of the pass. Only weights, layers' raw inputs, and losses' operands and masks keep numbers."""

    shape: tuple[int, ...]
    requires_grad: bool
    from_batch: bool
    from_weights: bool
    is_weight: bool = False  # or is computed from weights alone, as under weight norm
    op: "Op | None" = None  # that made it
    tensor: Tensor | None = None
    gradient_norm: float | None = None

    @property
    def numbers(self) -> Tensor:
        assert self.tensor is not None, "the recorder keeps no such value"
        return self.tensor.detach()

    def origin(self, through: frozenset[str] = LAYOUTS) -> "Op | None":
        """Returns the op that computed its numbers, looking back through those that only pass them on."""
        op = self.op
        while op is not None and op.name in through and op.inputs:
            op = op.inputs[0].op
        return op


@dataclass(eq=False)
class Op:
    """One call of a torch function. `args` and `kwargs` have a `Value` in place of each tensor."""

    key: OpKey
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Value]
    layer: str | None  # the innermost of the model's layers that was running
    line: SourceLine | None
    had_grad_enabled: bool
    outputs: list[Value] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.key[0]

    @property
    def data(self) -> Value:
        """The input that it works on, which is not a weight."""
        return next((each for each in self.inputs if not each.is_weight), self.inputs[0])

    @property
    def weights(self) -> list[Value]:
        return [each for each in self.inputs if each.is_weight]

    @property
    def is_layer(self) -> bool:
        return self.name in LAYERS and 0 < len(self.weights) < len(self.inputs)

    @property
    def is_trainable_layer(self) -> bool:
        return self.is_layer and self.had_grad_enabled and any(each.requires_grad for each in self.weights)

    @property
    def unit_axis(self) -> int:
        """The axis of its output along which the channels or the features lie."""
        return 1 if self.name in CONVOLUTIONS | NORMS - {"layer_norm", "rms_norm"} else -1

    @property
    def drop_rate(self) -> float:
        """The share of its input that it drops, which is 0 unless it is a dropout that is on."""
        is_on = self.name.startswith("dropout") and self.argument(2, "training", True)
        return self.argument(1, "p", 0.5) if is_on else 0

    @property
    def title(self) -> str:
        return f"{self.name} in layer {self.layer}" if self.layer else self.name

    @property
    def source(self) -> str:
        """A note that quotes its line, or an empty string if that is not known."""
        return f"at {self.line.with_text}" if self.line else ""

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if len(self.args) > position else self.kwargs.get(name, default)


@dataclass(frozen=True)
class Comparison:
    """A call of a loss function, or a subtraction, that compares a prediction with a target."""

    op: Op
    prediction: Value
    target: Value

    @property
    def name(self) -> str:
        return "the loss" if self.op.name == "sub" else self.op.name

    @property
    def has_class_ids(self) -> bool:
        return self.op.name in CLASS_LOSSES and not self.target.numbers.is_floating_point()

    @property
    def class_axis(self) -> int:
        return -1 if self.op.name in ("ctc_loss", "kl_div") or len(self.prediction.shape) < 2 else 1

    @property
    def counted(self) -> Tensor:
        """Tells for each target whether the loss counts it, as it does not count `ignore_index`."""
        target = self.target.numbers
        return target != self.op.kwargs.get("ignore_index", -100) if self.has_class_ids else target == target


@dataclass
class Graph:
    """The ops of a pass in their order, its loss, and the gradient norm of each weight that got one."""

    ops: list[Op]
    loss: Value | None
    leaves: dict[Tensor, Value]  # the parameters, and any other tensor that a gradient would go to
    gradient_norms: dict[Tensor, float] = field(default_factory=dict)

    @cached_property
    def used(self) -> list[Op]:
        """The ops on whose numbers the loss depends, with a gradient or without."""
        return self.ops if self.loss is None else self.before([self.loss])

    @cached_property
    def tail(self) -> list[Op]:
        """The ops that a gradient passes on its way from the loss to the last trainable layers."""
        return self._tail(lambda op: op.is_trainable_layer)

    @property
    def last_layers(self) -> list[Op]:
        return [op for op in self.tail if op.is_trainable_layer]

    @cached_property
    def output_layers(self) -> list[Op]:
        """The layers that give the prediction. They are frozen in a model that trains only adapters."""
        ops = self._tail(lambda op: op.is_layer and op.outputs[0].requires_grad)
        return [op for op in ops if op.is_layer]

    def _tail(self, ends: Callable[[Op], bool]) -> list[Op]:
        if self.loss is None:
            return []
        ops = self.before([self.loss], lambda op: op.outputs[0].requires_grad and not ends(op))
        inner = set(self.before(op.data for op in self.used if ends(op)))
        return [op for op in ops if op not in inner and op.outputs[0].requires_grad]

    @cached_property
    def first_layers(self) -> list[Op]:
        """The layers that get their input with no other weights before them."""
        takes_weights = (op for op in self.used if op.is_layer or (op.name in NORMS and op.weights))
        return [op for op in takes_weights if not op.data.from_weights]

    @property
    def input_layers(self) -> list[Op]:
        """The first layers whose input comes from the batch, and has its numbers kept."""
        return [op for op in self.first_layers if op.data.from_batch and op.data.tensor is not None]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        found = []
        for op in self.tail:
            if op.name in LOSSES and len(op.inputs) >= 2:
                first, second = op.inputs[:2]
                if op.name == "sub" and not first.from_weights:
                    first, second = second, first
                if first.requires_grad and (
                    op.name != "sub" or (second.from_batch and not second.from_weights)
                ):
                    found.append(Comparison(op, first, second))
        return found

    @property
    def supervised(self) -> list[Comparison]:
        """The comparisons whose targets come from the batch alone."""
        return [each for each in self.comparisons if each.target.from_batch and not each.target.from_weights]

    def before(self, values: Iterable[Value], through: Callable[[Op], bool] = lambda _: True) -> list[Op]:
        """Returns the ops that led to those values, going no further back than one that fails `through`."""
        found = {value.op for value in values}
        for op in reversed(self.ops):
            if op in found and through(op):
                found.update(each.op for each in op.inputs)
        return [op for op in self.ops if op in found]

    def after(self, values: Iterable[Value]) -> Iterator[Op]:
        """Yields the ops between those values and the loss."""
        reached = set(values)
        for op in self.used:
            if not reached.isdisjoint(op.inputs):
                reached.update(op.outputs)
                yield op

    def readers_of(self, value: Value) -> list[Op]:
        """Returns the ops that compute with a value, looking ahead through those that only pass it on."""
        return [
            each
            for op in self._readers[value]
            for each in (self.readers_of(op.outputs[0]) if op.name in LAYOUTS else [op])
        ]

    def op(self, key: OpKey) -> Op | None:
        return next((op for op in self.ops if op.key == key), None)

    @cached_property
    def _readers(self) -> defaultdict[Value, list[Op]]:
        readers = defaultdict(list)
        for op in self.used:
            for value in dict.fromkeys(op.inputs):
                readers[value].append(op)
        return readers
