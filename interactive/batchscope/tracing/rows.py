"""The records of a trace: a row for each call of a module, and for each op between them."""

from dataclasses import dataclass, field

from ..utils.messages import number_text, shape_text
from ..utils.source_lines import SourceLine


@dataclass(frozen=True)
class Values:
    """Statistics of a tensor's values. `low`, `mean` and `high` are those of the finite ones."""

    low: float | None
    mean: float | None
    high: float | None
    nans: int
    infinities: int

    @property
    def non_finite(self) -> int:
        return self.nans + self.infinities

    def __str__(self) -> str:
        lines = []
        if self.low is not None and self.high is not None:
            mean = number_text(
                round(self.mean) if self.mean and 1e4 <= abs(self.mean) < 1e12 else self.mean or 0
            )
            lines = [f"{number_text(self.low)} to {number_text(self.high)}, mean {mean}"]
        flaws = ((self.nans, "NaN"), (self.infinities, "infinite"))
        return ", ".join(lines + [f"{count:,} {kind}" for count, kind in flaws if count])


@dataclass
class TensorInfo:
    """A description of a tensor that goes into a row or comes out of it."""

    shape: tuple[int, ...]
    dtype: str
    device: str
    bytes: int
    producer: int | None = None  # the number of the row that made it
    name: str = ""  # of a parameter, or of a field of the batch
    values: Values | None = None
    grad_norm: float | None = None

    def __str__(self) -> str:
        return shape_text(self.shape)


@dataclass(eq=False)
class TraceRow:
    """One call of a module or an op.

    A module has its path in the model as `name` and its class as `kind`. An op's kind is "op".
    """

    number: int
    parent: int | None
    depth: int
    name: str
    kind: str
    line: SourceLine | None
    inputs: list[TensorInfo]
    outputs: list[TensorInfo] = field(default_factory=list)
    weights: list[TensorInfo] = field(default_factory=list)  # the module's own parameters
    parameters: int = 0  # their elements, with those of the modules inside
    settings: str = ""
    error: str = ""
    bad_gradient: bool = False  # its backward pass was the first to make a gradient that is not finite
    change: str = ""  # against another trace: "changed", "fixed" or "new"
    other: "TraceRow | None" = None  # the same row there

    @property
    def is_op(self) -> bool:
        return self.kind == "op"

    @property
    def title(self) -> str:
        if self.is_op or self.name == self.kind:
            return self.name
        return f"{'layer ' if self.name[:1].isdigit() else ''}{self.name} ({self.kind})"

    def __repr__(self) -> str:
        return f"<Row {self.number}: {self.title}, {shapes_text(self.inputs)} → {shapes_text(self.outputs)}>"


def shapes_text(tensors: list[TensorInfo]) -> str:
    """The shapes of the first three tensors."""
    return ", ".join(map(str, tensors[:3])) + (", …" if len(tensors) > 3 else "")
