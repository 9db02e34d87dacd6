"""After a drift: which circuit to train from, and which remembered rows to trust."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ketflow.backends.base import Program
from ketflow.learning.learner import Block
from ketflow.learning.reuploading.network import Network
from ketflow.learning.reuploading.replay import Replay
from ketflow.learning.reuploading.staleness import (
    clearly_more,
    find_change,
    find_renaming,
    judge_trust,
)

MAX_RETIRED = 4

_RECENT_ROWS = 200
_SCOUT_ROWS = 1200


class Recovery(NamedTuple):
    start: Network
    retired: list[Network]
    n_stale: int
    """The block's rows from before the drift."""


def recover(
    network: Network,
    retired: list[Network],
    replay: Replay,
    program: Program,
    block: Block,
    age: int,
    rng: np.random.Generator,
) -> Recovery:
    """Also gives `replay` new labels or new trust. `retired` served earlier concepts."""
    predicted = network.score(program, block.rows).argmax(axis=1)
    n_stale = find_change(predicted != block.labels)
    block, predicted = block.tail(n_stale), predicted[n_stale:]
    n_right = int((predicted == block.labels).sum())

    recent = replay.newest_first()[:_RECENT_ROWS]
    usual = _count_right(
        network, program, Block(replay.rows.take(recent), replay.labels[recent], 0)
    )
    usual_accuracy = usual / len(recent)
    if block.n_classes == network.n_classes:
        names = find_renaming(predicted, block.labels, block.n_classes, usual_accuracy)
        if names is not None:
            replay.labels = names[replay.labels]
            return Recovery(network.renamed(names), retired, n_stale)

    start, n_rows = network, len(block.labels)
    rivals = [each for each in retired if each.n_classes == network.n_classes]
    scores = [_count_right(each, program, block) for each in rivals]
    if scores and clearly_more(max(scores), n_right, n_rows):
        start = rivals[int(np.argmax(scores))]
    has_failed = clearly_more(usual_accuracy * n_rows, n_right, n_rows)
    if has_failed or start is not network:
        retired = [*(each for each in retired if each is not start), network][-MAX_RETIRED:]

    scout = start.adapted(start.encoder, block.n_classes)
    order = rng.permutation(max(_SCOUT_ROWS, 2 * n_rows)) % n_rows
    scout.fit(program, block.rows, block.labels, order, age, rng)
    replay.trust = judge_trust(replay, block, partial(scout.score, program), has_failed)
    return Recovery(start, retired, n_stale)


def _count_right(network: Network, program: Program, block: Block) -> int:
    return int((network.score(program, block.rows).argmax(axis=1) == block.labels).sum())
