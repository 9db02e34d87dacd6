"""Numbers the classes in the order that they are first seen."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ketflow.arrays import Ints
from ketflow.data.values import Label, class_key, read_label

_SCALARS: tuple[type, ...] = (str, int, float, np.generic)


class Numbered(NamedTuple):
    indices: Ints
    """Each row's class, or -1 for none."""
    newcomers: dict[int, Label]
    """The rows that bring a new class."""
    refused: dict[int, str]


@dataclass
class Classes:
    labels: list[Label] = field(default_factory=list)
    """Each class as it was first spelled."""

    def add(self, label: Label) -> None:
        self._indices[label] = self._indices[class_key(label)] = len(self.labels)
        self.labels.append(label)

    def find(self, label: Any) -> int:
        """The index of a label in its usual spelling, and -1 for anything else."""
        return self._indices.get(label, -1) if isinstance(label, _SCALARS) else -1

    def number(self, labels: Sequence[Any], limit: int) -> Numbered:
        """Changes nothing: the caller adds each newcomer when its row is reached."""
        try:
            return Numbered(np.array([self._indices[label] for label in labels], np.int64), {}, {})
        except (KeyError, TypeError):
            pass  # a new class, another spelling or something that is no label
        numbered = Numbered(np.full(len(labels), -1), {}, {})
        fresh: dict[Label, int] = {}
        for row, label in enumerate(map(read_label, labels)):
            if label is None:
                continue
            key = class_key(label)
            if key not in self._indices and key not in fresh:
                if len(self.labels) + len(fresh) >= limit:
                    numbered.refused[row] = f"label {label!r} is over the limit of {limit} classes"
                    continue
                fresh[key], numbered.newcomers[row] = len(self.labels) + len(fresh), label
            numbered.indices[row] = fresh[key] if key in fresh else self._indices[key]
        return numbered

    @cached_property
    def _indices(self) -> dict[object, int]:
        indices: dict[object, int] = {None: -1}
        for index, label in enumerate(self.labels):
            indices[label] = indices[class_key(label)] = index
        return indices
