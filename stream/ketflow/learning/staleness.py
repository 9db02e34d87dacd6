"""After a drift, decides which remembered rows still mean what they did.

Nothing is deleted: a stretch of the memory that disagrees with the present is muted, and speaks
again when a later drift brings its concept back.
"""

from collections.abc import Callable

import numpy as np

from ketflow.arrays import Doubles, Floats
from ketflow.data.table import Table
from ketflow.learning.learner import Block
from ketflow.learning.replay import Replay

_STRETCH = 100
_MIN_ROWS_PER_CLASS = 3
# Below this lead over chance, the scout knows too little to judge.
_MIN_SKILL = 0.15
# Stretches within this share of the scout's own skill are trusted in full.
_FULL_TRUST = 0.8


def judge_trust(replay: Replay, block: Block, scout: Callable[[Table], Floats]) -> Doubles:
    """`scout` gives the logits of a model that was trained on `block` alone.

    Only classes that the block shows are compared, so absent ones are not forgotten.
    """
    shown = np.bincount(block.labels, minlength=block.n_classes) >= _MIN_ROWS_PER_CLASS
    if shown.sum() < 2:
        return replay.trust
    mask = np.where(shown, 0, -np.inf)

    def hits(rows: Table, labels: np.ndarray) -> Doubles:
        return np.asarray((scout(rows) + mask).argmax(axis=1) == labels, np.float64)

    asked = shown[block.labels]
    chance = float(np.square(np.bincount(block.labels[asked]) / asked.sum()).sum())
    skill = hits(block.rows, block.labels)[asked].mean() - chance
    if skill < _MIN_SKILL * (1 - chance):
        return replay.trust

    judged = np.flatnonzero(shown[replay.labels])
    judged = judged[replay.arrivals[judged].argsort()[::-1]]
    stretch = np.arange(len(judged)) // _STRETCH
    rows = Table(replay.rows.columns, replay.rows.values[judged])
    accuracy = np.bincount(stretch, hits(rows, replay.labels[judged])) / np.bincount(stretch)
    trust = replay.trust.copy()
    trust[judged] = np.square(((accuracy - chance) / (skill * _FULL_TRUST)).clip(0, 1))[stretch]
    return trust
