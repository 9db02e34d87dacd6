"""Healthy levels: the best accuracy, and a rare class's best average precision, so far.

A level does not follow a slide down, or the slide would become the measure of itself. Only labels
of the very events on which it was measured can correct it.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from ketflow_services.saved.live_scores import SavedLevel
from ketflow_services.scoring.class_history import ClassWindow
from ketflow_services.scoring.intervals import Estimate, wilson
from ketflow_services.scoring.latest_labels import KEPT, LabelRows

STRETCH = 1000
"""The fewest labels on which accuracy can be called good."""
# Verdicts are asked for all the time, so "surely" is three standard errors, and not `wilson`'s two.
# Over few labels it is four, since there are many more such stretches.
THREE_ERRORS, FOUR_ERRORS = (1.96 / 3) ** 2, (1.96 / 4) ** 2
MARGIN = 0.01
"""The best of many noisy measurements is too high. One less sure than this is marked down."""

_WINDOWS = (50, 100, 200, 500, STRETCH, 2000, 4000, KEPT)
_FEWEST_RARE = 30


def value_of(level: SavedLevel) -> float:
    return (level.measured * level.weight + level.late_hits) / (level.weight + level.late_weight)


def corrected(level: SavedLevel, late: LabelRows) -> SavedLevel:
    """With those of these labels that it lacked: the labels of errors may be the slow ones."""
    own = (late.positions >= level.first) & (late.positions <= level.last)
    return replace(
        level,
        late_hits=level.late_hits + int(late.weights[own & late.hits].sum()),
        late_weight=level.late_weight + int(late.weights[own].sum()),
    )


def estimates(rows: LabelRows, fewest: int = 0) -> Iterator[tuple[int, Estimate]]:
    """Accuracy over ever more of the latest labels, after their number."""
    for n_labels in sorted({min(size, len(rows.hits)) for size in _WINDOWS if size >= fewest}):
        accuracy, effective = rows.last(n_labels).accuracy()
        scale = THREE_ERRORS if n_labels >= STRETCH else FOUR_ERRORS
        yield n_labels, wilson(accuracy, effective * scale)


def is_one_class(rows: LabelRows) -> bool:
    """Whether the latest stretch is, so that any model could be right on it."""
    truths = rows.codes[-STRETCH:]
    return bool((truths == truths[-1:]).all())


def higher_accuracy(rows: LabelRows, best: SavedLevel | None) -> SavedLevel | None:
    """A level above the best, if the latest labels show one.

    Accuracy rises by itself with the share of the commonest class. So that rise is taken off,
    until the accuracy has been kept up through every stretch of `KEPT` labels.
    """
    if is_one_class(rows):
        return None
    floor, found = value_of(best) if best else -1.0, []
    for n_labels, accuracy in estimates(rows, STRETCH):
        if (value := min(accuracy.value, accuracy.low + MARGIN)) <= floor:
            continue
        window = rows.last(n_labels)
        share = wilson(window.commonest()[0][1], window.accuracy()[1])
        usual = min(best.share, share.high) if best else share.high
        found.append(_level(window, value - max(0.0, share.low - usual), usual))
        if n_labels == KEPT:
            parts = [window.take(slice(at, at + STRETCH)) for at in range(0, KEPT, STRETCH)]
            if not any(map(is_one_class, parts)):
                found.append(_level(window, min(each.accuracy()[0] for each in parts), share.high))
    return max((each for each in found if each.measured > floor), key=value_of, default=None)


def average_precision(window: ClassWindow | None) -> Estimate | None:
    return window.scores.average_precision if window and window.n_own >= _FEWEST_RARE else None


def higher_precision(window: ClassWindow | None, best: SavedLevel | None) -> SavedLevel | None:
    """A level of average precision that is surely above the best, if the window shows one."""
    if not (window and (precision := average_precision(window)) and (rate := window.scores.rate)):
        return None
    value = min(precision.low, wilson(precision.value, window.n_own * THREE_ERRORS).low)
    if best and value <= value_of(best):
        return None
    return SavedLevel(value, rate.value, window.first, window.last, window.scores.support)


def precision_at(level: SavedLevel, rate: float) -> float:
    """The least that the same ranking gives where the class has this rate."""
    value = value_of(level)
    own = value * min(1.0, rate / level.share)
    return own / (own + 1 - value)


def _level(rows: LabelRows, value: float, share: float) -> SavedLevel:
    first, last = rows.positions[[0, -1]].tolist()
    return SavedLevel(value, share, first, last, int(rows.weights.sum()))
