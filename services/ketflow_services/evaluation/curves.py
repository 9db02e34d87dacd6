"""The report's curves of scores: along the stream, and for each class."""

import math
from collections import Counter
from itertools import accumulate
from typing import Any

import numpy as np

from ketflow.data.values import Label
from ketflow_services.evaluation.by_class import CLASS_COLUMNS
from ketflow_services.evaluation.comparison import common_classes
from ketflow_services.evaluation.evaluation import Evaluation
from ketflow_services.scoring.class_counts import ClassCounts
from ketflow_services.scoring.class_scores import ClassScores
from ketflow_services.scoring.scores import Tally

_WINDOWS_PER_STREAM = 25
_SHORTEST_WINDOW, _LONGEST_WINDOW = 100, 2000
_RARE_ROWS_PER_WINDOW = 50
_CURVE_POINTS = 60


def rolling_scores(evaluation: Evaluation, focus: Label | None) -> dict[str, dict[str, Any]]:
    """By score: its window in scored rows, where each window ends, and each model's values.

    Every window but accuracy's is long enough to hold the rarest class, up to a quarter of all.
    """
    n_rows = evaluation.n_scored
    rarest = common_classes(evaluation)[-1] if focus is None else focus
    short = min(max(n_rows // _WINDOWS_PER_STREAM, _SHORTEST_WINDOW), _LONGEST_WINDOW)
    long = max(
        short, min(_RARE_ROWS_PER_WINDOW * n_rows // evaluation.supports[rarest], n_rows // 4)
    )
    series = {} if focus is None else _rolling_class(evaluation, focus, long)
    return series | _rolling_tallies(evaluation, focus, short, long)


def class_curves(scores: ClassScores) -> dict[str, Any]:
    """The precision-recall curve, the point that the predictions reach, and calibration."""
    curve = np.array(scores.precision_recall_curve())
    picked = np.unique(np.linspace(0, curve.shape[1] - 1, _CURVE_POINTS).round().astype(int))
    thresholds, precisions, recalls = (list(map(_short, each)) for each in curve[:, picked])
    precision, recall = scores.precision, scores.recall
    return {
        "thresholds": thresholds,
        "precisions": precisions,
        "recalls": recalls,
        "decision": [_short(recall.value), _short(precision.value)]
        if precision and recall
        else None,
        "calibration": [
            list(map(_short, (point.mean_probability, *vars(point.rate).values())))
            for point in scores.calibration_curve()
        ],
    }


def _rolling_tallies(
    evaluation: Evaluation, focus: Label | None, short: int, long: int
) -> dict[str, dict[str, Any]]:
    stretches, width = evaluation.stretches.parts, evaluation.stretches.width
    truths = list(accumulate((each.truths for each in stretches), initial=Counter[Label | None]()))
    sums = {
        name: list(accumulate(board.tallies.parts, initial=Tally()))
        for name, board in evaluation.boards.items()
    }
    series = {}
    for score, n_rows in (("accuracy", short), ("macro_f1", long), ("log_loss", long)):
        n_parts, windows = _windows(len(stretches), width, n_rows)
        # Where the class that matters is absent, macro-F1 would be that of the easy ones.
        seen = (truths[end] - truths[start] for start, end in windows)
        is_fair = [
            score != "macro_f1" or (len(each) > 1 and (focus is None or focus in each))
            for each in seen
        ]
        models = {
            name: {
                "values": [
                    _short(getattr(upto[end] - upto[start], score)) if fair else None
                    for (start, end), fair in zip(windows, is_fair, strict=True)
                ]
            }
            for name, upto in sums.items()
            if score != "log_loss" or evaluation.contenders[name].has_probabilities
        }
        rows = [stretches[end - 1].last_row for _, end in windows]
        series[score] = {"window": n_parts * width, "rows": rows, "models": models}
    return series


def _rolling_class(evaluation: Evaluation, key: Label, n_rows: int) -> dict[str, dict[str, Any]]:
    stretches, timeline = evaluation.stretches, next(iter(evaluation.boards.values())).histograms
    n_parts, windows = _windows(len(timeline.parts), timeline.width, n_rows)
    ends = (
        min(end * timeline.width // stretches.width, len(stretches.parts)) for _, end in windows
    )
    common = {
        "window": n_parts * timeline.width,
        "rows": [stretches.parts[end - 1].last_row for end in ends],
    }
    series: dict[str, dict[str, Any]] = {
        score: common | {"models": {}} for score in reversed(CLASS_COLUMNS)
    }
    for name, board in evaluation.boards.items():
        scores = [ClassCounts.total(board.histograms.parts[slice(*each)])[key] for each in windows]
        for score in CLASS_COLUMNS:
            estimates = [getattr(each, score) for each in scores]
            series[score]["models"][name] = {
                f"{part}s": [each and _short(getattr(each, part)) for each in estimates]
                for part in ("value", "low", "high")
            }
    return series


def _windows(n_parts: int, width: int, n_rows: int) -> tuple[int, list[tuple[int, int]]]:
    """A window's length in parts, and the bounds of each. The first few would be only noise."""
    length = min(math.ceil(n_rows / width), n_parts)
    ends = range(math.ceil(length / 4), n_parts + 1)
    return length, [(max(0, end - length), end) for end in ends]


def _short(value: float) -> float:
    """Four digits of a small share, or of what a large one leaves."""
    return round(float(value), 4 - int(math.log10(max(min(value, abs(1 - value), 1), 1e-9))))
