"""The second signal: a rise in prediction loss, which shows a boundary that has moved."""

import math
from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.drift.finding import Finding, leaders
from ketflow.drift.noise import Noise
from ketflow.drift.page_hinkley import evidence_needed
from ketflow.saved.container import require

# Each Page-Hinkley test suits one size of rise: from slight and lasting to a burst of a few rows.
_TILTS = np.array([0.25, 0.6, 1.3, 2.4, 4.0])
_MEMORY_ROWS = 2000
_WARM_UP_ROWS = 128


@dataclass
class LossWatch:
    """Tests row by row, since a model that learns from every label can recover within a window.

    A row's error is (1 - p)^2 for the probability p of its label. Unlike log loss it is bounded.
    """

    statistics: Doubles = field(default_factory=lambda: np.zeros(len(_TILTS)))
    noise: Noise = field(default_factory=lambda: Noise.blank(1))
    n_rows: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    age: int = 0
    """Windows since the last alarm."""
    label_changes: float = 0.0
    chance_changes: float = 0.0
    """How often neighbouring labels would have differed if the rows had come in random order."""

    def __post_init__(self) -> None:
        fits = self.statistics.shape == _TILTS.shape and self.noise.last_totals.shape == (1,)
        counts = (self.n_rows - (self.age > 0), self.total, self.label_changes, self.chance_changes)
        fits = fits and all(0 <= count < math.inf for count in counts)
        require(fits, "the drift monitor's loss test is out of shape")

    def update(
        self, losses: Doubles, labels: Ints, budget: float, typical_inflation: float
    ) -> Finding:
        """Test a window, then add it to the baseline. NaN is no prediction, and not all are."""
        threshold = evidence_needed(len(_TILTS) * len(losses), budget) - 3
        known = losses == losses
        losses, labels = losses[known].clip(0.0, 100.0), labels[known]
        errors = np.expm1(-losses) ** 2
        self._count_runs(labels)
        statistic, moved = 0.0, tuple[int, ...]()
        if self.n_rows >= _WARM_UP_ROWS:
            mean = self.total / self.n_rows
            runs = 2 * (self.chance_changes + 1) / (self.label_changes + 1) - 1
            inflation = max(float(self.noise.inflation(typical_inflation)[0]), runs)
            variance = max(self.squares / self.n_rows - mean**2, 0.0) + inflation / self.n_rows
            # The baseline is an estimate, and may have been lucky.
            mean += math.sqrt(variance * inflation / self.n_rows)
            statistic = _scan(errors, mean, variance, inflation, _TILTS, self.statistics)
            if statistic > threshold:
                rises = np.bincount(labels, errors - mean) / np.sqrt(np.bincount(labels) + 1)
                moved = leaders(labels, rises[labels])
        if statistic <= threshold:
            self._absorb(errors, calm=statistic < threshold / 2)
        return Finding(float(losses.sum()) / len(losses), statistic, threshold, labels=moved)

    def rebase(self) -> None:
        self.statistics[:] = self.n_rows = self.total = self.squares = self.age = 0
        self.noise.discard_held()

    def _count_runs(self, labels: Ints) -> None:
        """Rows in a run of one label are right or wrong together, so they count for less."""
        counts = np.bincount(labels)
        self.label_changes = 0.98 * self.label_changes + np.count_nonzero(labels[1:] != labels[:-1])
        chance = len(labels) - int(counts @ counts) / len(labels)
        self.chance_changes = 0.98 * self.chance_changes + chance

    def _absorb(self, errors: Doubles, calm: bool) -> None:
        total = float(errors.sum())
        own = total / len(errors)
        # A model learns quickly at first and after a drift. That fall is not noise.
        if self.age > 0:
            centre = min(own, self.total / self.n_rows)
            column = errors.astype(np.float32).reshape(-1, 1)
            self.noise.hold(column, np.zeros(len(errors), np.int64), np.array([[centre]]))
            self.noise.settle(np.array([calm]))
        kept = _MEMORY_ROWS / (_MEMORY_ROWS + len(errors))
        self.n_rows = kept * self.n_rows + len(errors)
        self.total = kept * self.total + total
        self.squares = kept * self.squares + float(errors @ errors)
        self.age += 1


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
    peak, reach = 0.0, max(1 - mean, 0.01)
    for test in range(len(tilts)):
        tilt, statistic = tilts[test], statistics[test]
        # Bennett's bound on the cumulant, which makes the statistic a log-likelihood ratio.
        tolerance = math.log1p(variance / reach**2 * (math.expm1(tilt * reach) - tilt * reach))
        for error in errors:
            statistic = max(statistic + (tilt * (error - mean) - tolerance) / inflation, 0.0)
            peak = max(peak, statistic)
        statistics[test] = statistic
    return peak
