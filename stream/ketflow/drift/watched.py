"""Chooses the columns that have tests of their own, and takes their cells from sparse rows.

Rows such as a bag of words have too many keys to test each. So the rarer columns are pooled: their
keys count as the words of one more column, and the cost follows the cells present.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints, ShortInts
from ketflow.compiled.index import build_index, mixed, probe
from ketflow.compiled.jit import inline, kernel
from ketflow.data.columns import MAX_FEATURES, Column, Columns, Kind, in_row_order, keys_of
from ketflow.data.table import Table
from ketflow.drift.channels import N_CHANNELS, channel_parts, channel_starts
from ketflow.hashing import KIND_MASK
from ketflow.saved.container import require

ROW, COLUMN, CODE = range(3)

# There is room for this many columns, or for this many times the cells of a mean row.
_LEAST_ROOM = 64
_ROOM_PER_CELL = 4
# Past that room, a column comes in if it is in this share of the rows, and stays by this share.
_COMMON = 1 / 8
_STILL_COMMON = 1 / 32
_ABSENT_WINDOWS = 100
_WORD_PLACES = 1 << 12


class Cells(NamedTuple):
    values: Doubles
    """(rows, columns), with NaN where a cell is missing."""
    tokens: Ints
    """The `ROW`, `COLUMN` and `CODE` of each category, code and word, in the order of the rows.

    The pool is the column after the last, and its codes are keys.
    """
    counts: Ints
    """Each column's cells, with a text as one, and last the pool's."""


class Layout(NamedTuple):
    keys: Ints
    lookup: ShortInts
    kinds: Ints
    starts: Ints
    parts: Ints
    has_words: bool


@dataclass
class WatchedColumns:
    columns: Columns = ()
    last_seen: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def __post_init__(self) -> None:
        fits = self.last_seen.shape == (len(set(self.columns)),) == (len(self.columns),)
        known = all(column.kind in N_CHANNELS for column in self.columns)
        require(fits and known, "the drift monitor's columns are out of shape")

    @cached_property
    def layout(self) -> Layout:
        keys, starts = keys_of(self.columns), channel_starts(self.columns)
        index, kinds = build_index(keys, len(keys)), keys & KIND_MASK
        return Layout(keys, index, kinds, starts, channel_parts(starts), Kind.WORD in kinds)

    def read(self, rows: Table, has_tokens: Bools) -> Cells:
        """`has_tokens` says which columns of numbers are also codes."""
        keys, index, *_ = self.layout
        return Cells(*_read(rows.spans, rows.keys, rows.values, keys, index, has_tokens))

    def revised(self, rows: Table, cells: Cells, n_windows: int) -> "WatchedColumns":
        """With the window's new columns, and without those long absent. Most often `self`."""
        room, n_stale = _note_seen(cells.counts, len(rows), n_windows, self.last_seen)
        arrivals = _arrivals(rows, cells, room - len(self.columns)) if cells.counts[-1] else []
        if not arrivals and not n_stale:
            return self
        seen = dict(zip(self.columns, self.last_seen.tolist(), strict=True))
        for name, kind in arrivals:
            if kind == Kind.TIME:  # format 1 took times for categories, which now would go missing
                seen.pop(Column(name, Kind.CATEGORY), None)
        seen |= dict.fromkeys(arrivals, n_windows)
        recent = [column for column in seen if n_windows - seen[column] < _ABSENT_WINDOWS]
        kept = in_row_order(sorted(recent, key=lambda column: -seen[column])[:MAX_FEATURES])
        return WatchedColumns(kept, np.array([seen[column] for column in kept], np.int64))


def _arrivals(rows: Table, cells: Cells, n_free: int) -> list[Column]:
    """The pool's columns that are common or that there is room for, commonest first."""
    pooled = cells.tokens[cells.tokens[:, COLUMN] == cells.values.shape[1], CODE]
    keys, counts = np.unique(pooled, return_counts=True)
    n_wanted = max(n_free, int(np.count_nonzero(counts >= _COMMON * len(rows))))
    if not n_wanted:
        return []
    return list(map(rows.column, keys[np.argsort(-counts, kind="stable")[:n_wanted]].tolist()))


@kernel
def _note_seen(counts: Ints, n_rows: int, n_windows: int, last_seen: Ints) -> tuple[int, int]:
    """Return the room, and the number of columns that have long been absent."""
    room, n_stale = max(_LEAST_ROOM, _ROOM_PER_CELL * counts.sum() // n_rows), 0
    least = 1.0 if len(last_seen) <= room else _STILL_COMMON * n_rows
    for column in range(len(last_seen)):
        if counts[column] >= least:
            last_seen[column] = n_windows
        n_stale += n_windows - last_seen[column] >= _ABSENT_WINDOWS
    return min(room, MAX_FEATURES), n_stale


@inline
def _watched_key(keys: Ints, cell: int, stop: int) -> int:
    """Every spelling of a time goes in one column. 0 for a cell that only repeats another."""
    name, kind = keys[cell] & ~KIND_MASK, keys[cell] & KIND_MASK
    if kind <= Kind.WORD:
        return 0 if cell + 1 < stop and keys[cell + 1] == name | Kind.CLOCK.value else keys[cell]
    return name | Kind.TIME.value if kind <= Kind.DAY_FIRST else 0


@inline
def _code(value: float) -> int:
    """Equal to the value only if that is a whole number."""
    return int(min(max(value, -(2.0**62)), 2.0**62))


@inline
def _copy_whole(
    keys: Ints, values: Doubles, start: int, stop: int, wanted: Ints, out: Doubles
) -> bool:
    """The quick way, for a row that has just the wanted columns. Says whether it has."""
    if stop - start != len(wanted):
        return False
    differences = 0
    for at in range(len(wanted)):
        differences |= keys[np.uint64(start + at)] ^ wanted[at]
        out[at] = values[np.uint64(start + at)]
    return differences == 0


@kernel
def _read(
    spans: Ints, keys: Ints, values: Doubles, wanted: Ints, index: ShortInts, has_tokens: Bools
) -> tuple[Doubles, Ints, Ints]:
    pool, n_cells, n = len(wanted), 0, 0
    for row in range(len(spans)):
        n_cells += spans[row, 1] - spans[row, 0]
    out, counts = np.empty((len(spans), pool)), np.zeros(pool + 1, np.int64)
    tokens, last_texts = np.empty((n_cells, 3), np.int64), np.zeros(_WORD_PLACES, np.int64)
    coded, n_coded, are_plain, n_plain = np.empty(pool, np.int64), 0, True, 0
    for column in range(pool):
        coded[n_coded] = column
        n_coded += has_tokens[column]
        are_plain &= wanted[column] & KIND_MASK <= Kind.CATEGORY
    for row in range(len(spans)):
        at, before, stop = -1, 0, spans[row, 1]
        if are_plain and _copy_whole(keys, values, spans[row, 0], stop, wanted, out[row]):
            for column in coded[:n_coded]:
                tokens[n, ROW], tokens[n, COLUMN] = row, column
                tokens[n, CODE] = _code(out[row, column])
                n += tokens[n, CODE] == out[row, column]
            n_plain += 1
            continue
        out[row] = np.nan
        for cell in range(spans[row, 0], stop):
            key, value = keys[cell], values[cell]
            if key & KIND_MASK:
                key = _watched_key(keys, cell, stop)
                if key == 0:
                    continue
            kind, is_first = key & KIND_MASK, key != before
            before = key
            if is_first:
                at += 1  # most often the next column, which saves a search
                if at >= pool or wanted[at] != key:
                    at = index[probe(index, wanted, key)]
                counts[at] += 1
            if at < 0:
                code, is_token = key, is_first
            elif kind == Kind.WORD:
                # A word that the text before had too is left out, so that a date within a text
                # or an id does not count as a change of vocabulary. So is the first text.
                code = int(value)
                hashed = mixed(key + code)
                place, mark = hashed & (_WORD_PLACES - 1), hashed + (counts[at] << 32)
                is_token = last_texts[place] != mark - (1 << 32) and counts[at] > 1
                last_texts[place] = mark
                out[row, at] = (0.0 if is_first else out[row, at]) + value * is_token
            else:
                out[row, at] = 0.0 if kind == Kind.TIME else value
                if not has_tokens[at]:
                    continue
                code = _code(value)
                is_token = code == value
            tokens[n, ROW], tokens[n, COLUMN], tokens[n, CODE] = row, at if at >= 0 else pool, code
            n += is_token
    for column in range(pool):
        counts[column] += n_plain
    return out, tokens[:n], counts
