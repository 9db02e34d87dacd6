"""How often each recent value came, in a table of bounded size.

It is a set-associative cache: a value's hash picks a bucket, and the table doubles when a bucket
overflows. At full size, the value that has been absent the longest makes way.
"""

from dataclasses import dataclass, field

import numpy as np

from ketflow.arrays import Floats, Ints, ShortInts
from ketflow.compiled.index import mixed
from ketflow.compiled.jit import kernel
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

    def find(self, tokens: Ints, keys: Ints) -> tuple[Ints, ShortInts]:
        """Each token's slot, or -1 if the window has filled its bucket; and each slot's tokens."""
        while True:
            slots, in_window, fits = _find(tokens, keys, self.tags, self.last_seen, self.counts)
            if fits:
                return slots, in_window
            self._double()

    def _double(self) -> None:
        self.tags, self.last_seen = np.tile(self.tags, 2), np.tile(self.last_seen, 2)
        self.counts, self.statistics = np.tile(self.counts, 2), np.tile(self.statistics, 2)
        size = len(self.tags)
        is_elsewhere = self.tags % (size // _WAYS) != np.arange(size) // _WAYS
        self.tags[is_elsewhere] = self.last_seen[is_elsewhere] = 0


@kernel
def _find(
    tokens: Ints, keys: Ints, tags: ShortInts, last_seen: ShortInts, counts: Floats
) -> tuple[Ints, ShortInts, bool]:
    slots, in_window = np.empty(len(tokens), np.int64), np.zeros(len(tags), np.int32)
    for token in range(len(tokens)):
        key = keys[tokens[token, COLUMN]] if tokens[token, COLUMN] < len(keys) else 0
        tag = mixed(key + tokens[token, CODE]) & (_IN_USE - 1) | _IN_USE
        first, slot = (tag & (len(tags) // _WAYS - 1)) * _WAYS, -1
        for way in range(_WAYS):
            slot = first + way if tags[np.uint64(first + way)] == tag else slot
        if slot < 0:
            oldest = np.inf
            for way in range(first, first + _WAYS):
                age = last_seen[way] + min(counts[way], _MOST_CREDIT) if tags[way] else -1.0
                if age < oldest and not in_window[way]:
                    slot, oldest = way, age
            if oldest >= 0 and len(tags) < MAX_VALUES:
                return slots, in_window, False
            if slot >= 0:
                tags[slot], last_seen[slot], counts[slot] = tag, 0, 0.0
        if slot >= 0:
            in_window[slot] += 1
        slots[token] = slot
    return slots, in_window, True
