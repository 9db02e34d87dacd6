"""Watches the classes' shares, by treating the label as one more qubit of the row.

A model soon learns a boundary that has moved a little, so under label noise its loss hardly rises.
The shares stay changed, and their evidence can gather for as long as it takes.
"""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.drift import page_hinkley
from ketflow.drift.baseline import COUNT, TOTAL, Baseline
from ketflow.drift.finding import Finding
from ketflow.drift.noise import Noise
from ketflow.saved.container import require

N_CLASSES = 8
"""The first classes, which are the ones watched."""

_TOLERANCE = 0.9
_WARM_UP_WINDOWS = 3
_FEW_ROWS = 6
# Class c's channel is the distance of the label's qubit from |0>: 1 for class c, else 0.
_DISTANCES = np.eye(N_CLASSES + 1, N_CLASSES, dtype=np.float32)


@dataclass
class MixWatch:
    baseline: Baseline = field(default_factory=lambda: Baseline(np.zeros((3, 1, N_CLASSES))))
    noise: Noise = field(default_factory=lambda: Noise.blank(N_CLASSES))
    statistics: Doubles = field(default_factory=lambda: np.zeros((2, N_CLASSES)))
    age: int = 0

    def __post_init__(self) -> None:
        require(
            self.baseline.moments.shape == (3, 1, N_CLASSES)
            and self.statistics.shape == (2, *self.noise.last_totals.shape) == (2, N_CLASSES),
            "the drift monitor's class mix is out of shape",
        )

    def update(self, labels: Ints, budget: float, typical_inflation: float) -> Finding:
        distances = _DISTANCES.take(labels, axis=0, mode="clip")
        one_group = np.zeros(len(labels), np.int64)
        moments = self.baseline.summarise(distances, one_group)
        inflation = self.noise.inflation(typical_inflation)
        surprises, centres = self.baseline.compare(moments, inflation, n_tests=1)
        n_rows, totals = self.baseline.moments[COUNT, 0, 0], self.baseline.moments[TOTAL, 0]
        counts = zip(
            (totals * (len(labels) / max(n_rows, 1))).tolist(),
            moments[TOTAL, 0].tolist(),
            strict=True,
        )
        # A class that comes or goes moves every share, and is no news about a boundary.
        if any(min(usual, now) == 0 and max(usual, now) > _FEW_ROWS for usual, now in counts):
            self.rebase()
        elif self.age >= _WARM_UP_WINDOWS:
            page_hinkley.advance(self.statistics, surprises[0], _TOLERANCE)
        n_tests = max(2, 2 * int(np.count_nonzero(totals)) - 2)
        threshold = page_hinkley.evidence_needed(n_tests, budget) / (2 * _TOLERANCE)
        peaks = self.statistics.max(axis=0)
        self.noise.hold(distances, one_group, centres)
        self.age += 1
        if (statistic := float(peaks.max())) <= threshold:
            self.noise.settle(peaks < 0.5)
            self.baseline.absorb(moments, suspect=peaks > 1.5)
            return Finding(None, statistic, threshold)
        ringing = peaks > threshold / 2
        self.noise.note_alarm(ringing, inflation)
        order = np.argsort(-peaks, kind="stable")
        return Finding(None, statistic, threshold, labels=tuple(order[ringing[order]].tolist()))

    def rebase(self) -> None:
        self.baseline.moments[:] = self.statistics[:] = self.age = 0
        self.noise.discard_held()
