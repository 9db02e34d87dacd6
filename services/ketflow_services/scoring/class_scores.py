"""One class against the rest: precision, recall, average precision and calibration."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow_services.scoring.intervals import Estimate, weighted_share, wilson

# Bins are 0.025 wide in log-odds at even odds, and widen to 0.13 at a probability of 2e-9.
_LOG_ODDS = 4 * np.sinh(np.arange(-370, 371) / 160)
EDGES: Doubles = np.concatenate([[0.0], 1 / (1 + np.exp(-_LOG_ODDS)), [1.0]])
N_BINS = len(EDGES) - 1

_CENTRES = (EDGES[:-1] + EDGES[1:]) / 2
_CALIBRATION_POINTS = 10
_ROWS_PER_POINT = 10


class PrecisionRecallCurve(NamedTuple):
    """What flagging every row from each threshold up would give, highest threshold first."""

    thresholds: Doubles
    precisions: Doubles
    recalls: Doubles


@dataclass(frozen=True)
class CalibrationPoint:
    mean_probability: float
    rate: Estimate


@dataclass(frozen=True, eq=False)
class ClassScores:
    """A score is None where it has no rows to go on. Intervals take the rows to be independent."""

    weights: Ints
    """By whether the class was true, whether it was predicted, and its probability's bin."""
    squares: Ints
    """The sums of squared weights, likewise."""
    probability_sum: float

    @property
    def support(self) -> int:
        """The weight of the rows that had this class."""
        return int(self.weights[1].sum())

    @property
    def precision(self) -> Estimate | None:
        return _share(self.weights[:, 1], self.squares[:, 1])

    @property
    def recall(self) -> Estimate | None:
        return _share(self.weights[1], self.squares[1])

    @property
    def rate(self) -> Estimate | None:
        """The class's share of the rows, which is also the average precision of a guess."""
        return _share(self.weights, self.squares)

    @property
    def mean_probability(self) -> float | None:
        """A calibrated model's lies within the interval of `rate`."""
        return self.probability_sum / total if (total := int(self.weights.sum())) else None

    @property
    def average_precision(self) -> Estimate | None:
        """scikit-learn's, with the probabilities of one bin tied.

        The interval is that of a share of the class's own rows. It is widened to the delta
        method's where that is wider, as it is when the other rows are a thin sample.
        """
        if not (support := self.support):
            return None
        (others, own), (other_squares, own_squares) = map(_ranked, (self.weights, self.squares))
        flagged = np.maximum((own + others).cumsum(), 1)
        precisions = own.cumsum() / flagged
        value = min(1.0, float(own @ precisions) / support)

        def from_here_down(terms: Doubles) -> Doubles:
            return np.asarray((own * terms / flagged)[::-1].cumsum()[::-1])

        own_slopes = precisions - value + from_here_down(1 - precisions)
        variance = own_squares @ own_slopes**2 + other_squares @ from_here_down(precisions) ** 2
        per_row = max(own_squares.sum(), variance / max(value * (1 - value), 1e-12))
        n = float(support**2 / per_row)
        # A thin sample most often misses the few other rows that outrank the class's own.
        missed = max(0.0, other_squares.sum() / max(others.sum(), 1) - 1) / 4
        cautious = min(value, float(own @ (own.cumsum() / (flagged + missed))) / support)
        return Estimate(value, wilson(cautious, n).low, wilson(value, n).high)

    def precision_recall_curve(self) -> PrecisionRecallCurve:
        """A point for each bin that holds a row of the class."""
        others, own = _ranked(self.weights)
        steps = own > 0
        found, flagged = own.cumsum()[steps], (own + others).cumsum()[steps]
        return PrecisionRecallCurve(EDGES[-2::-1][steps], found / flagged, found / own.sum())

    def calibration_curve(self) -> list[CalibrationPoint]:
        """Up to ten groups of rows, by rising probability.

        The groups have equal sums of p(1 - p). Equal ranges of probability, or equal
        numbers of rows, would leave all that matters about a rare class in one group.
        """
        weights, squares = self.weights.sum(axis=1), self.squares.sum(axis=1)
        filled = np.flatnonzero(weights.sum(axis=0))
        if not len(filled):
            return []
        rows = weights.sum(axis=0) * 1.0
        spread = (rows * _CENTRES * (1 - _CENTRES))[filled]
        n_points = int(
            np.clip(weights.sum(axis=1).min() // _ROWS_PER_POINT, 1, _CALIBRATION_POINTS)
        )
        groups = ((spread.cumsum() - spread / 2) / spread.sum() * n_points).astype(int)
        points = []
        for bins in np.split(filled, np.flatnonzero(np.diff(groups)) + 1):
            if rate := _share(weights[:, bins], squares[:, bins]):
                mean = float(np.average(_CENTRES[bins], weights=rows[bins]))
                points.append(CalibrationPoint(mean, rate))
        return points


def _share(weights: Ints, squares: Ints) -> Estimate | None:
    """Of index 1 on the first axis."""
    return weighted_share(
        *(float(each[side].sum()) for each in (weights, squares) for side in (1, 0))
    )


def _ranked(sums: Ints) -> Doubles:
    """The other classes' rows and this one's, from the highest bin down."""
    return np.asarray(sums.sum(axis=1)[:, ::-1], np.float64)
