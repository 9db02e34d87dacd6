"""Detects a change in the classes' shares, by treating the label as one more qubit of the row.

A model soon learns a boundary that has moved a little, so under label noise its loss hardly rises.
The shares stay changed, and their evidence can gather for as long as it takes.
"""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.drift import page_hinkley
from ketflow.drift.channels import COUNT, TOTAL
from ketflow.drift.finding import Finding
from ketflow.drift.mean_tests import SINGLY_TESTED, MeanTests
from ketflow.saved.container import require

_TOLERANCE = 0.9
# With so low a tolerance, a statistic often rises this far by chance.
_SLACK = 0.5
_FEW_ROWS = 6
# Class c's channel is the distance of the label's qubit from |0>: 1 for class c, else 0.
_DISTANCES = np.eye(SINGLY_TESTED + 1, SINGLY_TESTED, dtype=np.float32)
_ONE_PART = np.zeros(SINGLY_TESTED, np.int64)
_NO_TREND = np.zeros(1)


def _new_tests() -> MeanTests:
    tests = MeanTests().rearranged(np.full(SINGLY_TESTED, -1))
    tests.grow(n_groups=1)
    return tests


@dataclass
class ClassShareDetector:
    tests: MeanTests = field(default_factory=_new_tests)

    def __post_init__(self) -> None:
        fits = self.tests.baseline.shape == (3, 1, SINGLY_TESTED)
        require(fits, "the drift monitor's class shares are out of shape")

    def update(self, labels: Ints, budget: float, typical_inflation: float) -> Finding:
        tests, distances = self.tests, _DISTANCES.take(labels, axis=0, mode="clip")
        inflation = tests.estimate_inflation(typical_inflation)
        found = tests.compare(distances, np.zeros(len(labels), np.int64), inflation)
        window, scores = found.moments, found.scores
        n_classes, is_steady = _count_classes(tests.baseline, window)
        # A class that comes or goes moves every share, and says nothing about a boundary.
        if not is_steady:
            tests.baseline[:] = tests.statistics[:] = scores[:] = 0.0
        peaks = tests.advance(scores, _TOLERANCE)
        n_tests = max(2, 2 * n_classes - 2)
        threshold = page_hinkley.evidence_needed(n_tests, budget) / (2 * _TOLERANCE)
        if (statistic := max(peaks.tolist())) <= threshold:
            tests.learn(window, peaks - _SLACK)
            if (
                tests.settled(found, inflation / typical_inflation, _ONE_PART, _NO_TREND)[0]
                and n_classes > 1
            ):
                tests.restart(_ONE_PART == 0)
            return Finding(None, statistic, threshold)
        moved, order = peaks > threshold / 2, np.argsort(-peaks, kind="stable")
        tests.note_alarm(moved, inflation)
        return Finding(None, statistic, threshold, labels=tuple(order[moved[order]].tolist()))

    def reset(self) -> None:
        self.tests.reset(n_groups=1)


@kernel
def _count_classes(baseline: Doubles, window: Doubles) -> tuple[int, bool]:
    """The classes in the baseline, and whether the window has the same ones."""
    n_classes, is_steady = 0, True
    for label in range(SINGLY_TESTED):
        scale = window[COUNT, 0, label] / max(baseline[COUNT, 0, label], 1.0)
        expected, found = baseline[TOTAL, 0, label] * scale, window[TOTAL, 0, label]
        n_classes += expected > 0
        is_steady &= min(expected, found) > 0 or max(expected, found) <= _FEW_ROWS
    return n_classes, is_steady
