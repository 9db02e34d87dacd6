"""Tests whether each channel's mean has left its baseline, for all classes and for single ones."""

import math
from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.compiled.jit import inline, kernel
from ketflow.drift import page_hinkley
from ketflow.drift.channels import grow, pick
from ketflow.drift.inflation import MEMORY_WINDOWS, VarianceInflation, suspect_weight
from ketflow.saved.container import require

COUNT, TOTAL, SQUARES = range(3)
SINGLY_TESTED = 8
"""The first classes, each of which has a test of its own."""

_RARE_VARIANCE = 0.005
_REPEAT_WINDOWS = 4
_AUTOCORRELATED = 4.0


@dataclass
class MeanTests:
    """Each window goes through `compare`, `advance`, and `learn` or `note_alarm`.

    Rows come in groups. A group is a class, or several classes where there are very many.
    """

    baseline: Doubles = field(default_factory=lambda: np.zeros((3, 0, 0)))
    """The count, total and sum of squares since the last alarm: (3, groups, channels)."""
    statistics: Doubles = field(default_factory=lambda: np.zeros((2, 1, 0)))
    """Page-Hinkley's: (rise or fall, tests, channels). Test 0 is of all groups together."""
    inflation: VarianceInflation = field(default_factory=VarianceInflation)
    log_penalty: Doubles = field(default_factory=lambda: np.zeros(0))
    """Of a factor on the inflation, which doubtful alarms raise and time lowers."""
    repeat_countdown: Doubles = field(default_factory=lambda: np.zeros(0))
    """For how many more windows an alarm would count as a repeat."""

    def __post_init__(self) -> None:
        channels = (self.log_penalty.size,)
        require(
            self.log_penalty.shape == self.repeat_countdown.shape == channels
            and self.inflation.last_totals.shape == channels
            and self.baseline.shape[2:] == channels
            and len(self.baseline) == 3
            and self.statistics.shape == (2, _n_tests(self.baseline.shape[1]), *channels),
            "the drift monitor's tests are out of shape",
        )

    def estimate_inflation(self, typical: float = 1.0) -> Doubles:
        return self.inflation.estimate(typical) * np.exp(self.log_penalty)

    def compare(
        self, distances: Floats, groups: Ints, inflation: Doubles
    ) -> tuple[Doubles, Doubles]:
        """The window's moments, in the baseline's shape, and its z-scores: (tests, channels)."""
        window, scores = np.zeros(self.baseline.shape), np.zeros(self.statistics.shape[1:])
        centres = np.zeros(window.shape[1:])
        _add_moments(distances, groups, window)
        _standardise(self.baseline, window, inflation, scores, centres)
        self.inflation.add(distances, groups, centres)
        return window, scores

    def advance(self, scores: Doubles, tolerance: float) -> Doubles:
        """Add z-scores to the statistics, and return each channel's largest."""
        page_hinkley.advance(self.statistics, scores, tolerance)
        self.log_penalty *= 1 - 1 / MEMORY_WINDOWS
        self.repeat_countdown -= 1
        peaks: Doubles = self.statistics.max(axis=(0, 1))
        return peaks

    def learn(self, window: Doubles, peaks: Doubles) -> None:
        """Add a window that raised no alarm. It is suspect where `peaks` are above zero."""
        self.inflation.accept(peaks <= 0)
        _add_to_baseline(self.baseline, window, peaks)

    def note_alarm(self, moved: Bools, inflation: Doubles) -> None:
        """What moves again at once, or is autocorrelated, may be noisier than was estimated."""
        doublings = 2 * (self.repeat_countdown >= 0) + (inflation > _AUTOCORRELATED)
        self.log_penalty = np.minimum(self.log_penalty + math.log(2) * doublings * moved, 10.0)
        self.repeat_countdown[moved] = _REPEAT_WINDOWS
        self.inflation.accept(~moved)

    def changes(self, window: Doubles, channels: Bools) -> Doubles:
        """Per group, the largest change on these channels, weighted by the rows that show it."""
        before, now = self.baseline[:, :, channels], window[:, :, channels]
        excess = now[TOTAL] * before[COUNT] - before[TOTAL] * now[COUNT]
        weight = now[COUNT] * before[COUNT] * (now[COUNT] + before[COUNT])
        largest: Doubles = (np.abs(excess) / np.sqrt(weight + 1e-9)).max(axis=1)
        return largest

    def reset(self, n_groups: int) -> None:
        """Start a new baseline. What was learned about the inflation is kept."""
        self.baseline, self.statistics = self.baseline[:, :0], self.statistics[:, :0]
        self.grow(n_groups)
        self.inflation.discard_pending()

    def grow(self, n_groups: int) -> None:
        self.baseline = grow(self.baseline, 1, n_groups)
        self.statistics = grow(self.statistics, 1, _n_tests(n_groups))

    def rearranged(self, channels: Ints) -> "MeanTests":
        return MeanTests(
            pick(self.baseline, channels),
            pick(self.statistics, channels),
            self.inflation.rearranged(channels),
            pick(self.log_penalty, channels),
            pick(self.repeat_countdown, channels),
        )


def _n_tests(n_groups: int) -> int:
    return 1 if n_groups < 2 else 1 + min(n_groups, SINGLY_TESTED)


@kernel
def _add_moments(distances: Floats, groups: Ints, moments: Doubles) -> None:
    for row in range(len(distances)):
        group, cells = groups[row], distances[row]
        counts, totals = moments[COUNT, group], moments[TOTAL, group]
        squares = moments[SQUARES, group]
        for channel in range(len(cells)):
            present = cells[channel] == cells[channel]
            value = np.float64(cells[channel]) if present else 0.0
            counts[channel] += 1.0 if present else 0.0
            totals[channel] += value
            squares[channel] += value * value


@kernel
def _add_to_baseline(baseline: Doubles, window: Doubles, peaks: Doubles) -> None:
    """Where a statistic has risen the window counts for less, so as not to hide a change."""
    for group in range(baseline.shape[1]):
        for channel in range(len(peaks)):
            n_windows = baseline[COUNT, group, channel] / max(window[COUNT, group, channel], 1.0)
            weight = suspect_weight(n_windows) if peaks[channel] > 1 else 1.0
            for index in range(3):
                baseline[index, group, channel] += weight * window[index, group, channel]


@kernel
def _standardise(
    baseline: Doubles, window: Doubles, inflation: Doubles, scores: Doubles, centres: Doubles
) -> None:
    """Fill in the z-scores, and the centres that leave the window unbiased residuals."""
    for channel in range(len(inflation)):
        rows = excess_sum = variance_sum = tail_sum = 0.0
        for group in range(baseline.shape[1]):
            count, size = baseline[COUNT, group, channel], window[COUNT, group, channel]
            rows += max(count - 1, 0.0)
            centres[group, channel] = own = window[TOTAL, group, channel] / max(size, 1.0)
            if size == 0 or count < 2:
                continue
            mean = baseline[TOTAL, group, channel] / count
            spread = max(baseline[SQUARES, group, channel] - count * mean**2, 0.0) / (count - 1)
            # As in a two-sample test, a short baseline counts for no more than its rows.
            share = count / (count + size)
            centres[group, channel] = own - (own - mean) * math.sqrt(share)
            excess, variance = size * share * (own - mean), size * share * spread
            # Bernstein's term for the heavy tail of rare values. A busy channel needs less of it.
            rarity = 1 / 9 + _RARE_VARIANCE / (_RARE_VARIANCE + spread) / 4
            tail = rarity * excess * max(1 - mean if excess > 0 else mean, 1 - share)
            excess_sum += excess
            variance_sum += variance
            tail_sum += tail
            if group + 1 < len(scores):
                scores[group + 1, channel] = _z(excess, variance, tail, inflation[channel], count)
        scores[0, channel] = _z(excess_sum, variance_sum, tail_sum, inflation[channel], rows)


@inline
def _z(excess: float, variance: float, tail: float, inflation: float, rows: float) -> float:
    """The normal deviate that is as rare as Student's t on the baseline's effective sample size."""
    if abs(excess) < 1e-9:
        return 0.0
    # Rare values come in shorter runs than the inflation implies, so their term grows more slowly.
    squared = excess**2 / (variance * inflation + abs(tail) * math.pow(inflation, 0.7) + 1e-12)
    freedom = rows / inflation / 2
    return math.copysign(math.sqrt(freedom * math.log1p(squared / freedom)), excess)
