"""Chooses the row of a trace that a view opens at."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .rows import TraceRow


def marked_row(rows: Sequence[TraceRow], layer: Mapping[str, Any] | None, fault: str) -> TraceRow | None:
    """Returns the row that raised, or that of a `layer`, which has a `name` and a `call`.

    With the text of a `fault`, it is the row at which that shows, and some row is always chosen.
    """
    named = _row_of(rows, layer["name"], layer["call"]) if layer else None
    raised = next((row for row in reversed(rows) if row.error), None)
    if not fault:
        return named or raised
    return raised or next(_suspects(rows, named, fault), None)


def _row_of(rows: Sequence[TraceRow], name: str, call: int) -> TraceRow | None:
    """Finds a call of a layer. For one that the pass doesn't call, it finds the nearest module around it."""
    modules = [row for row in rows if not row.is_op]
    calls = [row for row in modules if row.name == name]
    around = [row for row in modules if name.startswith(f"{row.name}.")]
    return calls[min(call, len(calls) - 1)] if calls else around[-1] if around else None


def _suspects(rows: Sequence[TraceRow], named: TraceRow | None, fault: str) -> Iterator[TraceRow]:
    """Yields the rows at which a fault may show, the likeliest first."""
    inside, parents = set() if named is None else {named.number}, {row.parent for row in rows}
    for row in rows:
        if row.parent in inside:
            inside.add(row.number)
    leaves = [row for row in rows if row.number not in parents and (named is None or row.number in inside)]
    values = [(row, info.values) for row in leaves for info in row.outputs if info.values]
    yield from (row for row, found in values if found.nans)
    yield from (row for row in reversed(leaves) if row.bad_gradient)
    yield from (row for row, found in values if found.infinities)  # last, since a mask has them on purpose
    yield from filter(None, [named])
    yield from (row for row in leaves if row.change == "fixed")
    quoted = [row for row in leaves if row.line and f"{row.line}:" in fault]
    yield from sorted(quoted, key=lambda row: (fault.index(f"{row.line}:"), row.name not in fault))
    yield from rows[-1:]  # the loss
