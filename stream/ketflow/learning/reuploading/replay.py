# mypy: ignore-errors
# ruff: noqa
"""A bounded memory of labelled rows, and the weighted draw that replays them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.compiled.jit import kernel
from ketflow.data.store import RowStore
from ketflow.data.table import Table, concatenate
from ketflow.learning.learner import Block
from ketflow.saved.container import require

MAX_ROWS = int(float(6000))
MAX_CELLS = 2_000_000

_GOLDEN_RATIO = 0.6180339887498949


class Draw(NamedTuple):
    """What one training sees. The first `n_new` rows are the block's."""

    rows: Table
    labels: Ints
    weights: Floats
    order: Ints
    """The rows in the order of training, most of them more than once."""
    n_new: int
    drawn: Ints


@dataclass
class Replay:
    """Each class keeps all of its recent rows, and older ones ever more thinly."""

    rows: RowStore = field(default_factory=RowStore)
    labels: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    weights: Doubles = field(default_factory=lambda: np.empty(0))
    arrivals: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """Each row's place in the stream. They are kept in that order."""
    ages: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """How many rows of its class have come since."""
    trust: Doubles = field(default_factory=lambda: np.empty(0))
    """From 0 to 1: how far each row's label still means what it did."""
    n_seen: int = 0
    own: Floats = field(default_factory=lambda: np.empty((0, 18), np.float32))

    def __post_init__(self) -> None:
        columns = self.labels, self.weights, self.arrivals, self.ages, self.trust
        require({each.shape for each in columns} == {(len(self.rows),)}, "replay is out of shape")
        require((self.labels >= 0).all(), "the replay memory holds a bad label")
        require(((self.trust >= 0) & (self.trust <= 1)).all(), "the replay memory has bad trust")
        require(((self.weights > 0) & np.isfinite(self.weights)).all(), "a weight is out of range")
        require((self.ages >= 0).all(), "the replay memory is out of order")

    def __len__(self) -> int:
        return len(self.labels)

    def newest_first(self) -> Ints:
        return np.arange(len(self))[::-1]

    def add(self, block: Block, own=None) -> None:
        n_new = len(block.labels)
        labels = np.concatenate([self.labels, block.labels])
        arrivals = np.concatenate([self.arrivals, np.arange(n_new) + self.n_seen])
        ages, expendability = _age(labels, arrivals, self.ages, block.n_classes)
        self.n_seen += n_new
        kept = _least(expendability, np.concatenate([self.rows.table.widths, block.rows.widths]))
        self.rows.add(block.rows, kept)
        self.labels, self.arrivals, self.ages = labels[kept], arrivals[kept], ages[kept]
        self.weights = np.concatenate([self.weights, block.weights])[kept]
        self.trust = np.concatenate([self.trust, np.ones(n_new)])[kept]
        o = np.zeros((n_new, self.own.shape[1]), np.float32)
        if own is not None and len(own) <= n_new:
            o[n_new - len(own) :] = own
        self.own = np.concatenate([self.own, o]).take(kept, axis=0)

    def draw(
        self, block: Block, shares: Doubles, ratio: float, passes: float, rng: np.random.Generator
    ) -> Draw:
        """The block with `ratio` times as many replayed rows, weighted to the classes' `shares`.

        Where too few rows are trusted, the same effort goes into more passes.
        """
        n_new = len(block.labels)
        n_old = min(ratio * n_new, float(self.trust.sum()))
        passes *= (1 + ratio) * n_new / (n_new + n_old)
        marks: Ints = (np.arange(n_new + 1) * passes + rng.random()).astype(np.int64)
        rows, labels, weights, times = block.rows, block.labels, block.weights, np.diff(marks)
        drawn = np.empty(0, np.int64)
        if n_draws := round(n_old * passes):
            spans = np.maximum(
                float(1500) * shares,
                float(100) * min(1, 2 / len(shares)) ** float(1),
            )
            mass = np.bincount(labels, times, len(shares))
            drawn, repeats = _draw(
                self.labels,
                self.ages,
                self.trust,
                spans,
                shares ** float(0.5),
                mass,
                n_draws,
                rng.random(),
                float(0),
            )
            rows = concatenate([rows, self.rows.table.take(drawn)])
            labels = np.concatenate([labels, self.labels[drawn]])
            weights = np.concatenate([weights, self.weights[drawn]])
            times = np.concatenate([times, repeats])
        order = np.repeat(np.arange(len(labels)), times)
        rng.shuffle(order)
        if float(0):
            at = np.flatnonzero(order < n_new)
            order[at] = order[at][np.argsort(order[at] + float(0) * rng.random(len(at)))]
        n_changes = np.count_nonzero(block.labels[1:] != block.labels[:-1])
        own = min(0.9, float(1) * n_new / (n_new + n_old)) * min(1, n_changes / float(20))
        shares = shares ** float(1)
        shares = (1 - own) * shares / shares.sum() + own * np.bincount(
            block.labels, block.weights, len(shares)
        ) / block.weights.sum()
        return Draw(rows, labels, _reweighted(labels, weights, times, shares), order, n_new, drawn)


def _least(expendability: Doubles, widths: Ints) -> Ints:
    """The rows to keep, in order."""
    kept = np.arange(len(widths))
    if len(kept) > MAX_ROWS:
        kept = np.flatnonzero(expendability < np.partition(expendability, MAX_ROWS)[MAX_ROWS])
    while (n_cells := widths[kept].sum()) > MAX_CELLS:
        n_rows = len(kept) * MAX_CELLS // n_cells
        kept = np.flatnonzero(expendability < np.partition(expendability, n_rows)[n_rows])
    return kept


@kernel
def _age(labels: Ints, arrivals: Ints, old_ages: Ints, n_classes: int) -> tuple[Ints, Doubles]:
    """Ages once the last rows have come, and how expendable each row then is.

    That is its age squared times a fixed lot, so that survival falls with the square of age.
    """
    ages, later = np.empty(len(labels), np.int64), np.zeros(n_classes, np.int64)
    for row in range(len(labels) - 1, len(old_ages) - 1, -1):
        ages[row] = later[labels[row]]
        later[labels[row]] += 1
    for row in range(len(old_ages)):
        ages[row] = old_ages[row] + later[labels[row]]
    expendability = np.empty(len(labels))
    for row in range(len(labels)):
        turns = (arrivals[row] + 1) * _GOLDEN_RATIO
        expendability[row] = float(ages[row] + 1) ** 2 * (turns - np.floor(turns) + 1e-9)
    return ages, expendability


@kernel
def _draw(
    labels: Ints,
    ages: Ints,
    trust: Doubles,
    spans: Doubles,
    wanted: Doubles,
    mass: Doubles,
    n_draws: int,
    phase: float,
    fill: float,
) -> tuple[Ints, Ints]:
    """Systematic sampling: evenly spaced marks along the rows' chances laid end to end."""
    chances, by_class = np.empty(len(labels)), np.zeros(len(spans))
    untrusting = np.zeros(len(spans))
    for row in range(len(labels)):
        c = 1 / (1 + ages[row] / spans[labels[row]]) ** 2
        chances[row] = trust[row] * c
        by_class[labels[row]] += chances[row]
        untrusting[labels[row]] += c
    wanted = wanted / wanted.sum()
    if fill:
        wanted = np.maximum(wanted * (n_draws + mass.sum()) - mass, 0.1 * wanted * n_draws)
    boosts = wanted / (untrusting + 1e-30)
    total = (boosts * by_class).sum()
    rows, times = np.empty(len(labels), np.int64), np.empty(len(labels), np.int64)
    n_rows, reach, n_marked, pitch = 0, phase, 0, n_draws / total if total else 0.0
    for row in range(len(labels)):
        reach += chances[row] * boosts[labels[row]] * pitch
        rows[n_rows], times[n_rows] = row, int(reach) - n_marked
        n_rows += int(reach) > n_marked
        n_marked = int(reach)
    return rows[:n_rows], times[:n_rows]


@kernel
def _reweighted(labels: Ints, weights: Doubles, times: Ints, shares: Doubles) -> Floats:
    """Weights under which each class has its share of the training, and whose mean is 1."""
    shown = np.zeros(len(shares))
    for row in range(len(labels)):
        shown[labels[row]] += times[row] * weights[row]
    factors = np.where(shown > 0, shares / shown, 0) * (times.sum() / shares[shown > 0].sum())
    return (weights * factors[labels]).astype(np.float32)
