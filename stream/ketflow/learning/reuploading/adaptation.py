"""After a drift: where it began, which network to train from, and which old rows to replay."""

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.backends.base import Program
from ketflow.data.table import Table
from ketflow.learning.learner import Block
from ketflow.learning.randomness import Randomness
from ketflow.learning.reuploading.encoder_fit import refit
from ketflow.learning.reuploading.network import Network
from ketflow.learning.reuploading.replay import Replay
from ketflow.learning.reuploading.schedule import Rates
from ketflow.learning.reuploading.training import fit

_SIGNIFICANT = 4.0  # standard errors
_MIN_ROWS_AFTER_CHANGE = 16
_MIN_ROWS_PER_CLASS = 3
_REFERENCE_DRAWS = 1200
_SEGMENT_ROWS = 100
_RECENT_ROWS = 200


def change_point(network: Network, program: Program, block: Block) -> int:
    """The row from which the network's mistakes became significantly more common, or 0."""
    mistakes = network.predict(program, block.rows).argmax(axis=1) != block.labels
    n_rows, rate = len(mistakes), float(mistakes.mean())
    splits = np.arange(1, n_rows - _MIN_ROWS_AFTER_CHANGE + 1)
    if not len(splits) or rate in (0, 1):
        return 0
    shortfall = splits * rate - mistakes.cumsum()[splits - 1]
    scores = shortfall / np.sqrt(rate * (1 - rate) * splits * (1 - splits / n_rows))
    return int(splits[scores.argmax()]) if scores.max() > _SIGNIFICANT else 0


def class_renaming(network: Network, program: Program, block: Block, replay: Replay) -> Ints | None:
    """Each class's new label, if the classes have only swapped labels."""
    predicted = network.predict(program, block.rows).argmax(axis=1)
    names = np.arange(network.n_classes)
    for label in np.unique(predicted):
        counts = np.bincount(block.labels[predicted == label])
        if counts.max() >= _MIN_ROWS_PER_CLASS:
            names[label] = counts.argmax()
    if not np.array_equal(np.sort(names), np.arange(block.n_classes)):
        return None
    before, after = (predicted == block.labels).mean(), (names[predicted] == block.labels).mean()
    recent = slice(-_RECENT_ROWS, None)
    usual = _accuracy(network, program, replay.rows.table[recent], replay.labels[recent])
    is_restored = after >= 0.85 * usual
    return names if is_restored and _is_better(after, before, len(predicted)) else None


def best_network(
    current: Network, earlier: list[Network], program: Program, block: Block
) -> Network:
    """An earlier network that is significantly more accurate on the block, or else `current`."""
    networks = [current, *(each for each in earlier if each.n_classes == current.n_classes)]
    scores = [_accuracy(each, program, block.rows, block.labels) for each in networks]
    best = int(np.argmax(scores))
    return networks[best] if _is_better(scores[best], scores[0], len(block.labels)) else current


def replay_trust(
    replay: Replay,
    network: Network,
    program: Program,
    block: Block,
    rates: Rates,
    rng: Randomness,
) -> Doubles:
    """How far each segment of the memory agrees with a copy of `network` trained on `block` alone.

    Only the classes in the block are compared, so that absent ones are not forgotten.
    """
    is_present = np.bincount(block.labels, minlength=block.n_classes) >= _MIN_ROWS_PER_CLASS
    if is_present.sum() < 2:
        return replay.trust
    # Values far from the old ones all look alike to the old encoder.
    reference = network.detached().adapted(refit(network.encoder, block.rows), block.n_classes)
    passes = max(_REFERENCE_DRAWS / len(block.labels), 2)
    draw = Replay.empty(network.embedding.n_slots).draw(block, 0, passes, rng.seed())
    fit(reference, program, draw, rates._replace(averaging=1.0), rng)

    def is_right(rows: Table, labels: Ints) -> Bools:
        logits = np.where(is_present, reference.predict(program, rows), -np.inf)
        return np.asarray(logits.argmax(axis=1) == labels)

    compared = is_present[block.labels]
    chance = np.square(np.bincount(block.labels[compared]) / compared.sum()).sum()
    skill = is_right(block.rows, block.labels)[compared].mean() - chance
    if skill <= 0:
        return replay.trust
    old = np.flatnonzero(is_present[replay.labels])[::-1]
    segment = np.arange(len(old)) // _SEGMENT_ROWS
    right = is_right(replay.rows.table.take(old), replay.labels[old])
    accuracy = np.bincount(segment, right) / np.bincount(segment)
    trust = replay.trust.copy()
    # Squared, so that a segment which agrees on half of its rows counts for little.
    trust[old] = np.square(((accuracy - chance) / skill).clip(0, 1))[segment]
    return trust


def _accuracy(network: Network, program: Program, rows: Table, labels: Ints) -> float:
    return float((network.predict(program, rows).argmax(axis=1) == labels).mean())


def _is_better(accuracy: float, other: float, n_rows: int) -> bool:
    """A z-test of two proportions."""
    pooled = (accuracy + other) / 2
    return bool(accuracy - other > _SIGNIFICANT * np.sqrt(2 * pooled * (1 - pooled) / n_rows))
