"""What each channel has looked like, class by class, since the last alarm."""

import math
from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.compiled.jit import inline, kernel
from ketflow.drift.noise import trust
from ketflow.saved.container import require

COUNT, TOTAL, SQUARES = range(3)

_MEMORY_WINDOWS = 200
# A class's variance is estimated as if it also had this many rows of all the classes together.
_BORROWED_ROWS = 10.0
_RARE_VARIANCE = 0.005


@dataclass
class Baseline:
    """The count, total and sum of squares of the distances: (3, classes, channels)."""

    moments: Doubles = field(default_factory=lambda: np.zeros((3, 0, 0)))

    def __post_init__(self) -> None:
        require(self.moments.ndim == 3 == len(self.moments), "a drift baseline is out of shape")

    def summarise(self, distances: Floats, groups: Ints) -> Doubles:
        """A window's moments, in the shape of the baseline's."""
        window = np.zeros(self.moments.shape)
        _add_moments(distances, groups, window)
        return window

    def compare(self, window: Doubles, inflation: Doubles, n_tests: int) -> tuple[Doubles, Doubles]:
        """How far the window's SSE is from the baseline's, in standard normal units.

        That is (tests, channels): all classes together, then as many single classes as fit. With
        it come the centres, (classes, channels), that leave the window unbiased residuals.
        """
        surprises, centres = np.zeros((n_tests, len(inflation))), np.zeros(window.shape[1:])
        _standardise(self.moments, window, inflation, surprises, centres)
        return surprises, centres

    def changes(self, window: Doubles, channels: Bools) -> Doubles:
        """Per class, the largest change on these channels, weighted by the rows that show it."""
        before, now = self.moments[:, :, channels], window[:, :, channels]
        excess = now[TOTAL] * before[COUNT] - before[TOTAL] * now[COUNT]
        weight = now[COUNT] * before[COUNT] * (now[COUNT] + before[COUNT])
        largest: Doubles = (np.abs(excess) / np.sqrt(weight + 1e-9)).max(axis=1)
        return largest

    def absorb(self, window: Doubles, suspect: Bools) -> None:
        """Add a window. On `suspect` channels it counts for less, so as not to hide a change."""
        _absorb(self.moments, window, suspect)


@kernel
def _absorb(moments: Doubles, window: Doubles, suspect: Bools) -> None:
    for group in range(moments.shape[1]):
        for channel in range(len(suspect)):
            n_windows = moments[COUNT, group, channel] / max(window[COUNT, group, channel], 1.0)
            weight = trust(n_windows) if suspect[channel] else 1.0
            for index in range(3):
                moments[index, group, channel] *= 1 - 1 / _MEMORY_WINDOWS
                moments[index, group, channel] += weight * window[index, group, channel]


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
def _standardise(
    baseline: Doubles, window: Doubles, inflation: Doubles, surprises: Doubles, centres: Doubles
) -> None:
    for channel in range(len(inflation)):
        rows = spread = 0.0
        for group in range(baseline.shape[1]):
            count, total = baseline[COUNT, group, channel], baseline[TOTAL, group, channel]
            if count > 1:
                rows += count - 1
                spread += baseline[SQUARES, group, channel] - total * total / count
        excess_of_all = variance_of_all = reach_of_all = 0.0
        for group in range(baseline.shape[1]):
            count, size = baseline[COUNT, group, channel], window[COUNT, group, channel]
            if size == 0:
                continue
            centres[group, channel] = own = window[TOTAL, group, channel] / size
            if count < 0.5 or rows == 0:
                continue
            mean = baseline[TOTAL, group, channel] / count
            share = count / (count + size)
            centres[group, channel] = own - (own - mean) * math.sqrt(share)
            squares = baseline[SQUARES, group, channel] - count * mean * mean
            variance = (squares + _BORROWED_ROWS * spread / rows) / (count + _BORROWED_ROWS - 1)
            # As in a two-sample test, a short baseline counts for no more than its rows.
            excess, variance = size * share * (own - mean), max(variance, 0.0)
            # Bernstein's term for the heavy tail of rare values. A busy channel needs less of it.
            tail = 1 / 9 + _RARE_VARIANCE / (_RARE_VARIANCE + variance) / 4
            reach = tail * abs(excess) * max(1 - mean if excess > 0 else mean, 1 - share)
            variance *= size * share
            excess_of_all += excess
            variance_of_all += variance
            reach_of_all += math.copysign(reach, excess)
            if group + 1 < len(surprises):
                surprises[group + 1, channel] = _bound(
                    excess, variance, reach, inflation[channel], count
                )
        surprises[0, channel] = _bound(
            excess_of_all,
            variance_of_all,
            max(abs(reach_of_all), abs(excess_of_all) / 18),
            inflation[channel],
            rows,
        )


@inline
def _bound(excess: float, variance: float, reach: float, inflation: float, rows: float) -> float:
    """The normal deviate that is as rare as Student's t with the baseline's independent rows."""
    if abs(excess) < 1e-9:
        return 0.0
    # Rare values do not come in spells as long as the inflation, so their term grows more slowly.
    squared = excess * excess / (variance * inflation + reach * math.pow(inflation, 0.7))
    freedom = rows / inflation / 2
    return math.copysign(math.sqrt(freedom * math.log1p(squared / freedom)), excess)
