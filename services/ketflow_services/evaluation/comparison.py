"""Who won, and by how much: ketflow against the strongest baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from ketflow.data.values import Label
from ketflow_services.evaluation.evaluation import Evaluation
from ketflow_services.evaluation.scoreboard import Scoreboard
from ketflow_services.scoring.class_counts import ClassCounts
from ketflow_services.scoring.intervals import Estimate
from ketflow_services.scoring.scores import Tally

MIN_CLASS_ROWS = 10
"""A class with fewer scored rows may be a slip in the labels, and does not choose the measure."""

_IMBALANCE = 3
_GROUPS, _STUDENT_T = 20, 2.093  # the 97.5% point with 19 degrees of freedom


class Measure(NamedTuple):
    name: Literal["accuracy", "macro_f1", "average_precision"]
    key: Label | None = None
    """The class, for average precision."""


@dataclass(frozen=True)
class Comparison:
    measure: str
    label: Label | None
    """The class, for average precision."""
    scores: dict[str, float]
    rival: str | None
    """The baseline with the highest score."""
    lead: Estimate | None
    """ketflow's score less the rival's. None without a rival, or with too few rows to tell."""
    winner: str | None
    """None unless the lead's interval leaves out 0."""


def common_classes(evaluation: Evaluation) -> list[Label]:
    """Commonest first. The two commonest always count."""
    ranked = evaluation.supports.most_common()
    return [key for at, (key, n) in enumerate(ranked) if at < 2 or n >= MIN_CLASS_ROWS]


def choose_measure(evaluation: Evaluation) -> Measure:
    """Accuracy rewards ignoring a rare class, so it is only for classes of like size."""
    supports, classes = evaluation.supports, common_classes(evaluation)
    if evaluation.positive in supports:
        return Measure("average_precision", evaluation.positive)
    if supports[classes[0]] < _IMBALANCE * supports[classes[-1]]:
        return Measure("accuracy")
    if len(classes) == 2 and classes[-1] in evaluation.followed:
        return Measure("average_precision", classes[-1])
    return Measure("macro_f1")


def compare(evaluation: Evaluation, ours: str = "ketflow") -> Comparison:
    """The interval is a jackknife over stretches of the stream, with both models on the same rows.

    Rows within a stretch may depend on each other, as they do in most streams.
    """
    measure, boards = choose_measure(evaluation), evaluation.boards
    label = None if measure.key is None else evaluation.classes[measure.key]
    scores = {name: next(_scores(board, measure, [slice(0)])) for name, board in boards.items()}
    rival = max((name for name in scores if name != ours), key=scores.__getitem__, default=None)
    is_short = len(boards[ours].histograms.parts) < _GROUPS or (
        measure.key is not None and evaluation.supports[measure.key] < MIN_CLASS_ROWS
    )
    if rival is None or is_short:
        return Comparison(measure.name, label, scores, rival, None, None)
    own, other = (list(_scores(boards[name], measure)) for name in (ours, rival))
    value = scores[ours] - scores[rival]
    margin = _STUDENT_T * float(np.sqrt((_GROUPS - 1) * np.subtract(own, other).var()))
    winner = None if abs(value) <= margin else ours if value > 0 else rival
    lead = Estimate(value, max(-1.0, value - margin), min(1.0, value + margin))
    return Comparison(measure.name, label, scores, rival, lead, winner)


def _scores(
    board: Scoreboard, measure: Measure, gaps: Sequence[slice] | None = None
) -> Iterator[float]:
    """The score without each gap's parts. By default the gaps are the jackknife's groups."""
    if measure.key is None:
        total, tallies = board.total(), board.tallies.parts
        for gap in gaps or _groups(len(tallies)):
            yield getattr(total - sum(tallies[gap], Tally()), measure.name)
        return
    for gap in gaps or _groups(len(board.histograms.parts)):
        kept = list(board.histograms.parts)
        del kept[gap]
        estimate = ClassCounts.total(kept)[measure.key].average_precision
        yield estimate.value if estimate else 0.0


def _groups(n_parts: int) -> list[slice]:
    edges = (n_parts * at // _GROUPS for at in range(_GROUPS + 1))
    return [slice(*pair) for pair in pairwise(edges)]
