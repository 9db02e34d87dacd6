"""Gives each class an index, in the order that they are first seen."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ketflow.arrays import Ints
from ketflow.data.values import Label, class_key, read_label
from ketflow.errors import InputError

MAX_CLASSES = 1000

_SCALARS: tuple[type, ...] = (str, int, float, np.generic)


class LabelIndices(NamedTuple):
    indices: Ints
    """Each row's class, or -1 for none."""
    new_classes: dict[int, Label]
    """The rows that bring a new class."""
    refused: dict[int, str]
    """The rows that bring one class too many, with a message."""

    def without_refusals(self) -> "LabelIndices":
        """For calls that take all their rows or none."""
        for message in self.refused.values():
            raise InputError(message)
        return self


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

    def index(self, labels: Sequence[Any], limit: int) -> LabelIndices:
        """Changes nothing: the caller adds each new class when its row is reached."""
        try:
            known = np.fromiter(map(self._indices.__getitem__, labels), np.int64, len(labels))
            return LabelIndices(known, {}, {})
        except (KeyError, TypeError):
            pass  # a new class, another spelling or something that is no label
        found = LabelIndices(np.full(len(labels), -1), {}, {})
        fresh: dict[Label, int] = {}
        for row, label in enumerate(map(read_label, labels)):
            if label is None:
                continue
            key = class_key(label)
            if key not in self._indices and key not in fresh:
                if len(self.labels) + len(fresh) >= limit:
                    found.refused[row] = f"label {label!r} is over the limit of {limit} classes"
                    continue
                fresh[key], found.new_classes[row] = len(self.labels) + len(fresh), label
            found.indices[row] = fresh[key] if key in fresh else self._indices[key]
        return found

    @cached_property
    def _indices(self) -> dict[object, int]:
        indices: dict[object, int] = {None: -1}
        for index, label in enumerate(self.labels):
            indices[label] = indices[class_key(label)] = index
        return indices
