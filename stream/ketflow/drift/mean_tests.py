"""Tests whether each channel's mean has left its baseline, for all classes and for single ones."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.compiled.jit import inline, kernel
from ketflow.drift import page_hinkley
from ketflow.drift.calm import LENGTH, N_FIGURES, settled
from ketflow.drift.channels import COUNT, SQUARES, TOTAL, grow, pick
from ketflow.drift.inflation import (
    MEMORY_WINDOWS,
    VarianceInflation,
    accept,
    add_sums,
    estimate,
    suspect_weight,
)
from ketflow.saved.container import require

SINGLY_TESTED = 8
"""The first classes, each of which has a test of its own."""

_RARE_VARIANCE = 0.005
_REPEAT_WINDOWS = 4
_AUTOCORRELATED = 4.0


class Comparison(NamedTuple):
    moments: Doubles
    """The window's, in the baseline's shape."""
    scores: Doubles
    """z-scores: (tests, channels)."""
    steps: Doubles
    """Each channel's squared steps from row to row."""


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
    calm: Doubles = field(default_factory=lambda: np.zeros((N_FIGURES, 0)))
    """Each channel's latest run of calm windows."""

    def __post_init__(self) -> None:
        channels = (self.log_penalty.size,)
        require(
            self.log_penalty.shape == self.repeat_countdown.shape == channels
            and self.inflation.last_totals.shape == channels
            and self.baseline.shape[2:] == channels
            and len(self.baseline) == 3
            and self.calm.shape == (N_FIGURES, *channels)
            and self.statistics.shape == (2, _n_tests(self.baseline.shape[1]), *channels),
            "the drift monitor's tests are out of shape",
        )

    def estimate_inflation(self, typical: float = 1.0) -> Doubles:
        return _estimate(self.inflation.accepted, self.inflation.pending, typical, self.log_penalty)

    def compare(
        self, distances: Floats, groups: Ints, inflation: Doubles, rises_only: bool = False
    ) -> Comparison:
        sums, n_tests = (
            (self.inflation.pending, self.inflation.last_totals),
            self.statistics.shape[1],
        )
        return Comparison(
            *_compare(distances, groups, self.baseline, inflation, n_tests, rises_only, *sums)
        )

    def advance(self, scores: Doubles, tolerance: float, rises_only: bool = False) -> Doubles:
        """Add z-scores to the statistics, and return each channel's largest."""
        clocks = self.log_penalty, self.repeat_countdown
        return _advance(self.statistics, scores, tolerance, rises_only, *clocks)

    def settled(
        self, found: Comparison, inflation: Doubles, parts: Ints, trend_share: Doubles
    ) -> Bools:
        """The parts that should restart. `parts` gives each channel's place in `trend_share`."""
        return settled(found.moments, found.steps, inflation, parts, trend_share, self.calm)

    def restart(self, channels: Bools) -> None:
        """Forget these channels' baseline and inflation."""
        self.baseline[:, :, channels] = self.statistics[:, :, channels] = 0.0
        self.log_penalty[channels] = self.calm[LENGTH, channels] = 0.0
        self.inflation.forget(channels)

    def learn(self, window: Doubles, peaks: Doubles, kept: float = 1.0) -> None:
        """Add a window that raised no alarm. It is suspect where `peaks` are above zero.

        With `kept` under 1 the baseline is short, and then takes no very suspect window at all.
        """
        _learn(self.baseline, window, peaks, kept, self.inflation.accepted, self.inflation.pending)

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
        largest: Doubles = (np.abs(excess) / np.sqrt(weight + 1e-9)).max(axis=1, initial=0.0)
        return largest

    def reset(self, n_groups: int) -> None:
        """Start a new baseline. What was learned about the inflation is kept."""
        self.baseline, self.statistics = self.baseline[:, :0], self.statistics[:, :0]
        self.grow(n_groups)
        self.calm[LENGTH] = 0.0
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
            pick(self.calm, channels),
        )


def _n_tests(n_groups: int) -> int:
    return 1 if n_groups < 2 else 1 + min(n_groups, SINGLY_TESTED)


@kernel
def _advance(
    statistics: Doubles,
    scores: Doubles,
    tolerance: float,
    rises_only: bool,
    log_penalty: Doubles,
    repeat_countdown: Doubles,
) -> Doubles:
    peaks = np.zeros(len(log_penalty))
    for test in range(len(scores)):
        page_hinkley.advance(statistics[:, test], scores[test], tolerance)
        for channel in range(len(peaks)):
            if rises_only:
                statistics[1, test, channel] = 0.0
            highest = max(statistics[0, test, channel], statistics[1, test, channel])
            peaks[channel] = max(peaks[channel], highest)
    for channel in range(len(peaks)):
        log_penalty[channel] *= 1 - 1 / MEMORY_WINDOWS
        repeat_countdown[channel] -= 1
    return peaks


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
def _estimate(accepted: Doubles, pending: Doubles, typical: float, log_penalty: Doubles) -> Doubles:
    inflation = estimate(accepted, pending, typical)
    for channel in range(len(inflation)):
        if log_penalty[channel]:
            inflation[channel] *= math.exp(log_penalty[channel])
    return inflation


@kernel
def _learn(
    baseline: Doubles,
    window: Doubles,
    peaks: Doubles,
    kept: float,
    accepted: Doubles,
    pending: Doubles,
) -> None:
    """Where a statistic has risen the window counts for less, so as not to hide a change."""
    is_usual = np.empty(len(peaks), np.bool_)
    for channel in range(len(peaks)):
        is_usual[channel] = peaks[channel] <= 0
        for group in range(baseline.shape[1]):
            n_windows = baseline[COUNT, group, channel] / max(window[COUNT, group, channel], 1.0)
            old, new = kept, 1.0
            if peaks[channel] > 1:
                old, new = 1.0, suspect_weight(n_windows) if kept == 1 else 0.0
            for index in range(3):
                at = index, group, channel
                baseline[at] = old * baseline[at] + new * window[at]
    accept(accepted, pending, is_usual)


@kernel
def _compare(
    distances: Floats,
    groups: Ints,
    baseline: Doubles,
    inflation: Doubles,
    n_tests: int,
    rises_only: bool,
    pending: Doubles,
    last_totals: Doubles,
) -> tuple[Doubles, Doubles, Doubles]:
    """The `centres` are those that leave the window unbiased residuals."""
    window, centres = np.zeros(baseline.shape), np.zeros(baseline.shape[1:])
    scores = np.zeros((n_tests, len(inflation)))
    _add_moments(distances, groups, window)
    for channel in range(len(inflation)):
        rows = excess_sum = variance_sum = tail_sum = 0.0
        # Rare values come in shorter runs than the inflation implies, so their term grows less.
        tail_inflation = math.pow(inflation[channel], 0.7) if inflation[channel] > 1 else 1.0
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
            if own > mean or not rises_only:  # or a steady fall would count as noise
                centres[group, channel] = own - (own - mean) * math.sqrt(share)
            excess, variance = size * share * (own - mean), size * share * spread
            # Bernstein's term for the heavy tail of rare values. A busy channel needs less of it.
            rarity = 1 / 9 + _RARE_VARIANCE / (_RARE_VARIANCE + spread) / 4
            tail = rarity * excess * max(1 - mean if excess > 0 else mean, 1 - share)
            tail *= tail_inflation
            excess_sum += excess
            variance_sum += variance
            tail_sum += tail
            if group + 1 < len(scores):
                scores[group + 1, channel] = _z(excess, variance, tail, inflation[channel], count)
        scores[0, channel] = _z(excess_sum, variance_sum, tail_sum, inflation[channel], rows)
    return window, scores, add_sums(distances, groups, centres, pending, last_totals)


@inline
def _z(excess: float, variance: float, tail: float, inflation: float, rows: float) -> float:
    """The normal deviate that is as rare as Student's t on the baseline's effective sample size."""
    if abs(excess) < 1e-9 or inflation == np.inf:
        return 0.0
    squared = excess**2 / (variance * inflation + abs(tail) + 1e-12)
    freedom = rows / inflation / 2
    return math.copysign(math.sqrt(freedom * math.log1p(squared / freedom)), excess)
