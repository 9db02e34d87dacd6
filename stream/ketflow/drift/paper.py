"""The published detector: two features in one qubit, and one Page-Hinkley test per class."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.backends.base import Backend
from ketflow.data.columns import Column, Kind
from ketflow.data.table import Table
from ketflow.data.values import Label
from ketflow.drift import page_hinkley
from ketflow.drift.distances import squared_distances
from ketflow.drift.reading import Alarm, Reading, Trace
from ketflow.saved.container import require

# The paper gives neither. Both are shares of the running mean, so they suit any block size.
TOLERANCE = 0.05
THRESHOLD = 0.25


@dataclass
class ClassTest:
    """One class's centroid, and the test of the blocks' SSE against it."""

    label: int
    centroid: tuple[float, float]
    mean_sse: float
    n_blocks: int = 1
    statistics: Doubles = field(default_factory=lambda: np.zeros((2, 1)))

    def __post_init__(self) -> None:
        require(self.statistics.shape == (2, 1), "a class's drift test is out of shape")
        require(self.n_blocks > 0 and self.label >= 0, "a class's drift test has a bad count")

    def update(self, sse: float) -> float:
        """Take one block's SSE and return the larger of the two statistics."""
        change = (sse - self.mean_sse) / max(self.mean_sse, 1e-9)
        page_hinkley.advance(self.statistics, np.array([change]), TOLERANCE)
        self.n_blocks += 1
        self.mean_sse += (sse - self.mean_sse) / self.n_blocks
        return float(self.statistics.max())


@dataclass
class PaperMonitor:
    """Watches the first two of `features`. It has no false-alarm budget and ignores the loss."""

    features: tuple[str, ...] = ()
    n_rows: int = 0
    tests: list[ClassTest] = field(default_factory=list)

    def check(
        self,
        block: Table,
        backend: Backend,
        *,
        labels: Ints | None = None,
        losses: Doubles | None = None,
        classes: Sequence[Label] = (),
    ) -> Reading:
        """Check a block. As in the paper, an unlabelled one is only counted."""
        row = self.n_rows + len(block)
        if labels is None or not len(block):
            self.n_rows = row
            return Reading(row)
        angles = self._angles(block)
        # Every circuit runs before any state changes, so that a failed job changes nothing.
        fresh = [_start_test(label, angles, labels, backend) for label in np.unique(labels)]
        sses = [_sse(angles, test.centroid, backend) for test in self.tests]
        self.n_rows = row
        statistics = {t.label: t.update(sse) for t, sse in zip(self.tests, sses, strict=True)}
        moved = [label for label in statistics if statistics[label] > THRESHOLD]
        moved.sort(key=lambda label: -statistics[label])
        self.tests = [] if moved else self.tests
        self.tests += [test for test in fresh if moved or test.label not in statistics]
        if not statistics:
            return Reading(row)
        trace = Trace("sse", float(np.mean(sses)), max(statistics.values()), THRESHOLD)
        named = tuple(classes[label] for label in moved if label < len(classes))
        alarm = Alarm(row, "sse", trace.statistic, THRESHOLD, self.features[:2], named)
        return Reading(row, (trace,), alarm=alarm if moved else None)

    def _angles(self, block: Table) -> Doubles:
        """(theta, phi) per row, after min-max scaling on this block. A gap takes the middle."""
        values = np.full((len(block), 2), np.nan)
        for index, name in enumerate(self.features[:2]):
            values[:, index] = block.select((Column(name, Kind.NUMBER),))[:, 0]
        values /= 2  # so that the range cannot overflow
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        scaled = np.nan_to_num((values - low) / np.where(high > low, high - low, 1.0), nan=0.5)
        angles: Doubles = (scaled + 1) * np.pi / 2
        return angles


def _start_test(label: int, angles: Doubles, labels: Ints, backend: Backend) -> ClassTest:
    theta, phi = angles[labels == label].mean(axis=0).tolist()
    return ClassTest(int(label), (theta, phi), _sse(angles, (theta, phi), backend))


def _sse(angles: Doubles, centroid: tuple[float, float], backend: Backend) -> float:
    """Per row, so that blocks of different lengths compare."""
    return float(squared_distances(angles, np.broadcast_to(centroid, angles.shape), backend).mean())
