"""What one detector makes of one window."""

from typing import NamedTuple

import numpy as np

from ketflow.arrays import Doubles, Ints

MAX_NAMED = 10


class Finding(NamedTuple):
    value: float | None
    """None if no row of the window could be measured."""
    statistic: float
    threshold: float
    movers: tuple[tuple[str, float], ...] = ()
    labels: tuple[int, ...] = ()
    """The classes that moved, most first. Filled only if the detector fired."""
    only_vocabulary: bool = False
    """It fired, and would not have without the tests of the vocabulary."""

    @property
    def fired(self) -> bool:
        return self.statistic > self.threshold

    def joined(self, other: "Finding") -> "Finding":
        """This finding, with the other's evidence on this one's scale if that is stronger."""
        statistic = other.statistic / other.threshold * self.threshold
        if self.fired and other.fired:
            return self._replace(only_vocabulary=False)
        if self.fired or statistic <= self.statistic:
            return self
        return Finding(self.value, statistic, self.threshold, self.movers, other.labels)


def most_changed(labels: Ints, changes: Doubles) -> tuple[int, ...]:
    """The labels that changed at least 40% as much as the most, given each row's label's change."""
    distinct, first_rows = np.unique(labels, return_index=True)
    change = changes[first_rows]
    order = np.argsort(-change, kind="stable")[:MAX_NAMED]
    return tuple(distinct[order[change[order] > max(0.4 * change.max(), 0.0)]].tolist())
