"""A bounded table that gives each token its own angles, which add to those of a row with it."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from ketflow.arrays import Bools, Floats, Ints
from ketflow.compiled.index import build_index, empty_index, probe
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.rows import PAIR, copy_row, load_pair, plus_scaled, store_pair
from ketflow.compiled.simd import pointer
from ketflow.learning.reuploading.tokens import ALIAS, Tokens
from ketflow.saved.container import recast, require
from ketflow.saved.reuploading import SavedEmbedding

MAX_TOKENS = 1 << 17
MAX_WEIGHTS = 18 * MAX_TOKENS

# After its angles, a row holds Adagrad's sum of squared gradients, and a count of sightings.
SQUARES, _SIGHTINGS = -2, -1
_KEPT_SHARE = 0.75


class Excerpt(NamedTuple):
    """A copy of the rows that one training changes."""

    ids: Ints
    rows: Floats
    positions: Ints
    """Each token's place in `rows`, or -1 for an alias that the table lacks."""


class Embedding:
    """No two tokens share a row. When the table is full, the least seen quarter makes room."""

    _size: int
    _ids: Ints
    _rows: Floats
    _index: Any
    _unchanging: "Embedding | None" = None

    def __init__(self, ids: Ints, rows: Floats) -> None:
        self._store(ids, rows)

    @classmethod
    def empty(cls, n_slots: int) -> Self:
        return cls(np.empty(0, np.int64), np.empty((0, n_slots + 2), np.float32))

    def __len__(self) -> int:
        return self._size

    @property
    def n_slots(self) -> int:
        return int(self._rows.shape[1]) - 2

    @property
    def arrays(self) -> tuple[Any, Ints, Floats]:
        """For `look_up`."""
        return self._index, self._ids, self._rows

    def add_to(self, angles: Floats, tokens: Tokens, gains: Floats) -> None:
        """A token that the table lacks adds nothing."""
        look_up(angles, *tokens, gains, self.arrays)

    def recurs(self, ids: Ints) -> Bools:
        """Whether each has been in more than one row."""
        return _recurs(ids, *self.arrays)

    def excerpt(self, ids: Ints, n_new: int = 0) -> Excerpt:
        """A token that the table lacks starts at 0. The first `n_new` count as sightings."""
        return Excerpt(*_excerpt(ids, n_new, self._index, self._ids, self._rows))

    def absorb(self, excerpt: Excerpt) -> None:
        """Take the excerpt's rows in place of these."""
        (ids, rows, _), self._unchanging = excerpt, None
        self._size, left = _absorb(ids, rows, self._index, self._ids, self._rows, self._size)
        if len(left):
            ids = np.concatenate([self._ids, ids[left]])
            rows = np.concatenate([self._rows, rows[left]])
            if len(ids) > (capacity := _capacity(rows)):
                ids, rows = _most_seen(ids, rows, int(_KEPT_SHARE * capacity))
                rows[:, _SIGHTINGS] /= 2  # so that what was once common can go too
            self._store(ids, rows)

    def unchanging(self) -> "Embedding":
        """A copy that is only to be read. It is the same one until the next training."""
        if self._unchanging is None:
            other, size = copy.copy(self), self._size
            other._ids, other._rows = self._ids[:size].copy(), self._rows[:size].copy()
            other._index, self._unchanging = self._index.copy(), other
        return self._unchanging

    def most_seen(self, n_tokens: int = MAX_TOKENS) -> "Embedding":
        """A copy, of this many tokens at most."""
        return Embedding(*_most_seen(self._ids[: self._size], self._rows[: self._size], n_tokens))

    def plus(self, ids: Ints, angles: Floats) -> "Embedding":
        """A copy in which these tokens have these angles added."""
        other, excerpt = self.most_seen(), self.excerpt(ids)
        excerpt.rows[excerpt.positions, : self.n_slots] += angles
        other.absorb(excerpt)
        return other

    def to_record(self) -> SavedEmbedding:
        return SavedEmbedding(self._ids[: self._size], self._rows[: self._size])

    @classmethod
    def from_record(cls, saved: object) -> Self:
        record = recast(saved, SavedEmbedding)
        ids, rows = record.ids, record.rows
        fits = rows.ndim == 2 and ids.shape == rows.shape[:1] and rows.shape[1] > 2
        require(fits and len(ids) <= _capacity(rows), "the tokens' angles are out of shape")
        require(np.isfinite(rows).all() and (rows[:, SQUARES:] >= 0).all(), "a bad token weight")
        return cls(ids, rows)

    def _store(self, ids: Ints, rows: Floats) -> None:
        self._size, room = len(ids), min(_capacity(rows), 2 * len(ids))
        self._ids, self._rows = (
            np.zeros(room, np.int64),
            np.zeros((room, rows.shape[1]), np.float32),
        )
        self._ids[: len(ids)], self._rows[: len(ids)] = ids, rows
        self._index = build_index(ids, room)


def _capacity(rows: Floats) -> int:
    return int(min(MAX_TOKENS, MAX_WEIGHTS // (rows.shape[1] - 2)))


def _most_seen(ids: Ints, rows: Floats, n_tokens: int) -> tuple[Ints, Floats]:
    """Of those seen equally often, the newest."""
    if len(ids) <= n_tokens:
        return ids, rows
    kept = np.sort(np.argsort(rows[:, _SIGHTINGS], kind="stable")[-n_tokens:])
    return ids[kept], rows[kept]


@inline
def add_tokens(
    angles: Floats, row: int, width: int, positions: Ints, heights: Floats, span: Any, rows: Floats
) -> None:
    """To one row of `angles`, the tokens from `span[0]` up to `span[1]`."""
    for lane in range(0, width, PAIR):
        total = load_pair(angles, row * angles.shape[1] + lane, width - lane)
        for token in range(np.uint64(span[0]), np.uint64(span[1])):
            if positions[token] >= 0:
                own = load_pair(rows, positions[token] * rows.shape[1] + lane, width - lane)
                total = plus_scaled(total, own, heights[token])
        store_pair(angles, row * angles.shape[1] + lane, total, width - lane)


@kernel
def look_up(
    angles: Floats,
    starts: Ints,
    ids: Ints,
    heights: Floats,
    groups: Ints,
    gains: Floats,
    table: Any,
) -> None:
    (index, known, rows), by_group = table, gains.reshape(gains.size)
    positions, scaled = np.empty(len(ids), np.int64), np.empty_like(heights)
    for token in range(len(ids)):
        scaled[token] = heights[token] * by_group[groups[token]]
        positions[token] = index[probe(index, known, ids[token] & ~ALIAS)]
    for row in range(len(angles)):
        add_tokens(angles, row, angles.shape[1], positions, scaled, pointer(starts, row), rows)


@kernel
def _recurs(ids: Ints, index: Any, known: Ints, rows: Floats) -> Bools:
    found = np.empty(len(ids), np.bool_)
    for token, key in enumerate(ids):
        position = index[probe(index, known, key)]
        found[token] = position >= 0 and rows[position, _SIGHTINGS] > 1
    return found


@kernel
def _excerpt(
    ids: Ints, n_new: int, index: Any, known: Ints, rows: Floats
) -> tuple[Ints, Floats, Ints]:
    own_index, n = empty_index(len(ids)), 0
    own_ids, sources = np.empty(len(ids), np.int64), np.empty(len(ids), np.int64)
    positions = np.empty(len(ids), np.int64)
    for token in range(len(ids)):
        key = ids[token] & ~ALIAS
        place = probe(own_index, own_ids, key)
        if own_index[place] < 0:
            source = index[probe(index, known, key)]
            if source >= 0 or key == ids[token]:
                own_index[place], own_ids[n], sources[n], n = n, key, source, n + 1
        positions[token] = own_index[place]
    own_rows = np.zeros((n, rows.shape[1]), np.float32)
    for at in range(n):
        if sources[at] >= 0:
            copy_row(own_rows, at, rows, sources[at], rows.shape[1])
    for position in positions[:n_new]:
        if position >= 0:
            own_rows[position, _SIGHTINGS] += 1
    return own_ids[:n], own_rows, positions


@kernel
def _absorb(
    own_ids: Ints, own_rows: Floats, index: Any, known: Ints, rows: Floats, size: int
) -> tuple[int, Ints]:
    """The table's new size, and the rows for which it had no room."""
    left, n_left = np.empty(len(own_ids), np.int64), 0
    for at, key in enumerate(own_ids):
        place = probe(index, known, key)
        if index[place] < 0:
            if size == len(known):
                left[n_left], n_left = at, n_left + 1
                continue
            index[place], known[size], size = size, key, size + 1
        copy_row(rows, index[place], own_rows, at, rows.shape[1])
    return size, left[:n_left]
