"""ketflow's rule for flagging a class, applied to another model's probabilities."""

from collections.abc import Sequence
from itertools import groupby
from typing import Self

import numpy as np

from ketflow.arrays import Doubles
from ketflow.data.values import Label
from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow.learning.decision import RecentProbabilities, decide
from ketflow.learning.parameters import PLAIN_PARAMETERS, Parameters
from ketflow_services.scoring.classes import score_key


class DecisionRule:
    """One for each model: a share is of that model's own recent probabilities."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._recent = RecentProbabilities.empty(parameters.flag_share)

    @classmethod
    def of(cls, model: HybridQuantumClassifier) -> Self | None:
        """None if the model predicts its likeliest class."""
        values = {name: getattr(model, name) for name in PLAIN_PARAMETERS}
        return None if model.positive is None else cls(Parameters(**values))

    def apply(
        self, classes: Sequence[Label | None], probabilities: Doubles, n_known: Sequence[int]
    ) -> list[int]:
        """Each row's class, or -1 for none. Row `i` knew only the first `n_known[i]` classes."""
        key, choices = score_key(self._parameters.positive), list[int]()
        for n_classes, run in groupby(n_known):
            shares = probabilities[len(choices) :, :n_classes][: len(list(run))]
            positive = classes.index(key) if key in classes[:n_classes] else -1
            counted = np.ones(len(shares), bool)
            choices += decide(shares, positive, self._parameters, self._recent, counted).tolist()
        return choices
