"""Live scores over the latest labels, against the predictions that were really emitted."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ketflow.data.values import Label
from ketflow.saved.container import require
from ketflow_services.scoring.classes import class_name
from ketflow_services.scoring.scores import Scored, Tally

WINDOW = 1000


@dataclass(frozen=True)
class Scores:
    """Over the last `n` labels whose event had a prediction. None until there is one."""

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

    def __post_init__(self) -> None:
        require(len(set(map(len, vars(self.window).values()))) == 1, "the scores are out of shape")

    def add(self, scored: Scored, predicted: list[Label | None]) -> None:
        # Replaced whole, never edited, so that another thread may call `summary` meanwhile.
        if scored.truths:
            self.window = Scored(*map(_latest, vars(self.window).values(), vars(scored).values()))
        if predicted:
            self.predicted = _latest(self.predicted, predicted)

    def summary(self) -> Scores:
        mix = Counter(label for label in self.predicted if label is not None)
        shares = {class_name(label): count / mix.total() for label, count in mix.most_common()}
        window = self.window
        if not (rows := window.having(window.predicted)).truths:
            return Scores(predicted_mix=shares)
        model, baseline = Tally.of(rows), Tally.of(Scored(rows.truths, rows.baselines))
        return Scores(
            model.n,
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
