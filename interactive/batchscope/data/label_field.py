"""Reads and replaces a sample's label, so that a run can train on a corrected one."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class LabelField:
    """A sample's index, key or attribute. It holds the classes' numbers or, given `classes`, those."""

    key: Any
    classes: Sequence[Any] | None = None

    def read(self, sample: Any, position: int | None) -> int:
        value = self._field(sample) if position is None else self._field(sample)[position]
        return int(value) if self.classes is None else list(map(str, self.classes)).index(str(value))

    def replace(self, sample: Any, position: int | None, label: int) -> Any:
        """Returns a copy of the sample with that label."""
        value, new = (
            copy.deepcopy(self._field(sample)),
            label if self.classes is None else self.classes[label],
        )
        if position is not None:
            value[position] = new
        elif isinstance(value, Tensor | np.ndarray):
            value[...] = new
        else:
            value = new if self.classes is not None else type(value)(new)
        return self._with_field(sample, value)

    def _field(self, sample: Any) -> Any:
        return (
            sample[self.key]
            if isinstance(sample, Mapping) or isinstance(self.key, int)
            else getattr(sample, self.key)
        )

    def _with_field(self, sample: Any, value: Any) -> Any:
        if isinstance(sample, tuple):
            place = self.key if isinstance(self.key, int) else sample._fields.index(self.key)  # type: ignore[attr-defined]
            return getattr(sample, "_make", tuple)([*sample[:place], value, *sample[place + 1 :]])
        if isinstance(changed := copy.copy(sample), Mapping | list):
            changed[self.key] = value  # type: ignore[index]
        else:
            object.__setattr__(changed, self.key, value)  # it may be a frozen dataclass
        return changed
