"""Live scores over the latest labels, against the predictions that were really emitted."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ketflow.data.values import Label
from ketflow.saved.container import require
from ketflow_services.scoring.classes import class_name
from ketflow_services.scoring.scores import Scored, Tally

WINDOW = 1000

_TELLING_LABELS = 100
_REPLACING = threading.Lock()


@dataclass(frozen=True)
class Scores:
    """Over the last `n` labels whose event had a prediction. None until two classes have come."""

    n: int = 0
    accuracy: float | None = None
    macro_f1: float | None = None
    log_loss: float | None = None
    baseline_accuracy: float | None = None
    baseline_macro_f1: float | None = None
    predicted_mix: dict[str, float] = field(default_factory=dict)
    """Each class's share of the latest predictions, labelled or not."""


@dataclass
class LiveScores:
    window: Scored = field(default_factory=Scored)
    predicted: list[Label | None] = field(default_factory=list)
    weights: list[int] = field(default_factory=list)
    """How many events each label stands for, where only a sample could wait."""
    first_classes: list[Label | None] = field(default_factory=list)
    """The first two among the labels. With one alone, any model is always right."""

    def __post_init__(self) -> None:
        columns = [*vars(self.window).values(), self.weights]
        require(len(set(map(len, columns))) == 1, "the scores are out of shape")

    def add(self, scored: Scored, weights: list[int], predicted: list[Label | None]) -> None:
        """With no weights, each is 1."""
        if scored.truths:
            window = Scored(*map(_latest, vars(self.window).values(), vars(scored).values()))
            weights = _latest(self.weights, weights or [1] * len(scored.truths))
            with _REPLACING:
                self.window, self.weights = window, weights
            if len(self.first_classes) < 2:
                self.first_classes = list(dict.fromkeys(self.first_classes + scored.truths))[:2]
        if predicted:
            self.predicted = _latest(self.predicted, predicted)

    @property
    def has_one_class(self) -> bool:
        """Whether many labels have come, and all were the same."""
        return len(self.first_classes) == 1 and len(self.weights) >= _TELLING_LABELS

    def summary(self) -> Scores:
        """Another thread may call this: the lists are replaced whole, never edited."""
        mix = Counter(label for label in self.predicted if label is not None)
        shares = {class_name(label): count / mix.total() for label, count in mix.most_common()}
        with _REPLACING:
            window, weights = self.window, self.weights
        model, baseline, n = Tally(), Tally(), 0
        for weight in sorted(set(weights)):
            marks = zip(window.predicted, weights, strict=True)
            rows = window.having([each if own == weight else None for each, own in marks])
            model += Tally.of(rows).repeated(weight)
            baseline += Tally.of(Scored(rows.truths, rows.baselines)).repeated(weight)
            n += len(rows.truths)
        if not n or len(self.first_classes) < 2:
            return Scores(predicted_mix=shares)
        return Scores(
            n,
            model.accuracy,
            model.macro_f1,
            model.log_loss,
            baseline.accuracy,
            baseline.macro_f1,
            shares,
        )


def _latest(old: list[Any], new: list[Any]) -> list[Any]:
    latest = old[max(0, len(old) + len(new) - WINDOW) :]
    latest += new[-WINDOW:]
    return latest
