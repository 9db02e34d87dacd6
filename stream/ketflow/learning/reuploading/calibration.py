"""Turns the circuit's logits into probabilities: a temperature, and a prior for the last label.

In many streams neighbouring rows share a label, so the last label deserves a bonus. That is only
true of the row that really follows it, and the model is not told how late its labels are. So the
bonus depends on how far the row lies from the last labelled one, and is fitted on true neighbours
and on stale pairs alike. Where it has not been helping, it stays near zero.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.compiled import simd
from ketflow.compiled.jit import inline, kernel
from ketflow.saved.container import require

# The bonus is kept at squared distances that double, from 2 ** -_NEAREST of the usual step.
_KNOTS = 12
_NEAREST = 6
_BONUS_RATE = 0.15
_NOTICEABLE = 1.0
_SHARPNESS_RATE = 0.002
# A class that the circuit has not been trained on yet trails the likeliest by this much.
_UNTRAINED_LOGIT = -4.0


@dataclass
class Calibration:
    sharpness: float = 1.0
    """The inverse of the temperature."""
    usual_step: float = 0.0
    """The typical squared distance between neighbouring rows; 0 until it is known."""
    bonus: Doubles = field(
        default_factory=lambda: np.stack([np.zeros(_KNOTS), np.ones(_KNOTS) / 2])
    )
    """The bonus at each knot, above the squared slopes that it has seen."""

    def __post_init__(self) -> None:
        require(self.bonus.shape == (2, _KNOTS), "the label prior is out of shape")
        finite = np.isfinite([self.sharpness, self.usual_step, self.bonus.sum()]).all()
        require(finite, "the label prior is not finite")

    def probabilities(
        self,
        logits: Floats,
        inputs: Floats,
        labels: Ints,
        n_classes: int,
        last_inputs: Floats,
        last_label: int,
    ) -> Doubles:
        """A row with a label (not -1) is the last labelled row for those after it."""
        return _probabilities(
            logits,
            inputs,
            labels,
            n_classes,
            last_inputs,
            last_label,
            self.sharpness,
            self.usual_step,
            self.bonus,
        )

    @property
    def has_bonus(self) -> bool:
        return bool(self.bonus[0].max() > _NOTICEABLE)

    def update(
        self,
        logits: Floats,
        inputs: Floats,
        labels: Ints,
        n_new: int,
        n_classes: int,
        rng: np.random.Generator,
    ) -> Doubles:
        """Fit to a block that is new to the circuit. Return its log losses, bonus aside.

        The block is the first `n_new` rows. Any others are old rows, which stand for a user who
        asks about other data altogether.
        """
        if n_new > 1:
            gaps = inputs[1:n_new] - inputs[: n_new - 1]
            steps = np.einsum("ij,ij->i", gaps, gaps)
            step = float(np.partition(steps, len(steps) // 2)[len(steps) // 2]) + 1e-3
            self.usual_step += (step - self.usual_step) * (0.2 if self.usual_step else 1)
        stale = rng.integers(1, max(2, n_new), n_new)
        losses, self.sharpness = _fit(
            logits, inputs, labels, n_classes, stale, self.sharpness, self.usual_step, self.bonus
        )
        return losses


@inline
def _softmax(logits: Any, row: int, sharpness: float, n_classes: int, out: Any) -> float:
    """Fill `out` with the row's probabilities, and return the logit that they are measured from."""
    top = logits[row, 0]
    for label in range(1, logits.shape[1]):
        top = max(top, logits[row, label])
    total = 0.0
    for label in range(n_classes):
        out[label] = np.exp(sharpness * _gap(logits, row, label, top))
        total += out[label]
    for label in range(n_classes):
        out[label] /= total
    return float(top)


@inline
def _gap(logits: Any, row: int, label: int, top: float) -> float:
    return max(logits[row, label] - top, -30.0) if label < logits.shape[1] else _UNTRAINED_LOGIT


@inline
def _place(inputs: Any, row: int, others: Any, other: int, usual_step: float) -> float:
    """Where the distance between two rows falls among the knots."""
    width, squares = inputs.shape[1], simd.splat(0)
    for at in range(0, width, simd.LANES):
        gap = simd.load_first(inputs, row * width + at, width - at)
        gap -= simd.load_first(others, other * width + at, width - at)
        squares = simd.fma(gap, gap, squares)
    place = np.log2(simd.total(squares) / usual_step + 1e-9) + _NEAREST
    return min(place, _KNOTS - 1.001) if place > 0 else 0.0


@inline
def _odds(bonus: Any, place: float) -> float:
    knot = int(place)
    return float(np.exp(bonus[0, knot] + (place - knot) * (bonus[0, knot + 1] - bonus[0, knot])))


@kernel
def _probabilities(
    logits: Floats,
    inputs: Floats,
    labels: Ints,
    n_classes: int,
    last_inputs: Floats,
    last_label: int,
    sharpness: float,
    usual_step: float,
    bonus: Doubles,
) -> Doubles:
    out = np.zeros((len(logits), n_classes))
    before, last_row = last_inputs, 0
    for row in range(len(logits)):
        shares = out[row]
        _softmax(logits, row, sharpness, n_classes, shares)
        if usual_step > 0 and last_label >= 0:
            odds = _odds(bonus, _place(inputs, row, before, last_row, usual_step))
            total = 1 + shares[last_label] * (odds - 1)
            shares[last_label] *= odds
            for label in range(n_classes):
                shares[label] = min(shares[label] / total, 1.0)
        if row < len(labels) and labels[row] >= 0:
            before, last_row, last_label = inputs, row, labels[row]
    return out


@kernel
def _fit(
    logits: Floats,
    inputs: Floats,
    labels: Ints,
    n_classes: int,
    stale_lags: Ints,
    sharpness: float,
    usual_step: float,
    bonus: Doubles,
) -> tuple[Doubles, float]:
    n_rows, n_old = len(stale_lags), len(labels) - len(stale_lags)
    losses, shares, served = np.empty(n_rows), np.empty(n_classes), sharpness
    # A block of one class would teach that any guess of it is right, however bold or stale.
    is_mixed = labels[:n_rows].min() != labels[:n_rows].max()
    for row in range(n_rows):
        top = _softmax(logits, row, served, n_classes, shares)
        losses[row] = -np.log(shares[labels[row]])
        if is_mixed:
            _softmax(logits, row, sharpness, n_classes, shares)
            slope = -_gap(logits, row, labels[row], top)
            for label in range(n_classes):
                slope += shares[label] * _gap(logits, row, label, top)
            sharpness = min(max(sharpness - _SHARPNESS_RATE * min(slope, 3.0), 0.2), 4.0)
            for other in (row - 1, (row + stale_lags[row]) % n_rows):
                if other >= 0:
                    _learn_pair(bonus, shares, inputs, labels, row, other, usual_step)
        if n_old:
            old = n_rows + row % n_old
            _softmax(logits, old, sharpness, n_classes, shares)
            _learn_pair(bonus, shares, inputs, labels, old, row, usual_step)
    return losses, sharpness


@inline
def _learn_pair(
    bonus: Any, shares: Any, inputs: Any, labels: Any, row: int, last: int, usual_step: float
) -> None:
    """One step on the loss of `row`, had `last` been the last labelled row."""
    place, share = _place(inputs, row, inputs, last, usual_step), shares[labels[last]]
    boosted = share * _odds(bonus, place)
    error = boosted / (1 - share + boosted) - (labels[last] == labels[row])
    # Knots learn from their neighbours' pairs too, since pairs are few.
    for knot in range(max(0, int(place) - 1), min(_KNOTS, int(place) + 3)):
        nearness = 1 - abs(knot - place) / 2
        pull = error * nearness
        bonus[1, knot] += pull * pull - 0.001 * nearness * (bonus[1, knot] - 0.5)
        moved = bonus[0, knot] - _BONUS_RATE * pull / np.sqrt(bonus[1, knot])
        bonus[0, knot] = min(max(moved, -20.0), 20.0)
