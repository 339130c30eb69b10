"""Where each of the network's predictions lies, and the boxes that they mean.

A slot is one anchor of one cell. Slots are numbered by grid, then row, column and anchor.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from ..checking.fit import ANCHORS_PER_CELL as ANCHORS_PER_CELL

LARGEST_LOG = 10.0  # keeps exp() finite in a step that is far off


class Grid:
    """Built from ranges on the device: a list copied there would make the host wait."""

    def __init__(self, width: int, height: int, strides: Sequence[int], anchors: Tensor) -> None:
        self.width, self.height, self.strides, self.anchors = width, height, strides, anchors.float()

    def boxes(self, raw: Tensor, slots: Tensor | None = None) -> Tensor:
        """Corners in pixels, from the predictions of every slot, or of those given."""
        table = self._table if slots is None else self._table[slots]
        cell, stride, anchor = table.split([2, 1, 2], dim=-1)
        centre = (raw[..., :2].sigmoid() + cell) * stride
        half = raw[..., 2:4].clamp(max=LARGEST_LOG).exp() * anchor / 2
        return torch.cat([centre - half, centre + half], dim=-1)

    def locate(self, centres: Tensor) -> tuple[Tensor, Tensor]:
        """For (…, 2) points: each anchor's slot (…, A), and where in its cell the point is (…, A, 2).

        A point on the right or bottom edge, or beyond any edge, belongs to the nearest cell.
        """
        slots, offsets, first = [], [], 0
        anchors = torch.arange(ANCHORS_PER_CELL, device=centres.device)
        for stride in self.strides:
            columns, rows = self.width // stride, self.height // stride
            x, y = (centres / stride).unbind(-1)
            column, row = x.floor().clamp(0, columns - 1), y.floor().clamp(0, rows - 1)
            cell = row.long() * columns + column.long()
            slots.append(first + cell[..., None] * ANCHORS_PER_CELL + anchors)
            offsets += [torch.stack([x - column, y - row], dim=-1).clamp(0, 1)] * ANCHORS_PER_CELL
            first += rows * columns * ANCHORS_PER_CELL
        return torch.cat(slots, dim=-1), torch.stack(offsets, dim=-2)

    def describe(self, slot: int) -> list[float]:
        """Its column, row, stride, anchor width and anchor height."""
        return self._table[slot].tolist()

    def __len__(self) -> int:
        return (
            sum((self.width // stride) * (self.height // stride) for stride in self.strides)
            * ANCHORS_PER_CELL
        )

    @cached_property
    def _table(self) -> Tensor:
        """(P, 5): each slot, as `describe` gives it."""
        tables = []
        for stride, anchors in zip(self.strides, self.anchors.split(ANCHORS_PER_CELL), strict=True):
            columns, rows = self.width // stride, self.height // stride
            table = anchors.new_full((rows, columns, ANCHORS_PER_CELL, 5), stride)
            table[..., 0] = torch.arange(columns, device=anchors.device)[:, None]
            table[..., 1] = torch.arange(rows, device=anchors.device)[:, None, None]
            table[..., 3:] = anchors
            tables.append(table.view(-1, 5))
        return torch.cat(tables)
