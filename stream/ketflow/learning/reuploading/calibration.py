# mypy: ignore-errors
# ruff: noqa
"""Turns the circuit's logits into probabilities: a temperature, and a prior for the last label.

In many streams neighbouring rows share a label, so the last label gets a bonus on its logit. That
helps only the row that really follows it, and the model is not told how late its labels are. So
the bonus is a piecewise linear function of the distance from the last labelled row, fitted on
pairs of neighbours and on pairs that are far apart in the stream.
"""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.compiled import simd
from ketflow.compiled.jit import inline, kernel
from ketflow.saved.container import require

# The bonus is stored at squared distances that double, from 2 ** -6 of that between neighbours.
_N_KNOTS = 12
_FIRST_KNOT = -6
_BONUS_LEARNING_RATE = 0.15
_TEMPERATURE_LEARNING_RATE = 0.002
# A class that the circuit has not been trained on yet trails the likeliest by this much.
_UNTRAINED_LOGIT = -4.0


@dataclass
class Calibration:
    inverse_temperature: float = 1.0
    neighbour_distance: float = 0.0
    """The median squared distance between neighbouring rows; 0 until it is known."""
    bonus: Doubles = field(default_factory=lambda: np.tile([[0.0], [0.5]], _N_KNOTS))
    """Two rows: the bonus at each knot, and Adagrad's sum of its squared gradients."""
    last_inputs: Floats = field(default_factory=lambda: np.zeros((1, 0), np.float32))
    last_label: int = -1
    offsets: Doubles = field(default_factory=lambda: np.zeros((2, 0)))
    curvature: float = 0.0

    def __post_init__(self) -> None:
        require(self.bonus.shape == (2, _N_KNOTS), "the label prior is out of shape")
        numbers = [self.inverse_temperature, self.neighbour_distance, self.bonus.sum()]
        require(np.isfinite(numbers).all(), "the label prior is not finite")

    @property
    def has_bonus(self) -> bool:
        return bool(self.bonus[0].max() > 1)

    def probabilities(
        self, logits: Floats, inputs: Floats, labels: Ints, n_classes: int
    ) -> Doubles:
        """A row with a label (not -1) is the last labelled row for those after it."""
        shares = _softmax(logits, n_classes, self.inverse_temperature, self.offsets)
        if self.neighbour_distance > 0:
            last = self.last_inputs, self.last_label
            _add_bonus(shares, inputs, labels, *last, self.neighbour_distance, self.bonus)
        return shares

    def update(
        self,
        logits: Floats,
        inputs: Floats,
        labels: Ints,
        weights: Doubles,
        n_classes: int,
        plausible,
        rng: np.random.Generator,
    ) -> Doubles:
        """Fit to a block that the circuit has not trained on. Return its log losses, bonus aside.

        The block is the first `n_new` rows. Any others are replayed rows, which stand for a user
        who asks about rows from elsewhere in the stream.
        """
        shares, n_new = (
            _softmax(logits, n_classes, self.inverse_temperature, self.offsets),
            len(weights),
        )
        if n_new > 1:
            steps = inputs[1:n_new] - inputs[: n_new - 1]
            distances = np.einsum("ij,ij->i", steps, steps)
            median = float(np.partition(distances, (n_new - 1) // 2)[(n_new - 1) // 2]) + 1e-3
            weight = 0.2 if self.neighbour_distance else 1
            self.neighbour_distance += (median - self.neighbour_distance) * weight
        # A block of one class would teach that any guess of it is right, however sure or stale.
        if is_mixed := (labels[:n_new] != labels[0]).any() or (plausible and n_new > 1):
            offsets = np.zeros((2, n_classes))
            offsets[:, : self.offsets.shape[1]] = self.offsets
            self.offsets = offsets
            P = np.array([float(100), float(500), float(10), float(1000)])
            self.inverse_temperature, self.curvature = _fit_scaling(
                logits, labels, weights, self.inverse_temperature, self.curvature, offsets, P
            )
        pairs = _pairs(rng.integers(1, max(2, n_new), n_new), len(labels) - n_new, is_mixed)
        _fit_bonus(shares, inputs, labels, weights, pairs, self.neighbour_distance, self.bonus)
        return -np.log(shares[np.arange(n_new), labels[:n_new]])


@inline
def _margin(logits: Floats, row: int, top: float, label: int) -> float:
    """How far a class's logit is from the largest. The floor keeps every log loss finite."""
    return max(logits[row, label] - top, -30.0) if label < logits.shape[1] else _UNTRAINED_LOGIT


@inline
def _largest(logits: Floats, row: int) -> float:
    top: float = logits[row, 0]
    for label in range(1, logits.shape[1]):
        top = max(top, logits[row, label])
    return top


@kernel
def _softmax(
    logits: Floats, n_classes: int, inverse_temperature: float, offsets: Doubles
) -> Doubles:
    out = np.empty((len(logits), n_classes))
    for row in range(len(logits)):
        top, total = _largest(logits, row), 0.0
        for label in range(n_classes):
            offset = offsets[0, label] if label < offsets.shape[1] else 0.0
            out[row, label] = np.exp(
                inverse_temperature * _margin(logits, row, top, label) + offset
            )
            total += out[row, label]
        for label in range(n_classes):
            out[row, label] /= total
    return out


@kernel
def _fit_scaling(logits, labels, weights, inverse, curvature, offsets, P):
    n_classes = offsets.shape[1]
    shares, margins = np.empty(n_classes), np.empty(n_classes)
    for row in range(len(weights)):
        top, total, mean, square = _largest(logits, row), 0.0, 0.0, 0.0
        for label in range(n_classes):
            margins[label] = _margin(logits, row, top, label)
            shares[label] = np.exp(inverse * margins[label] + offsets[0, label])
            total += shares[label]
        weight = weights[row]
        for label in range(n_classes):
            share = shares[label] / total
            mean += share * margins[label]
            square += share * margins[label] ** 2
            offsets[1, label] = min(offsets[1, label] + weight * share * (1 - share), P[3])
            offsets[0, label] -= (
                weight * (share - (label == labels[row])) / (2 * (P[2] + offsets[1, label]))
            )
        curvature = min(curvature + weight * (square - mean * mean), P[1])
        step = weight * min(mean - margins[labels[row]], 8.0) / (P[0] + curvature)
        inverse = min(max(inverse - step, 0.2), 4.0)
    return inverse, curvature


@inline
def _position(
    inputs: Floats, row: int, others: Floats, other: int, neighbour_distance: float
) -> float:
    """Where the distance between two rows falls among the knots."""
    # A plain loop is 2 to 4 times slower, since the compiler may not reorder the sum.
    width, squares = inputs.shape[1], simd.splat(0)
    for at in range(0, width, simd.LANES):
        gap = simd.load_first(inputs, row * width + at, width - at)
        gap -= simd.load_first(others, other * width + at, width - at)
        squares = simd.fma(gap, gap, squares)
    position = np.log2(simd.total(squares) / neighbour_distance + 1e-9) - _FIRST_KNOT
    return min(position, _N_KNOTS - 1.001) if position > 0 else 0.0


@inline
def _odds(bonus: Doubles, position: float) -> float:
    knot, part = int(position), position - int(position)
    return float(np.exp(bonus[0, knot] + part * (bonus[0, knot + 1] - bonus[0, knot])))


@kernel
def _add_bonus(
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
def _pairs(lags: Ints, n_old: int, is_mixed: bool) -> Ints:
    """(row, last labelled row): neighbours, rows a lag apart, and old rows after new ones."""
    n_new = len(lags)
    pairs: list[int] = []
    for row in range(n_new):
        if is_mixed:
            pairs.extend((row, row - 1 if row else 1))
            pairs.extend((row, (row + lags[row]) % n_new))
        if n_old:
            pairs.extend((n_new + row % n_old, row))
    return np.array(pairs).reshape(len(pairs) // 2, 2)


@kernel
def _fit_bonus(
    shares: Doubles,
    inputs: Floats,
    labels: Ints,
    weights: Doubles,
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
        error *= weights[row] if row < len(weights) else 1
        # Pairs are few, so each also moves the knots beside its own two.
        for knot in range(max(0, int(position) - 1), min(_N_KNOTS, int(position) + 3)):
            weight = 1 - abs(knot - position) / 2
            gradient = error * weight
            bonus[1, knot] += gradient**2 - 0.001 * weight * (bonus[1, knot] - 0.5)
            moved = bonus[0, knot] - _BONUS_LEARNING_RATE * gradient / np.sqrt(bonus[1, knot])
            bonus[0, knot] = min(max(moved, -20.0), 20.0)
