"""Turns each cell of a window into SWAP-test distances from its class centroid.

A number becomes a qubit, turned away from its centroid by an angle that grows with the scaled
difference. Its distance from the centroid shows spread. Its distance from a state a quarter turn
away shows which way it lies. A category becomes three qubits at angles drawn from its hash, and
so does each word of a text, whose distances are the means over its words. One more qubit says
whether the cell is missing.
"""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.backends.base import Backend
from ketflow.compiled.jit import inline, kernel
from ketflow.data.columns import Kind
from ketflow.drift.channels import NUMBER_CHANNELS, pick
from ketflow.drift.distances import squared_distances
from ketflow.drift.watched import CODE, COLUMN, ROW, Cells, Layout
from ketflow.saved.container import require

LEVELS = 64
"""Angles are rounded to this many steps of the circle, so this many circuits cover every pair."""

_QUARTER_TURN_SCALES = 2.5
_LARGEST = 1e150
_ONE = np.uint64(1)  # unsigned indices save a check for negative ones


def measure_levels(backend: Backend) -> Floats:
    """The squared distance between two states that are 0, 1, 2, ... steps apart."""
    angles = np.linspace(0, 2 * np.pi, LEVELS, endpoint=False, dtype=np.float64)[:, None]
    return squared_distances(angles, np.zeros_like(angles), backend).astype(np.float32)


@dataclass
class Centroids:
    """Each class's median, (classes, columns), and each column's scale. NaN is not yet known."""

    medians: Doubles = field(default_factory=lambda: np.empty((0, 0)))
    scales: Doubles = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        fits = self.scales.ndim == 1 and self.medians.shape[1:] == self.scales.shape
        require(fits and not (self.scales <= 0).any(), "drift centroids are out of shape")

    def measure(
        self, cells: Cells, groups: Ints, layout: Layout, levels: Floats, is_reference: bool
    ) -> Floats:
        """The distances, (rows, channels): NaN where a cell is missing or had no centroid yet.

        Rows lie nearer to a centroid that was made from them. So they count only in the
        reference window, and only if their class is large enough there to make that bias slight.
        """
        values, starts = cells.values, layout.starts
        distances = np.empty((len(values), starts[-1]), np.float32)
        if is_reference:
            self._fit(values, groups)
        if _encode(values, groups, self.medians, self.scales, starts, levels, distances):
            self._fit(values, groups)
        if layout.has_words:
            _encode_words(cells.tokens, layout.kinds, starts, levels, distances)
        if is_reference:
            distances[np.bincount(groups)[groups] ** 2 < 12 * len(groups)] = np.nan
        return distances

    def refit(self, columns: Bools, values: Doubles, groups: Ints) -> None:
        self.medians[:, columns] = self.scales[columns] = np.nan
        self._fit(values, groups)

    def rearranged(self, columns: Ints) -> "Centroids":
        return Centroids(pick(self.medians, columns, np.nan), pick(self.scales, columns, np.nan))

    def _fit(self, values: Doubles, groups: Ints) -> None:
        """Fill in from these rows whatever is not yet known."""
        lacking = np.isnan(self.medians)[groups] & ~np.isnan(values)
        for group in np.unique(groups[lacking.any(axis=1)]):
            rows = groups == group
            columns = lacking[rows].any(axis=0)
            medians = _quantile(values[:, columns][rows], 0.5)
            self.medians[group, columns] = medians.clip(-_LARGEST, _LARGEST)
        new = np.isnan(self.scales) & lacking.any(axis=0)
        if new.any():
            gaps = np.abs(values[:, new].clip(-_LARGEST, _LARGEST) - self.medians[:, new][groups])
            # Outliers are trimmed, unless they are all the spread that a sparse column has.
            typical = np.nanmean(np.minimum(gaps, _quantile(gaps, 0.95)), axis=0)
            of_sparse = np.nansum(gaps, axis=0) / np.maximum((gaps > 0).sum(axis=0), 1) / 6
            scales = np.where(typical > 0, typical, of_sparse)
            self.scales[new] = np.maximum(scales, 1 / _LARGEST)


def _quantile(values: Doubles, share: float) -> Doubles:
    """Per column, skipping gaps. Many times quicker than `np.nanquantile`."""
    last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    picked: Doubles = np.sort(values, axis=0)[(last * share).round().astype(int), range(len(last))]
    return picked


@kernel
def _encode(
    values: Doubles,
    groups: Ints,
    medians: Doubles,
    scales: Doubles,
    starts: Ints,
    levels: Floats,
    distances: Floats,
) -> bool:
    """Fill `distances`, and say whether a centroid was lacking."""
    lacking, n_columns = 0, len(scales)
    turns = np.empty(n_columns)
    for row in range(len(values)):
        cells, out, centre = values[row], distances[row], medians[groups[row]]
        for column in range(n_columns):
            value = -_LARGEST if cells[column] < -_LARGEST else cells[column]
            gap = (_LARGEST if value > _LARGEST else value) - centre[column]
            turn = gap / (abs(gap) + _QUARTER_TURN_SCALES * scales[column])
            turns[column] = turn * (LEVELS // 2) + LEVELS + 0.5
            lacking += 1 if (cells[column] == cells[column]) > (turn == turn) else 0
        for column in range(n_columns):
            value, turn = cells[column], turns[column]
            start, end = np.uint64(starts[column]), np.uint64(starts[column + 1])
            out[start] = levels[0 if value == value else LEVELS // 2]
            if value != value or turn != turn:
                for channel in range(start + _ONE, end):
                    out[channel] = np.nan
            elif end - start == NUMBER_CHANNELS:
                out[start + _ONE], out[end - _ONE] = _distances(int(turn), levels)
            else:
                steps = _steps_of_hash(int(value))
                for channel in range(starts[column] + 1, starts[column + 1], 2):
                    out[channel], out[channel + 1] = _distances(steps, levels)
                    steps >>= 6
    return lacking > 0


@kernel
def _encode_words(
    tokens: Ints, kinds: Ints, starts: Ints, levels: Floats, distances: Floats
) -> None:
    """Replace each text's distances with the means over its tokens, or NaN if it has none."""
    sizes = np.zeros((len(distances), len(kinds)), np.float32)
    for token in range(len(tokens)):
        row, column = tokens[token, ROW], tokens[token, COLUMN]
        if column < len(kinds) and kinds[column] == Kind.WORD:
            out, steps, is_first = (
                distances[row],
                _steps_of_hash(tokens[token, CODE]),
                not sizes[row, column],
            )
            for channel in range(starts[column] + 1, starts[column + 1], 2):
                near, far = _distances(steps, levels)
                out[channel] = near if is_first else out[channel] + near
                out[channel + 1] = far if is_first else out[channel + 1] + far
                steps >>= 6
            sizes[row, column] += 1
    for column in range(len(kinds)):
        if kinds[column] == Kind.WORD:
            for row in range(len(distances)):
                scale = 1 / sizes[row, column] if sizes[row, column] else np.nan
                for channel in range(starts[column] + 1, starts[column + 1]):
                    distances[row, channel] *= scale


@inline
def _distances(steps: int, levels: Floats) -> tuple[float, float]:
    """From the centroid, and from the state a quarter turn away."""
    return levels[steps & (LEVELS - 1)], levels[(steps + LEVELS // 4) & (LEVELS - 1)]


@inline
def _steps_of_hash(crc: int) -> int:
    """Six bits for each qubit. A CRC's bits are regular for similar texts, so they are mixed."""
    steps = (crc * 0x2C1B3C6D) & 0xFFFFFFFF
    return (((steps ^ (steps >> 15)) * 0x297A2D39) & 0xFFFFFFFF) >> 14
