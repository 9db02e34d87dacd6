# mypy: ignore-errors
# ruff: noqa
"""Each class's share of the stream, which the order of labels in a batch does not move."""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.learning.learner import Block


@dataclass
class Priors:
    totals: Doubles = field(default_factory=lambda: np.zeros((2, 0)))

    def updated(self, block: Block) -> "Priors":
        labels, n_classes = block.labels, block.n_classes
        n_changes = np.count_nonzero(labels[1:] != labels[:-1])
        elapsed = min(len(labels) / float(1000), n_changes / (float(50) * n_classes))
        totals = np.zeros((2, n_classes))
        totals[:, : self.totals.shape[1]] = self.totals * np.exp(
            [[-elapsed], [-elapsed / float(10)]]
        )
        return Priors(totals + np.bincount(labels, block.weights, n_classes))

    @property
    def shares(self) -> Doubles:
        slow = float(0.1)
        return np.array([1 - slow, slow]) / self.totals.sum(axis=1) @ self.totals + 1e-12

    def renamed(self, names: Ints) -> "Priors":
        return Priors(self.totals.take(names.argsort(), axis=1))
