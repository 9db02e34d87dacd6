"""A prior for the last label, since in many streams neighbouring rows share theirs.

The last label gets a bonus on its logit. That helps only the row that really follows it, and the
model is not told how late its labels are. So the bonus is a piecewise linear function of the
distance from the last labelled row, fitted on pairs of neighbours and on pairs that are far apart
in the stream.
"""

from typing import Any

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.compiled import simd
from ketflow.compiled.index import mixed
from ketflow.compiled.jit import inline, kernel

# The bonus is stored at squared distances that double, from 2 ** -6 of that between neighbours.
N_KNOTS = 12
MAX_BONUS = 20.0
_FIRST_KNOT = -6
_BONUS_LEARNING_RATE = 0.15


@inline
def _distance(inputs: Floats, row: int, others: Floats, other: int) -> Any:
    # A plain loop is 2 to 4 times slower, since the compiler may not reorder the sum.
    width, squares = inputs.shape[1], simd.splat(0)
    for at in range(0, width, simd.LANES):
        gap = simd.load_first(inputs, row * width + at, width - at)
        gap -= simd.load_first(others, other * width + at, width - at)
        squares = simd.fma(gap, gap, squares)
    return simd.total(squares)


@kernel
def neighbour_distances(inputs: Floats, n_rows: int) -> Floats:
    """Squared, among the first rows."""
    distances = np.empty(n_rows - 1, np.float32)
    for row in range(n_rows - 1):
        distances[row] = _distance(inputs, row, inputs, row + 1)
    return distances


@inline
def _position(
    inputs: Floats, row: int, others: Floats, other: int, neighbour_distance: float
) -> float:
    """Where the distance between two rows falls among the knots."""
    ratio = _distance(inputs, row, others, other) / neighbour_distance
    position = np.log2(ratio + 1e-9) - _FIRST_KNOT
    return min(position, N_KNOTS - 1.001) if position > 0 else 0.0


@inline
def _odds(bonus: Doubles, position: float) -> float:
    knot, part = int(position), position - int(position)
    return float(np.exp(bonus[0, knot] + part * (bonus[0, knot + 1] - bonus[0, knot])))


@kernel
def add_bonus(
    shares: Doubles,
    inputs: Floats,
    labels: Ints,
    last_inputs: Floats,
    last_label: int,
    neighbour_distance: float,
    bonus: Doubles,
) -> None:
    last = 0
    for row in range(len(shares)):
        if last_label >= 0:
            odds = _odds(bonus, _position(inputs, row, last_inputs, last, neighbour_distance))
            total = 1 + shares[row, last_label] * (odds - 1)
            shares[row, last_label] *= odds
            for label in range(shares.shape[1]):
                shares[row, label] = min(shares[row, label] / total, 1.0)
        if row < len(labels) and labels[row] >= 0:
            last_inputs, last, last_label = inputs, row, labels[row]


@kernel
def choose_pairs(n_new: int, n_old: int, with_neighbours: bool, seed: int) -> Ints:
    """(row, last labelled row): neighbours, rows far apart, and old rows after new ones."""
    pairs, n = np.empty((3 * n_new, 2), np.int64), 0
    for row in range(n_new):
        if with_neighbours:
            lag = 1 + mixed(seed + row) % (n_new - 1)
            pairs[n, 0], pairs[n, 1] = row, row - 1 if row else 1
            pairs[n + 1, 0], pairs[n + 1, 1], n = row, (row + lag) % n_new, n + 2
        if n_old:
            pairs[n, 0], pairs[n, 1], n = n_new + row % n_old, row, n + 1
    return pairs[:n]


@kernel
def fit_bonus(
    shares: Doubles,
    inputs: Floats,
    labels: Ints,
    pairs: Ints,
    neighbour_distance: float,
    bonus: Doubles,
) -> None:
    """One Adagrad step on the log loss of each (row, last labelled row) in `pairs`."""
    for pair in range(len(pairs)):
        row, last = pairs[pair, 0], pairs[pair, 1]
        position = _position(inputs, row, inputs, last, neighbour_distance)
        share = shares[row, labels[last]]
        boosted = share * _odds(bonus, position)
        error = boosted / (1 - share + boosted) - (labels[last] == labels[row])
        # Pairs are few, so each also moves the knots beside its own two.
        for knot in range(max(0, int(position) - 1), min(N_KNOTS, int(position) + 3)):
            weight = 1 - abs(knot - position) / 2
            gradient = error * weight
            bonus[1, knot] += gradient**2 - 0.001 * weight * (bonus[1, knot] - 0.5)
            moved = bonus[0, knot] - _BONUS_LEARNING_RATE * gradient / np.sqrt(bonus[1, knot])
            bonus[0, knot] = min(max(moved, -MAX_BONUS), MAX_BONUS)
