"""After a drift: where it began, and which remembered rows still mean what they did.

Nothing is deleted. A stretch of the memory that disagrees with the present is muted, and speaks
again when a later drift brings its concept back.
"""

from collections.abc import Callable

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.data.table import Table
from ketflow.learning.learner import Block
from ketflow.learning.reuploading.replay import Replay

_MIN_ROWS_AFTER_CHANGE = 16
_SIGNIFICANT = 4.0  # standard errors
_STRETCH = 100
_MIN_ROWS_PER_CLASS = 3
# Below this lead over chance, the scout knows too little to judge.
_MIN_SKILL = 0.15
# Stretches within this share of the scout's own skill are trusted in full.
_FULL_TRUST = 0.8


def clearly_more(right: float, other: float, n_rows: int) -> bool:
    """Whether one count of right answers beats another by more than luck would."""
    rate = (right + other) / (2 * n_rows)
    return bool(right - other > _SIGNIFICANT * np.sqrt(2 * n_rows * rate * (1 - rate)))


def find_change(mistakes: Bools) -> int:
    """The row from which mistakes became clearly more common, or 0."""
    n_rows, rate = len(mistakes), float(mistakes.mean())
    splits = np.arange(1, n_rows - _MIN_ROWS_AFTER_CHANGE + 1)
    if not len(splits) or rate in (0, 1):
        return 0
    shortfall = splits * rate - mistakes.cumsum()[splits - 1]
    scores = shortfall / np.sqrt(rate * (1 - rate) * splits * (1 - splits / n_rows))
    return int(splits[scores.argmax()]) if scores.max() > _SIGNIFICANT else 0


def find_renaming(
    predicted: Ints, labels: Ints, n_classes: int, usual_accuracy: float
) -> Ints | None:
    """Each class's new name, if the classes have only swapped names."""
    names = np.arange(n_classes)
    for label in np.unique(predicted):
        counts = np.bincount(labels[predicted == label])
        if counts.max() >= _MIN_ROWS_PER_CLASS:
            names[label] = counts.argmax()
    if not np.array_equal(np.sort(names), np.arange(n_classes)):
        return None
    before, after = (predicted == labels).sum(), (names[predicted] == labels).sum()
    is_clear = clearly_more(after, before, len(labels))
    return names if is_clear and after >= 0.85 * usual_accuracy * len(labels) else None


def judge_trust(
    replay: Replay, block: Block, scout: Callable[[Table], Floats], has_failed: bool
) -> Doubles:
    """`scout` gives the logits of a model that has just been trained on `block` alone.

    Only classes that the block shows are compared, so absent ones are not forgotten. A scout
    that has learned nothing mutes them all if the model `has_failed`, and else changes nothing.
    """
    shown = np.bincount(block.labels, minlength=block.n_classes) >= _MIN_ROWS_PER_CLASS
    if shown.sum() < 2:
        return replay.trust
    mask = np.where(shown, 0, -np.inf)

    def hits(rows: Table, labels: Ints) -> Doubles:
        return np.asarray((scout(rows) + mask).argmax(axis=1) == labels, np.float64)

    asked = shown[block.labels]
    chance = float(np.square(np.bincount(block.labels[asked]) / asked.sum()).sum())
    skill = hits(block.rows, block.labels)[asked].mean() - chance
    if skill < _MIN_SKILL * (1 - chance):
        return np.where(shown[replay.labels] & has_failed, 0.0, replay.trust)

    judged = replay.newest_first()
    judged = judged[shown[replay.labels[judged]]]
    stretch = np.arange(len(judged)) // _STRETCH
    right = hits(replay.rows.take(judged), replay.labels[judged])
    accuracy = np.bincount(stretch, right) / np.bincount(stretch)
    trust = replay.trust.copy()
    trust[judged] = np.square(((accuracy - chance) / (skill * _FULL_TRUST)).clip(0, 1))[stretch]
    return trust
