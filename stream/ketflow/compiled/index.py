"""A hash index over 64-bit keys, with linear probing: an array of positions, -1 where free."""

from typing import Any

import numpy as np

from ketflow.arrays import Ints
from ketflow.compiled.jit import inline, kernel

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@inline
def mixed(key: Any) -> int:
    """32 bits, each of which depends on all of the key."""
    product = np.uint64(key) * _GOLDEN_RATIO
    return np.int64((product ^ (product >> np.uint64(29))) * _GOLDEN_RATIO >> np.uint64(32))  # type: ignore[return-value]


@kernel
def random_below(limit: int, size: int, seed: int) -> Ints:
    numbers = np.empty(size, np.int64)
    for at in range(size):
        numbers[at] = mixed(seed + at) * limit >> 32
    return numbers


@inline
def empty_index(capacity: int) -> Any:
    size = 8
    while size < 2 * capacity:
        size *= 2
    return np.full(size, -1, np.int32)


@inline
def probe(index: Any, keys: Ints, key: int) -> int:
    """The place in `index` that holds the key's position in `keys`, or that is free for it."""
    place = mixed(key) & (len(index) - 1)
    while index[place] >= 0 and keys[index[place]] != key:
        place = (place + 1) & (len(index) - 1)
    return place


@kernel
def build_index(keys: Ints, capacity: int) -> Any:
    """With room for `capacity` keys, which is at least as many as there are."""
    index = empty_index(capacity)
    for position in range(len(keys)):
        index[probe(index, keys, keys[position])] = position
    return index
