"""Turns the circuit's logits into probabilities, fitted on rows that it has not trained on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.compiled.jit import inline, kernel
from ketflow.learning.reuploading.last_label import (
    MAX_BONUS,
    N_KNOTS,
    add_bonus,
    choose_pairs,
    fit_bonus,
    neighbour_distances,
)
from ketflow.saved.container import require

# A class that the circuit has not been trained on yet trails the likeliest by this much.
_UNTRAINED_LOGIT = -4.0
_LOWEST_MARGIN = -30.0
_TEMPERATURE_LEARNING_RATE = 0.002
# A larger cap would let a few wild mistakes set the temperature, and a smaller one would discount
# the ordinary surprise of a rare class.
_WILD_MISTAKE = 8.0
# Weights make probabilities differ from how often labels come, which the bonus would undo.
_UNEVEN = 0.25


@dataclass
class Calibration:
    """A temperature and a bonus for the last label."""

    inverse_temperature: float = 1.0
    neighbour_distance: float = 0.0
    """The median squared distance between neighbouring rows; 0 until it is known."""
    bonus: Doubles = field(default_factory=lambda: np.tile([[0.0], [0.5]], N_KNOTS))
    """Two rows: the bonus at each knot, and Adagrad's sum of its squared gradients."""
    last_inputs: Floats = field(default_factory=lambda: np.zeros((1, 0), np.float32))
    last_label: int = -1

    def __post_init__(self) -> None:
        require(self.bonus.shape == (2, N_KNOTS), "the label prior is out of shape")
        require(np.isfinite(self.neighbour_distance + self.bonus.sum()), "a bad label prior")
        in_range = (abs(self.bonus[0]) <= MAX_BONUS) & (self.bonus[1] > 0)
        require(in_range.all(), "the label prior is out of range")
        require(0 < self.inverse_temperature <= 4, "the temperature is out of range")

    @property
    def has_bonus(self) -> bool:
        return bool(max(self.bonus[0].tolist()) > 1)

    @property
    def arrays(self) -> tuple[float, Floats, int, float, Doubles]:
        """For `calibrated`."""
        prior = self.last_inputs, self.last_label, self.neighbour_distance, self.bonus
        return self.inverse_temperature, *prior

    def probabilities(
        self, logits: Floats, inputs: Floats, labels: Ints, n_classes: int
    ) -> Doubles:
        """A row with a label (not -1) is the last labelled row for those after it."""
        return calibrated(logits, inputs, labels, n_classes, self.arrays)

    def priors(self, inputs: Floats, n_classes: int) -> Doubles:
        """The bonus on each class's logit, which is 0 but for the last label."""
        even = np.zeros((len(inputs), n_classes), np.float32)
        logs = np.log(self.probabilities(even, inputs, np.empty(0, np.int64), n_classes))
        return np.asarray(logs - logs[:, [(self.last_label + 1) % n_classes]])

    def describe_softmax(self) -> dict[str, float]:
        return {
            "temperature": 1 / self.inverse_temperature,
            "lowest_margin": _LOWEST_MARGIN,
            "untrained_margin": _UNTRAINED_LOGIT,
        }

    def without_prior(self, logits: Floats, n_classes: int) -> Doubles:
        return _softmax(logits, n_classes, self.inverse_temperature)

    def losses(self, logits: Floats, labels: Ints, n_classes: int) -> Doubles:
        """Each row's log loss, bonus aside."""
        return _losses(self.without_prior(logits, n_classes), labels)

    def update(
        self,
        logits: Floats,
        inputs: Floats,
        labels: Ints,
        weights: Doubles,
        n_classes: int,
        is_sorted: bool,
        seed: int,
    ) -> Doubles:
        """Fit to a block, and return the `losses` that it had before.

        Its rows have `weights`, as shares of the usual weight. Any rows after those are replayed
        rows, which stand for a user who asks about rows from elsewhere in the stream. Sorted
        labels would teach that any guess of the latest is right, however sure or stale, so they
        are only paired with those.
        """
        n_new, shares = len(weights), self.without_prior(logits, n_classes)
        if n_new > 1:
            distances, middle = neighbour_distances(inputs, n_new), (n_new - 1) // 2
            distances.partition(middle)
            weight = 0.2 if self.neighbour_distance else 1
            gap = distances.item(middle) + 1e-3 - self.neighbour_distance
            self.neighbour_distance += gap * weight
        if not is_sorted:
            start = self.inverse_temperature
            self.inverse_temperature = _fit_temperature(logits, labels, weights, n_classes, start)
        if _are_uneven(weights):
            self.bonus[0] /= 2
        else:
            pairs = choose_pairs(n_new, len(labels) - n_new, n_new > 1 and not is_sorted, seed)
            fit_bonus(shares, inputs, labels, pairs, self.neighbour_distance, self.bonus)
        return _losses(shares, labels[:n_new])


@kernel
def calibrated(logits: Floats, inputs: Floats, labels: Ints, n_classes: int, fit: Any) -> Doubles:
    inverse_temperature, last_inputs, last_label, distance, bonus = fit
    shares = _softmax(logits, n_classes, inverse_temperature)
    if distance > 0:
        add_bonus(shares, inputs, labels, last_inputs, last_label, distance, bonus)
    return shares


@kernel
def _losses(shares: Doubles, labels: Ints) -> Doubles:
    losses = np.empty(len(labels))
    for row, label in enumerate(labels):
        losses[row] = -np.log(shares[row, label])
    return losses


@kernel
def _are_uneven(weights: Doubles) -> bool:
    found = False
    for weight in weights:
        found |= abs(weight - 1) > _UNEVEN
    return found


@inline
def _margin(logits: Floats, row: int, top: float, label: int) -> float:
    """How far a class's logit is from the largest. The floor keeps every log loss finite."""
    if label >= logits.shape[1]:
        return _UNTRAINED_LOGIT
    margin: float = logits[row, label] - top
    return max(margin, _LOWEST_MARGIN)


@inline
def _largest(logits: Floats, row: int) -> float:
    top: float = logits[row, 0]
    for label in range(1, logits.shape[1]):
        top = max(top, logits[row, label])
    return top


@kernel
def _softmax(logits: Floats, n_classes: int, inverse_temperature: float) -> Doubles:
    out = np.empty((len(logits), n_classes))
    for row in range(len(logits)):
        top, total = _largest(logits, row), 0.0
        for label in range(n_classes):
            out[row, label] = np.exp(inverse_temperature * _margin(logits, row, top, label))
            total += out[row, label]
        for label in range(n_classes):
            out[row, label] /= total
    return out


@kernel
def _fit_temperature(
    logits: Floats, labels: Ints, weights: Doubles, n_classes: int, inverse: float
) -> float:
    """One step of gradient descent on each row's log loss, in the inverse temperature."""
    for row, weight in enumerate(weights):
        top, total, weighted = _largest(logits, row), 0.0, 0.0
        for label in range(n_classes):
            margin = _margin(logits, row, top, label)
            share = np.exp(inverse * margin)
            total, weighted = total + share, weighted + share * margin
        gradient = min(weighted / total - _margin(logits, row, top, labels[row]), _WILD_MISTAKE)
        inverse = min(max(inverse - _TEMPERATURE_LEARNING_RATE * weight * gradient, 0.2), 4.0)
    return inverse
