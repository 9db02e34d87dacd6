"""Notices labels that come sorted, as in a file sorted by class or a weekly batch of them."""

from dataclasses import dataclass

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.compiled.jit import kernel

# A run this long is taken for sorted labels, if its log chance is also this far below 0.
_LONG_RUN = 32
_SURPRISE = 10.0
_FEW_CHANGES = 2


@dataclass
class Runs:
    label: int = -1
    length: int = 0
    changes_since_long: int = _FEW_CHANGES + 1
    is_sorted: bool = False
    """Whether the latest block's labels seem sorted."""

    def follow(self, labels: Ints, shares: Doubles) -> None:
        """Take the next block."""
        state = self.label, self.length, self.changes_since_long
        n_changes, self.length, self.changes_since_long = _follow(labels, shares, *state)
        self.label = int(labels[-1])
        self.is_sorted = max(self.changes_since_long, n_changes) <= _FEW_CHANGES


@kernel
def _follow(
    labels: Ints, shares: Doubles, last: int, length: int, since_long: int
) -> tuple[int, int, int]:
    n_changes, surprises = 0, -np.log(shares)
    for label in labels:
        if label != last:
            last, length, n_changes, since_long = label, 0, n_changes + 1, since_long + 1
        length += 1
        if length >= _LONG_RUN and length * surprises[label] > _SURPRISE:
            since_long = 0
    return n_changes, length, since_long
