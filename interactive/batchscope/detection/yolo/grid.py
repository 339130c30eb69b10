"""Maps the network's outputs to grid cells and anchors, and decodes them to boxes.

A slot is one anchor of one cell. Slots are numbered by grid, then row, column and anchor.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ...utils.torch_private import without_modes
from ..checks.box_statistics import ANCHORS_PER_CELL as ANCHORS_PER_CELL

MAX_LOG_SCALE = 10.0  # keeps exp() finite in a step that is far off

# By a model's anchors, so that the tables go when the model moves to another device.
_known_tables = WeakTensorKeyDictionary()


class _Slots(NamedTuple):
    """The tables that have a row for each slot."""

    cells: Tensor  # (P, 2) column and row
    strides: Tensor  # (P, 1)
    anchors: Tensor  # (P,) the anchor's number


class _Levels(NamedTuple):
    """The tables that have a row for each anchor, about the grid that it belongs to."""

    strides: Tensor  # (A, 1)
    edges: Tensor  # (2, A, 2): the least and the greatest place in the grid, in cells
    first_slots: Tensor  # (A,)
    slots_per_row: Tensor  # (A,)


class Grid:
    """The slots of all the grids, for one input size.

    Its tables are built once, from ranges on the device: copying a list there would make the host wait.
    """

    def __init__(self, width: int, height: int, strides: Sequence[int], anchors: Tensor) -> None:
        self.width, self.height, self.strides, self.anchors = width, height, strides, anchors.float()

    def decode(self, offsets: Tensor, log_sides: Tensor) -> tuple[Tensor, Tensor]:
        """Decodes every slot's raw offsets and sides, each (B, P, 2), to centres and sides in pixels."""
        cells, strides, anchors = self._tables[0]
        return _decoded(offsets, log_sides, cells, strides, self.anchors[anchors])

    def decode_in(self, cells: Tensor, offsets: Tensor, log_sides: Tensor) -> tuple[Tensor, Tensor]:
        """Decodes the predictions of each anchor in the `cells` that `locate` gave, all (…, A, 2)."""
        return _decoded(offsets, log_sides, cells, self._tables[1].strides, self.anchors)

    def boxes(self, raw: Tensor) -> Tensor:
        """Decodes the raw predictions of every slot to corners in pixels."""
        centres, sides = self.decode(raw[..., :2], raw[..., 2:4])
        return torch.cat([centres - sides / 2, centres + sides / 2], dim=-1)

    def locate(self, centres: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns, for (…, 2) points, each anchor's slot (…, A), its cell and the offset in that (…, A, 2).

        A point on the right or bottom edge, or beyond any edge, belongs to the nearest cell.
        """
        levels = self._tables[1]
        places = (centres[..., None, :] / levels.strides).clamp(*levels.edges)
        cells = places.floor()
        slots = levels.first_slots.addcmul(cells[..., 1], levels.slots_per_row)
        return slots.add(cells[..., 0], alpha=ANCHORS_PER_CELL).long(), cells, places - cells

    def describe(self, slot: int) -> list[float]:
        """Returns a slot's column, row, stride, anchor width and anchor height."""
        cell, stride, anchor = (table[slot] for table in self._tables[0])
        return torch.cat([cell, stride, self.anchors[anchor]]).tolist()

    def __len__(self) -> int:
        return len(self._tables[0].cells)

    @cached_property
    def _tables(self) -> tuple[_Slots, _Levels]:
        if torch.compiler.is_compiling():
            return self._new_tables()
        known = _known_tables.setdefault(self.anchors, {})
        if (key := (self.width, self.height, *self.strides)) not in known:
            with torch.inference_mode(False), without_modes():  # or one pass's trace would have more rows
                known[key] = self._new_tables()
        return known[key]

    def _new_tables(self) -> tuple[_Slots, _Levels]:
        slots, levels, first = [], [], 0
        numbers = torch.arange(ANCHORS_PER_CELL, device=self.anchors.device)
        for level, stride in enumerate(self.strides):
            columns, rows = self.width // stride, self.height // stride
            table = self.anchors.new_full((rows, columns, ANCHORS_PER_CELL, 4), stride)
            table[..., 0] = torch.arange(columns, device=numbers.device)[:, None]
            table[..., 1] = torch.arange(rows, device=numbers.device)[:, None, None]
            table[..., 3] = level * ANCHORS_PER_CELL + numbers
            slots.append(table.view(-1, 4))
            levels.append(table[-1, -1].clone())  # the last cell, which tells the grid's size
            levels[-1][:, 3] = first + numbers
            first += rows * columns * ANCHORS_PER_CELL
        cells, strides, anchors = torch.cat(slots).split([2, 1, 1], dim=1)
        last_cells, level_strides, first_slots = torch.cat(levels).split([2, 1, 1], dim=1)
        sizes = last_cells + 1
        edges = torch.stack([torch.zeros_like(sizes), sizes * (1 - 2**-23)])
        by_anchor = _Levels(level_strides, edges, first_slots[:, 0], sizes[:, 0] * ANCHORS_PER_CELL)
        return _Slots(cells, strides, anchors[:, 0].long()), by_anchor


def _decoded(
    offsets: Tensor, log_sides: Tensor, cells: Tensor, strides: Tensor, anchors: Tensor
) -> tuple[Tensor, Tensor]:
    capped = F.hardtanh(log_sides, -math.inf, MAX_LOG_SCALE)  # `clamp` takes three ops in the backward pass
    return (offsets.sigmoid() + cells) * strides, capped.exp() * anchors
