"""A bounded memory of labelled rows, and the draw that replays them."""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.data.table import MAX_FEATURES, Columns, Table, empty_table
from ketflow.learning.learner import Block
from ketflow.saved.container import require

MAX_ROWS = 6000
MAX_CELLS = 2_000_000

# A row of this age is drawn a quarter as often as a new one.
_RECENT = 1500
# Every class keeps at least this part of an equal share of the memory.
_MEMORY_FLOOR = 0.3
# However old its rows, a class is drawn at least this part of its share of the memory.
_DRAW_FLOOR = 0.5
_GOLDEN_RATIO = 0.6180339887498949


@dataclass
class Replay:
    """Recent rows are all kept and older ones ever more thinly, so old concepts keep a few."""

    rows: Table = field(default_factory=empty_table)
    labels: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    arrivals: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    trust: Doubles = field(default_factory=lambda: np.empty(0))
    """From 0 to 1: how far each row's label still means what it did."""
    n_seen: int = 0

    def __post_init__(self) -> None:
        shapes = {self.labels.shape, self.arrivals.shape, self.trust.shape}
        require(shapes == {(len(self.rows),)}, "the replay memory is out of shape")
        require((self.labels >= 0).all(), "the replay memory holds a bad label")
        require(((self.trust >= 0) & (self.trust <= 1)).all(), "the replay memory has bad trust")
        require((self.arrivals < self.n_seen).all(), "the replay memory is out of order")

    def __len__(self) -> int:
        return len(self.labels)

    def newest_first(self) -> Ints:
        return self.arrivals.argsort()[::-1]

    def make_room_for(self, columns: Columns) -> None:
        """Take on these columns, and drop those that no remembered row has or that do not fit."""
        if columns == self.rows.columns or set(columns) <= set(self.rows.columns):
            return
        counts = (~np.isnan(self.rows.values)).sum(axis=0)
        commonest = [
            self.rows.columns[at] for at in np.argsort(-counts, kind="stable") if counts[at]
        ]
        merged = tuple(sorted(list(dict.fromkeys([*columns, *commonest]))[:MAX_FEATURES]))
        self._keep(np.sort(self._by_worth(self.labels, self.arrivals, _capacity(merged))[0]))
        self.rows = Table(merged, self.rows.select(merged))

    def add(self, block: Table, labels: Ints) -> None:
        self.make_room_for(block.columns)
        values, n_old = block.select(self.rows.columns), len(self)
        arrivals = np.concatenate([self.arrivals, np.arange(len(block)) + self.n_seen])
        labels = np.concatenate([self.labels, labels])
        self.n_seen += len(block)
        capacity = _capacity(self.rows.columns)
        kept, dropped = self._by_worth(labels, arrivals, capacity)
        if n_old == capacity:
            # Overwriting the rows that go saves copying the whole memory for every block.
            slots, newcomers = np.sort(dropped[dropped < n_old]), np.sort(kept[kept >= n_old])
            self.rows.values[slots] = values[newcomers - n_old]
            self.trust[slots] = 1
            self.labels[slots], self.arrivals[slots] = labels[newcomers], arrivals[newcomers]
            return
        self.rows = Table(self.rows.columns, np.concatenate([self.rows.values, values]))
        self.labels, self.arrivals = labels, arrivals
        self.trust = np.concatenate([self.trust, np.ones(len(block))])
        if len(dropped):
            self._keep(np.sort(kept))

    def mix(
        self, block: Block, ratio: float, passes: float, rng: np.random.Generator
    ) -> tuple[Table, Ints, Ints]:
        """The block with `ratio` times as many replayed rows: rows, labels and a training order.

        Where too few rows are trusted, the same effort goes into more passes.
        """
        self.make_room_for(block.rows.columns)
        n_new = len(block.labels)
        n_old = min(ratio * n_new, float(self.trust.sum()))
        passes *= (1 + ratio) * n_new / (n_new + n_old)
        marks: Ints = (np.arange(n_new + 1) * passes + rng.random()).astype(np.int64)
        times = marks[1:] - marks[:-1]
        values, labels = block.rows.select(self.rows.columns), block.labels
        if n_draws := round(n_old * passes):
            ages = self.n_seen - self.arrivals
            drawn, repeats = _draw(self.labels, ages, self.trust, n_draws, rng.random())
            values = np.concatenate([values, self.rows.values.take(drawn, axis=0)])
            labels, times = (
                np.concatenate([labels, self.labels[drawn]]),
                np.concatenate([times, repeats]),
            )
        order = np.repeat(np.arange(len(labels)), times)
        rng.shuffle(order)
        return Table(self.rows.columns, values), labels, order

    def _by_worth(self, labels: Ints, arrivals: Ints, capacity: int) -> tuple[Ints, Ints]:
        """Split rows into the `capacity` to keep and the rest."""
        if len(labels) <= capacity:
            return np.arange(len(labels)), np.empty(0, np.int64)
        order = _expendability(labels, arrivals, self.n_seen, capacity).argpartition(capacity)
        return order[:capacity], order[capacity:]

    def _keep(self, kept: Ints) -> None:
        self.rows = self.rows.take(kept)
        self.labels, self.arrivals = self.labels[kept], self.arrivals[kept]
        self.trust = self.trust[kept]


def _capacity(columns: Columns) -> int:
    return min(MAX_ROWS, MAX_CELLS // max(1, len(columns)))


@kernel
def _expendability(labels: Ints, arrivals: Ints, now: int, capacity: int) -> Doubles:
    """Age squared, times a fixed lot per row, so that survival falls with the square of age."""
    counts = np.zeros(labels.max() + 1, np.int64)
    for label in labels:
        counts[label] += 1
    protected = _MEMORY_FLOOR * capacity / len(counts)
    out = np.empty(len(labels))
    for row in range(len(labels)):
        turns = (arrivals[row] + 1) * _GOLDEN_RATIO
        out[row] = float(now - arrivals[row]) ** 2 * (turns - np.floor(turns) + 1e-9)
        if counts[labels[row]] <= protected:
            out[row] *= 1e-40
    return out


@kernel
def _draw(
    labels: Ints, ages: Ints, trust: Doubles, n_draws: int, phase: float
) -> tuple[Ints, Ints]:
    """Systematic sampling: evenly spaced marks along the rows' weights laid end to end."""
    weights, by_class = np.empty(len(labels)), np.zeros(labels.max() + 1)
    trusted, boosts, total = np.zeros(len(by_class)), np.ones(len(by_class)), 0.0
    for row in range(len(labels)):
        weights[row] = trust[row] / (1 + ages[row] / _RECENT) ** 2
    for row in range(len(labels)):
        by_class[labels[row]] += weights[row]
        trusted[labels[row]] += trust[row]
    floor = _DRAW_FLOOR * by_class.sum() / trusted.sum()
    for label in range(len(by_class)):
        wanted = floor * trusted[label]
        if 0 < by_class[label] < wanted:
            boosts[label] = wanted / by_class[label]
        total += by_class[label] * boosts[label]
    rows, times = np.empty(len(labels), np.int64), np.empty(len(labels), np.int64)
    n_rows, reach, n_marked, pitch = 0, phase, 0, n_draws / total
    for row in range(len(labels)):
        reach += weights[row] * boosts[labels[row]] * pitch
        rows[n_rows], times[n_rows] = row, int(reach) - n_marked
        n_rows += int(reach) > n_marked
        n_marked = int(reach)
    return rows[:n_rows], times[:n_rows]
