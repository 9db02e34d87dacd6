"""How often each recent value came, in a table of bounded size.

It is a set-associative cache: a value's hash picks a bucket, and the table doubles when a bucket
overflows. At full size, the value that has been absent the longest makes way.
"""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Floats, Ints, ShortInts
from ketflow.compiled.index import mixed
from ketflow.compiled.jit import inline, kernel
from ketflow.drift.watched import CODE, COLUMN
from ketflow.saved.container import require

MAX_VALUES = 1 << 15

_WAYS = 8
_IN_USE = 1 << 30
# A value may stay a window longer for each time that it came. A common one that lost its count
# would seem to surge.
_MOST_CREDIT = 30.0


@dataclass
class ValueCounts:
    """Each array has an entry for each slot."""

    tags: ShortInts = field(default_factory=lambda: np.zeros(_WAYS, np.int32))
    """The hash of the column and the value, or 0 in a free slot."""
    last_seen: ShortInts = field(default_factory=lambda: np.zeros(_WAYS, np.int32))
    """The window, counted from 1. It is 0 for a value that has only just come."""
    counts: Floats = field(default_factory=lambda: np.zeros(_WAYS, np.float32))
    """As of that window, with older rows counting for less."""
    statistics: Floats = field(default_factory=lambda: np.zeros(_WAYS, np.float32))
    """The evidence, as of that window, that the value has become more common."""

    def __post_init__(self) -> None:
        shapes = {each.shape for each in (self.tags, self.last_seen, self.counts, self.statistics)}
        size = self.tags.size
        fits = shapes == {(size,)} and _WAYS <= size <= MAX_VALUES and size.bit_count() == 1
        require(fits, "the drift monitor's value counts are out of shape")

    def find(self, tokens: Ints, keys: Ints) -> tuple[Ints, Ints, ShortInts]:
        """Each token's slot, the first token of each slot, and the number of each slot's tokens.

        A slot is -1 if this window's other values have filled the bucket.
        """
        while True:
            state = self.tags, self.last_seen, self.counts, self.statistics
            slots, firsts, in_window, fits = _find(tokens, keys, *state)
            if fits:
                return slots, firsts, in_window
            self._double()

    def _double(self) -> None:
        self.tags, self.last_seen = np.tile(self.tags, 2), np.tile(self.last_seen, 2)
        self.counts, self.statistics = np.tile(self.counts, 2), np.tile(self.statistics, 2)
        size = len(self.tags)
        is_elsewhere = self.tags % (size // _WAYS) != np.arange(size) // _WAYS
        self.tags[is_elsewhere] = self.last_seen[is_elsewhere] = 0


@kernel
def _find(
    tokens: Ints,
    keys: Ints,
    tags: ShortInts,
    last_seen: ShortInts,
    counts: Floats,
    statistics: Floats,
) -> tuple[Ints, Ints, ShortInts, bool]:
    slots, firsts = np.empty(len(tokens), np.int64), np.empty(len(tokens), np.int64)
    in_window, n_firsts = np.zeros(len(tags), np.int32), 0
    # Values that are there are found first, in a loop with no branch for the processor to guess.
    for token in range(len(tokens)):
        tag = _tag(tokens, token, keys)
        slots[token] = _slot(tags, tag)
    for token in range(len(tokens)):
        slot = slots[token]
        if slot >= 0:
            firsts[n_firsts] = token
            n_firsts += in_window[slot] == 0
            in_window[slot] += 1
    for token in range(len(tokens)):
        if slots[token] < 0:
            tag = _tag(tokens, token, keys)
            slot = _slot(tags, tag)
            if slot < 0:
                slot = _least_used(tags, tag, last_seen, counts, in_window)
                if len(tags) < MAX_VALUES and (slot < 0 or tags[slot]):
                    return slots, firsts, in_window, False
                if slot < 0:
                    continue
                tags[slot], last_seen[slot], counts[slot], statistics[slot] = tag, 0, 0.0, 0.0
                firsts[n_firsts] = token
                n_firsts += 1
            slots[token] = slot
            in_window[slot] += 1
    return slots, firsts[:n_firsts], in_window, True


@inline
def _tag(tokens: Ints, token: int, keys: Ints) -> int:
    """The pool has no key of its own."""
    column = np.uint64(tokens[token, COLUMN])
    key = keys[column] if column < len(keys) else 0
    return mixed(key + tokens[token, CODE]) & (_IN_USE - 1) | _IN_USE


@inline
def _bucket(tags: ShortInts, tag: int) -> int:
    return (tag & (len(tags) // _WAYS - 1)) * _WAYS


@inline
def _slot(tags: ShortInts, tag: int) -> int:
    first, found = _bucket(tags, tag), 0
    for way in range(_WAYS):
        found = max(found, (tags[np.uint64(first + way)] == tag) * (first + way + 1))
    return found - 1


@inline
def _least_used(
    tags: ShortInts, tag: int, last_seen: ShortInts, counts: Floats, in_window: ShortInts
) -> int:
    first, slot, least = _bucket(tags, tag), -1, np.inf
    for way in range(first, first + _WAYS):
        if not tags[way]:
            return way
        use = last_seen[way] + min(counts[way], _MOST_CREDIT)
        if use < least and not in_window[way]:
            slot, least = way, use
    return slot
