"""Detects a rise in prediction loss, which shows a boundary that has moved."""

import math
from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.drift.finding import Finding, most_changed
from ketflow.drift.inflation import VarianceInflation
from ketflow.drift.page_hinkley import evidence_needed
from ketflow.saved.container import require

# Each exponential tilt suits one size of rise: from slight and lasting to a burst of a few rows.
_TILTS = np.array([0.25, 0.6, 1.3, 2.4, 4.0])
# The bounds on the cumulant and on the time to a false alarm are both loose for single rows.
_THRESHOLD_DISCOUNT = 3
_MEMORY_ROWS = 2000
_WARM_UP_ROWS = 128
_RARE_ERROR = 0.015
_CLUSTERING = 0.7


@dataclass
class LossDetector:
    """Tests row by row, since a model that learns from every label can recover within a window.

    A row's error is (1 - p)^2 for the probability p of its label. Unlike log loss it is bounded.
    """

    statistics: Doubles = field(default_factory=lambda: np.zeros(len(_TILTS)))
    inflation: VarianceInflation = field(
        default_factory=lambda: VarianceInflation().rearranged(np.array([-1]))
    )
    n_rows: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    label_changes: float = 0.0
    chance_changes: float = 0.0
    """How often neighbouring labels would have differed if the rows had come in random order."""

    def __post_init__(self) -> None:
        fits = self.statistics.shape == _TILTS.shape and self.inflation.last_totals.shape == (1,)
        counts = (self.n_rows, self.total, self.label_changes, self.chance_changes)
        fits = fits and all(0 <= count < math.inf for count in counts)
        require(fits, "the drift monitor's loss test is out of shape")

    def update(
        self, losses: Doubles, labels: Ints, budget: float, typical_inflation: float
    ) -> Finding | None:
        """Test a window, then add it to the baseline. NaN is no prediction; None if all are."""
        threshold = evidence_needed(len(_TILTS) * len(losses), budget) - _THRESHOLD_DISCOUNT
        errors, labels, (value, total, squares, changes, chance) = _summarise(losses, labels)
        if not len(errors):
            return None
        run_inflation, statistic = self._count_runs(changes, chance), 0.0
        if self.n_rows >= _WARM_UP_ROWS:
            mean = self.total / self.n_rows
            inflation = max(float(self.inflation.estimate(typical_inflation)[0]), run_inflation)
            # Rare errors come in clusters, such as by night, yet are too few to estimate that from.
            inflation *= 1 + _CLUSTERING / (1 + (mean / _RARE_ERROR) ** 2)
            # The last term allows for errors so rare that the baseline has seen too few.
            variance = max(self.squares / self.n_rows - mean**2, 0.0) + inflation / self.n_rows
            statistic = _scan(errors, mean, variance, inflation, _TILTS, self.statistics)
            if statistic > threshold:
                rises = np.bincount(labels, errors - mean) / np.sqrt(np.bincount(labels) + 1)
                classes = most_changed(labels, rises[labels])
                return Finding(value, statistic, threshold, labels=classes)
        self._learn(errors, total, squares, is_suspect=statistic >= threshold / 2)
        return Finding(value, statistic, threshold)

    def reset(self) -> None:
        self.statistics[:] = self.n_rows = self.total = self.squares = 0.0
        self.inflation.discard_pending()

    def _count_runs(self, changes: float, chance: float) -> float:
        """The inflation that runs of one label cause: their rows are right or wrong together."""
        self.label_changes = 0.98 * self.label_changes + changes
        self.chance_changes = 0.98 * self.chance_changes + chance
        return 2 * (self.chance_changes + 1) / (self.label_changes + 1) - 1

    def _learn(self, errors: Doubles, total: float, squares: float, is_suspect: bool) -> None:
        # A model learns quickly at first and after a drift. That fall is not noise, so the first
        # window is left out of the inflation, and a later one that is low is centred on itself.
        if self.n_rows:
            centre = min(total / len(errors), self.total / self.n_rows)
            column = errors.astype(np.float32).reshape(-1, 1)
            self.inflation.add(column, np.zeros(len(errors), np.int64), np.array([[centre]]))
            self.inflation.accept(np.array([not is_suspect]))
        kept = _MEMORY_ROWS / (_MEMORY_ROWS + len(errors))
        self.n_rows = kept * self.n_rows + len(errors)
        self.total = kept * self.total + total
        self.squares = kept * self.squares + squares


@kernel
def _summarise(
    losses: Doubles, labels: Ints
) -> tuple[Doubles, Ints, tuple[float, float, float, float, float]]:
    """Of the rows with a loss: the errors and labels; the mean loss, the errors' total and sum of
    squares, and how often the label changes, in this order of the rows and in a random one."""
    errors, known, n = np.empty(len(losses)), np.empty(len(losses), np.int64), 0
    counts = np.zeros(labels.max() + 1)
    loss_total = total = squares = changes = pairs = 0.0
    for row in range(len(losses)):
        if losses[row] == losses[row]:
            loss, label = min(max(losses[row], 0.0), 100.0), labels[row]
            errors[n], known[n] = (1 - math.exp(-loss)) ** 2, label
            loss_total, total, squares = (
                loss_total + loss,
                total + errors[n],
                squares + errors[n] ** 2,
            )
            changes += n > 0 and label != known[n - 1]
            pairs += 2 * counts[label] + 1
            counts[label] += 1
            n += 1
    return errors[:n], known[:n], (loss_total / n, total, squares, changes, n - pairs / n)


@kernel
def _scan(
    errors: Doubles,
    mean: float,
    variance: float,
    inflation: float,
    tilts: Doubles,
    statistics: Doubles,
) -> float:
    """Run each test over the rows and return the highest statistic on the way."""
    peak, room = 0.0, max(1 - mean, 0.01)
    for test in range(len(tilts)):
        tilt, statistic = tilts[test], statistics[test]
        # Bennett's bound on the cumulant, which makes the statistic a log-likelihood ratio.
        tolerance = math.log1p(variance / room**2 * (math.expm1(tilt * room) - tilt * room))
        for error in errors:
            statistic = max(statistic + (tilt * (error - mean) - tolerance) / inflation, 0.0)
            peak = max(peak, statistic)
        statistics[test] = statistic
    return peak
