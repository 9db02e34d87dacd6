"""Turns each cell of a window into SWAP-test distances from its class centroid.

A number becomes a qubit, turned away from its centroid by an angle that grows with the scaled
difference. Its distance from the centroid shows spread. Its distance from a state a quarter turn
away shows which way it lies. A category becomes three qubits at angles drawn from its hash, and
one more qubit says whether the cell is missing. Each such distance is a *channel*.
"""

from dataclasses import dataclass, field

import numpy as np
from numba import njit

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.backends.base import Backend
from ketflow.circuits.swap_test import squared_distances
from ketflow.storage import require

LEVELS = 64
"""Angles are rounded to this many steps of the circle, so this many circuits cover every pair."""
NUMBER_CHANNELS = 3
CATEGORY_CHANNELS = 7

_QUARTER_TURN_SCALES = 2.5
_LARGEST = 1e150
_STILL_PATH = 3.0


def measure_levels(backend: Backend) -> Floats:
    """The squared distance between two states that are 0, 1, 2, ... steps apart."""
    angles = np.arange(LEVELS)[:, None] * (2 * np.pi / LEVELS)
    return squared_distances(angles, np.zeros_like(angles), backend).astype(np.float32)


@dataclass
class Centroids:
    """Each class's median, (classes, columns), and each column's scale. NaN is not yet known."""

    medians: Doubles = field(default_factory=lambda: np.empty((0, 0)))
    scales: Doubles = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        fits = self.scales.ndim == 1 and self.medians.shape[1:] == self.scales.shape
        require(fits and not (self.scales <= 0).any(), "drift centroids are out of shape")

    def fit(self, values: Doubles, groups: Ints) -> None:
        """Fill in from these rows whatever is not yet known."""
        values = values.clip(-_LARGEST, _LARGEST)
        lacking = np.isnan(self.medians[groups]) & ~np.isnan(values)
        for group in np.unique(groups[lacking.any(axis=1)]):
            known = self.medians[group]
            np.copyto(known, _quantile(values[groups == group], 0.5), where=np.isnan(known))
        new = np.isnan(self.scales) & lacking.any(axis=0)
        if new.any():
            gaps = np.abs(values[:, new] - self.medians[:, new][groups])
            # Outliers are trimmed, unless they are all the spread that a sparse column has.
            typical = np.nanmean(np.minimum(gaps, _quantile(gaps, 0.95)), axis=0)
            scales = np.where(typical > 0, typical, np.nanmax(gaps, axis=0))
            self.scales[new] = np.maximum(scales, 1 / _LARGEST)


def _quantile(values: Doubles, share: float) -> Doubles:
    """Per column, skipping gaps. Many times quicker than `np.nanquantile`."""
    last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    picked: Doubles = np.sort(values, axis=0)[(last * share).round().astype(int), range(len(last))]
    return picked


@njit(cache=True, error_model="numpy")  # type: ignore[untyped-decorator]
def encode(
    values: Doubles,
    groups: Ints,
    medians: Doubles,
    scales: Doubles,
    starts: Ints,
    levels: Floats,
    distances: Floats,
) -> bool:
    """Fill `distances`, (rows, channels), and say whether a centroid was lacking.

    Column `c` has the channels from `starts[c]` to `starts[c + 1]`: the first for a missing cell,
    then pairs. A pair is NaN where the cell is missing or has no centroid.
    """
    lacking = False
    for row in range(len(values)):
        out, centre = distances[row], medians[groups[row]]
        for column in range(len(scales)):
            value, start, end = values[row, column], starts[column], starts[column + 1]
            out[start] = levels[0 if value == value else LEVELS // 2]
            gap = min(max(value, -_LARGEST), _LARGEST) - centre[column]
            if value != value or gap != gap:
                lacking |= value == value
                for channel in range(start + 1, end):
                    out[channel] = np.nan
                continue
            if end - start == NUMBER_CHANNELS:
                turn = gap / (abs(gap) + _QUARTER_TURN_SCALES * scales[column])
                steps = int(turn * (LEVELS // 2) + LEVELS + 0.5)
            else:
                # The hash is a CRC, whose bits are too regular for similar texts.
                steps = (int(value) * 0x2C1B3C6D) & 0xFFFFFFFF
                steps = (((steps ^ (steps >> 15)) * 0x297A2D39) & 0xFFFFFFFF) >> 14
            for channel in range(start + 1, end, 2):
                out[channel] = levels[steps & (LEVELS - 1)]
                out[channel + 1] = levels[(steps + LEVELS // 4) & (LEVELS - 1)]
                steps >>= 6
    return lacking


@njit(cache=True)  # type: ignore[untyped-decorator]
def find_still(values: Doubles, starts: Ints, still: Bools) -> None:
    """Mark the channels that, like a counter or a date, hardly go back and forth in this window."""
    for column in range(values.shape[1]):
        start, end = starts[column], starts[column + 1]
        is_number = end - start == NUMBER_CHANNELS
        path, low, high, last, flips = 0.0, np.inf, -np.inf, np.nan, 0
        for row in range(len(values)):
            value, before = values[row, column], values[max(row - 1, 0), column]
            flips += (value == value) != (before == before)
            if value == value:
                if last == last:
                    path += abs(value - last) if is_number else 1.0 * (value != last)
                low, high, last = min(low, value), max(high, value), value
        still[start] = flips <= _STILL_PATH
        for channel in range(start + 1, end):
            still[channel] = path <= _STILL_PATH * (max(high - low, 0.0) if is_number else 1.0)
