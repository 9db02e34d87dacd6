# mypy: ignore-errors
# ruff: noqa
"""A bounded table that gives each token its own angles, which add to the row's."""

from typing import Any, NamedTuple, Self

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.compiled import simd
from ketflow.compiled.index import build_index, empty_index, probe
from ketflow.compiled.jit import inline, kernel
from ketflow.learning.reuploading.tokens import Tokens
from ketflow.saved.container import recast, require
from ketflow.saved.reuploading import SavedEmbedding

MAX_TOKENS = 1 << 17
MAX_WEIGHTS = 18 * MAX_TOKENS

# After its angles, a row holds Adagrad's sum of squared gradients and a count of sightings.
_SQUARES, _SIGHTINGS = -2, -1
_KEPT_SHARE = 0.75


class Excerpt(NamedTuple):
    """A copy of the rows that one training changes."""

    ids: Ints
    rows: Floats
    positions: Ints
    """Each token's place in `rows`, or -1 for an alias that the table lacks."""


class Embedding:
    """No two tokens share a row. When it is full, the least seen quarter makes room."""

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
    def capacity(self) -> int:
        return min(MAX_TOKENS, MAX_WEIGHTS // self.n_slots)

    def add_angles(self, angles: Floats, tokens: Tokens) -> None:
        """A token that the table lacks adds nothing."""
        _look_up(angles, *tokens[:3], self._index, self._ids, self._rows)

    def recurs(self, ids: Ints) -> bool:
        """Whether any of these has been in more than one row."""
        rows = _excerpt(ids, np.ones(len(ids), bool), 0, self._index, self._ids, self._rows)[1]
        return bool((rows[:, _SIGHTINGS] > 1).any())

    def excerpt(self, tokens: Tokens, n_new: int) -> Excerpt:
        """The first `n_new` rows' tokens count as seen."""
        table = self._index, self._ids, self._rows
        return Excerpt(*_excerpt(tokens.ids, tokens.is_alias, tokens.starts[n_new], *table))

    def absorb(self, excerpt: Excerpt) -> None:
        """Take the excerpt's rows in place of these."""
        ids, rows = excerpt.ids, excerpt.rows
        self._size, left = _absorb(ids, rows, self._index, self._ids, self._rows, self._size)
        if len(left):
            ids = np.concatenate([self._ids, ids[left]])
            rows = np.concatenate([self._rows, rows[left]])
            if len(ids) > self.capacity:
                ids, rows = _most_seen(ids, rows, int(_KEPT_SHARE * self.capacity))
                rows[:, _SIGHTINGS] /= 2  # so that what was once common can go too
            self._store(ids, rows)

    def most_seen(self, n_tokens: int = MAX_TOKENS) -> "Embedding":
        """A copy."""
        return Embedding(*_most_seen(self._ids[: self._size], self._rows[: self._size], n_tokens))

    def forget(self, factor: float) -> None:
        self._rows[: self._size, _SQUARES] *= factor

    def to_record(self) -> SavedEmbedding:
        return SavedEmbedding(self._ids[: self._size], self._rows[: self._size])

    @classmethod
    def from_record(cls, saved: object) -> Self:
        record = recast(saved, SavedEmbedding)
        ids, rows = record.ids, record.rows
        fits = rows.ndim == 2 and ids.shape == rows.shape[:1] and rows.shape[1] > 2
        require(fits and len(ids) <= MAX_TOKENS, "the tokens' angles are out of shape")
        require(np.isfinite(rows).all() and (rows[:, _SQUARES:] >= 0).all(), "a bad token weight")
        return cls(ids, rows)

    def _store(self, ids: Ints, rows: Floats) -> None:
        self._size, self._rows = len(ids), rows
        room = max(len(ids), min(self.capacity, 2 * len(ids)))
        self._ids, self._rows = (
            np.zeros(room, np.int64),
            np.zeros((room, rows.shape[1]), np.float32),
        )
        self._ids[: len(ids)], self._rows[: len(ids)] = ids, rows
        self._index = build_index(ids, room)


def _most_seen(ids: Ints, rows: Floats, n_tokens: int) -> tuple[Ints, Floats]:
    """Of those seen equally often, the newest."""
    kept = np.sort(np.argsort(rows[:, _SIGHTINGS], kind="stable")[-n_tokens:])
    return ids[kept], rows[kept]


@inline
def _add_scaled(out: Any, at: int, source: Any, start: int, scale: Any, width: int) -> None:
    for lane in range(0, width, simd.LANES):
        total = simd.load_first(out, at + lane, width - lane)
        total = simd.fma(simd.load_first(source, start + lane, width - lane), scale, total)
        simd.store_first(out, at + lane, total, width - lane)


@inline
def _add_rows(
    angles: Floats, row: int, positions: Ints, heights: Floats, start: int, stop: int, rows: Floats
) -> None:
    width = angles.shape[1]
    for lane in range(0, width, simd.LANES):
        total = simd.load_first(angles, row * width + lane, width - lane)
        for token in range(start, stop):
            if positions[token] >= 0:
                own = simd.load_first(rows, positions[token] * (width + 2) + lane, width - lane)
                total = simd.fma(own, heights[token], total)
        simd.store_first(angles, row * width + lane, total, width - lane)


@kernel
def _look_up(
    angles: Floats, starts: Ints, ids: Ints, heights: Floats, index: Any, known: Ints, rows: Floats
) -> None:
    positions = np.empty(len(ids), np.int64)
    for token in range(len(ids)):
        positions[token] = index[probe(index, known, ids[token])]
    for row in range(len(angles)):
        _add_rows(angles, row, positions, heights, starts[row], starts[row + 1], rows)


@kernel
def add_excerpt(
    angles: Floats, chosen: Ints, starts: Ints, positions: Ints, heights: Floats, rows: Floats
) -> None:
    """`angles` are those of the `chosen` rows."""
    for at, row in enumerate(chosen):
        _add_rows(angles, at, positions, heights, starts[row], starts[row + 1], rows)


@kernel
def adagrad_step(
    slopes: Floats,
    chosen: Ints,
    starts: Ints,
    positions: Ints,
    heights: Floats,
    rows: Floats,
    n_new: int,
    own: Floats,
    P: Doubles,
) -> None:
    """Move the tokens of the `chosen` rows against `slopes`, the mean loss's in their angles."""
    width, n_rows = slopes.shape[1], np.float32(len(chosen))
    rate, floor, keep = np.float32(P[0]), np.float32(P[1]), np.float32(P[2])
    for at, row in enumerate(chosen):
        scale = n_rows if row < n_new else n_rows * np.float32(P[3])
        if scale == 0:
            continue
        square = np.float32(0)
        for slot in range(width):
            square += slopes[at, slot] ** 2
        square *= scale * scale / width
        moved = np.float32(0)
        for token in range(starts[row], starts[row + 1]):
            position = positions[token]
            if position >= 0:
                height = heights[token]
                squares = rows[position, width] * (1 - keep * square) + square * height * height
                rows[position, width] = squares
                step = -rate * scale * height / np.sqrt(squares + floor)
                _add_scaled(rows, position * (width + 2), slopes, at * width, step, width)
                moved += step * height
        _add_scaled(own, row * width, slopes, at * width, moved * np.float32(P[4]), width)


@kernel
def _excerpt(
    ids: Ints, is_alias: Any, n_new: int, index: Any, known: Ints, rows: Floats
) -> tuple[Ints, Floats, Ints]:
    own_index, n = empty_index(len(ids)), 0
    own_ids, sources = np.empty(len(ids), np.int64), np.empty(len(ids), np.int64)
    positions = np.empty(len(ids), np.int64)
    for token, key in enumerate(ids):
        place = probe(own_index, own_ids, key)
        if own_index[place] < 0:
            source = index[probe(index, known, key)]
            if source >= 0 or not is_alias[token]:
                own_index[place], own_ids[n], sources[n], n = n, key, source, n + 1
        positions[token] = own_index[place]
    own_rows = np.zeros((n, rows.shape[1]), np.float32)
    for at in range(n):
        if sources[at] >= 0:
            for slot in range(rows.shape[1]):
                own_rows[at, slot] = rows[sources[at], slot]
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
        for slot in range(rows.shape[1]):
            rows[index[place], slot] = own_rows[at, slot]
    return size, left[:n_left]
