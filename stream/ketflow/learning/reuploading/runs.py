"""Notices labels that come sorted, as in a file sorted by class or a weekly batch of them."""

import math
from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.saved.container import require

# A run this long is taken for sorted labels, if its log chance is also this far below 0.
_LONG_RUN = 32
_SURPRISE = 10.0
_FEW_CHANGES = 2
_MEMORY = 300  # changes of label


@dataclass
class Runs:
    label: int = -1
    length: int = 0
    changes_since_long: int = _FEW_CHANGES + 1
    is_sorted: bool = False
    """Whether the latest block's labels seem sorted."""
    counts: Doubles = field(default_factory=lambda: np.zeros(0))
    """Recent rows of each class, whatever their weights."""

    def __post_init__(self) -> None:
        require(self.counts.ndim == 1 and (self.counts >= 0).all(), "a count is out of range")

    def follow(self, labels: Ints, n_classes: int) -> None:
        """Take the next block."""
        state = self.counts, self.label, self.length, self.changes_since_long
        self.counts, n_changes, self.length, self.changes_since_long = _follow(
            labels, n_classes, *state
        )
        self.label = int(labels[-1])
        self.is_sorted = max(self.changes_since_long, n_changes) <= _FEW_CHANGES


@kernel
def _follow(
    labels: Ints, n_classes: int, before: Doubles, last: int, length: int, since_long: int
) -> tuple[Doubles, int, int, int]:
    counts, n_changes = np.zeros(max(n_classes, len(before))), 0
    for label, count in enumerate(before):
        counts[label] = count
    for label in labels:
        counts[label] += 1
    surprises = np.log(counts.sum() / counts)
    for label in labels:
        if label != last:
            last, length, n_changes, since_long = label, 0, n_changes + 1, since_long + 1
        length += 1
        if length >= _LONG_RUN and length * surprises[label] > _SURPRISE:
            since_long = 0
    return counts * math.exp(-n_changes / _MEMORY), n_changes, length, since_long
