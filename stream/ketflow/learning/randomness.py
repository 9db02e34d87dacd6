"""The random numbers of one step of the stream, which depend on nothing that came before it."""

import hashlib
from functools import cached_property

import numpy as np


class Randomness:
    def __init__(self, *entropy: int) -> None:
        self._entropy, self._n_seeds = entropy, 0

    def seed(self) -> int:
        """For a kernel, which takes `mixed(seed + i)` as its i-th number. Each call gives another.

        Making and asking a `generator` would take a twentieth of a block's time.
        """
        self._n_seeds += 1
        text = b"%a" % ((self._entropy, self._n_seeds),)
        return int.from_bytes(hashlib.blake2b(text, digest_size=7).digest())

    @cached_property
    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self._entropy)
