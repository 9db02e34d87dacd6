"""The bounded look-up table from quantized patches to their features."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketflow.arrays import Floats, Ints
from ketflow.checks import real_number
from ketflow.compiled.jit import kernel
from ketflow.errors import FormatError
from ketflow.quanvolution.patches import Keys
from ketflow.saved.container import PathLike
from ketflow.saved.memo_table import MEMO_TABLE, SavedMemoIdentity, SavedMemoTable

DEFAULT_MEMO_MB = 64.0
MAX_MEMO_MB = 1000  # A full table must fit in a file that `saved.container` will open.

_INDEX_BYTES_PER_ENTRY = 8
_GROWTH = 8


class MemoTable:
    """A hash table of fixed size. `identity` names whatever computed its values.

    When it fills, the oldest quarter stays, since common patches come early, and the rest
    is dropped.
    """

    def __init__(self, identity: str, n_words: int, n_values: int, megabytes: float) -> None:
        megabytes = real_number("memo_mb", megabytes, 1e-6, MAX_MEMO_MB)
        self.capacity = max(4, int(megabytes / self.megabytes_for(1, n_words, n_values)))
        self.values: Floats = np.empty((self.capacity, n_values), np.float32)
        self._keys = np.empty((self.capacity, n_words), np.uint64)
        self._index = np.zeros(0, np.uint32)
        self._identity = identity
        self._count = 0

    @staticmethod
    def megabytes_for(entries: int, n_words: int, n_values: int) -> float:
        return entries * (8 * n_words + 4 * n_values + _INDEX_BYTES_PER_ENTRY) / 2**20

    def __len__(self) -> int:
        return self._count

    def look_up(self, keys: Keys, compute: Callable[[Keys, Floats], None]) -> Ints:
        """Each key's row in `values`, until the next call. Give at most `capacity // 2` keys.

        `compute` fills in the values of the distinct keys that are not there yet.
        """
        known = self._count
        if len(self._index) < 2 * min(known + len(keys), self.capacity):
            self._keep_oldest(known, room=len(keys))
        entries = np.empty(len(keys), np.int64)
        try:
            count = _insert(keys, self._index, self._keys, known, entries)
            if count < 0:
                known = min(known, self.capacity // 4)
                self._keep_oldest(known, room=len(keys))
                count = _insert(keys, self._index, self._keys, known, entries)
            compute(self._keys[known:count], self.values[known:count])
        except BaseException:
            # A failed job must not leave keys that have no values.
            self._keep_oldest(known)
            raise
        self._count = count
        return entries

    def save(self, path: PathLike) -> None:
        keys, values = self._keys[: self._count], self.values[: self._count]
        MEMO_TABLE.save(SavedMemoTable(self._identity, keys, values), path)

    def load(self, path: PathLike) -> None:
        """Replace the entries with as many of a file's as fit."""
        saved = MEMO_TABLE.load(path, SavedMemoTable)
        if saved.identity != self._identity:
            raise FormatError(
                f"{path} was filled by {saved.identity}, and this is {self._identity}; "
                "give each its own memo file"
            )
        rows = saved.keys.shape[:1]
        shapes = [rows + array.shape[1:] for array in (self._keys, self.values)]
        if [saved.keys.shape, saved.values.shape] != shapes:
            raise FormatError(f"{path} is not a valid memo table: its entries have the wrong size")
        count = min(len(saved.keys), self.capacity)
        self._keys[:count], self.values[:count] = saved.keys[:count], saved.values[:count]
        self._keep_oldest(count)
        if self._count != count:
            self._keep_oldest(0)
            raise FormatError(f"{path} is not a valid memo table: it repeats a patch")

    def _keep_oldest(self, count: int, room: int = 0) -> None:
        """Index the first entries afresh. A small index keeps a small job in the cache."""
        self._index = np.zeros(2 * min(self.capacity, _GROWTH * count + room), np.uint32)
        self._count = _insert(
            self._keys[:count], self._index, self._keys, 0, np.empty(count, np.int64)
        )


def identity_of(path: PathLike) -> str:
    return replace(MEMO_TABLE, record=SavedMemoIdentity).load(path, SavedMemoIdentity).identity


@kernel
def _insert(keys: Keys, index: NDArray[Any], stored: Keys, count: int, entries: Ints) -> int:
    """Find or append each key, by linear probing. Return the new count, or -1 if out of room."""
    n_words = keys.shape[1]
    # Hashing first lets the processor overlap the cache misses of neighbouring keys.
    for patch in range(len(keys)):
        mixed = np.uint64(0)
        for word in range(n_words):
            mixed = (mixed ^ keys[patch, word]) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
        entries[patch] = (mixed >> np.uint64(32)) * np.uint64(len(index)) >> np.uint64(32)
    for patch in range(len(keys)):
        slot = entries[patch]
        while True:
            entry = int(np.int64(index[slot])) - 1  # Zero marks an empty slot.
            if entry < 0:
                if count == len(stored):
                    return -1
                for word in range(n_words):
                    stored[count, word] = keys[patch, word]
                entry, count = count, count + 1
                index[slot] = count
                break
            word = 0
            while word < n_words and stored[entry, word] == keys[patch, word]:
                word += 1
            if word == n_words:
                break
            slot = slot + 1 if slot + 1 < len(index) else 0
        entries[patch] = entry
    return count
