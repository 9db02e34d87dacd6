"""Skips the memo table while looking patches up costs more than it saves."""

from ketflow.backends.base import Backend
from ketflow.quanvolution.bank import FilterBank

# A look-up that misses costs about as much as this many amplitude updates in the native engine.
_MISS_COST = 400
_TOLERATED_OVERHEAD = 0.1
_TRIAL_PATCHES = 1 << 14
_SKIPPED_PATCHES = 24 * _TRIAL_PATCHES


class MemoBypass:
    """Tries the table on some patches, and after a poor trial skips it for many more.

    It acts only on the exact native engine, where running a patch again is cheap and gives the
    same bits. It counts and never times, so `PatchCounts` are repeatable.
    """

    def __init__(self, bank: FilterBank, backend: Backend) -> None:
        self._enabled = backend.name == "native" and not backend.shots
        self._patch_cost = bank.work
        self._patches = self._misses = self._left_to_skip = 0

    def skips(self, patches: int) -> bool:
        """Whether these patches should go straight to the circuits."""
        if self._left_to_skip <= 0:
            return False
        self._left_to_skip -= patches
        return True

    def count(self, patches: int, misses: int) -> None:
        self._patches += patches
        self._misses += misses
        if self._patches < _TRIAL_PATCHES:
            return
        overhead = self._misses * _MISS_COST - (self._patches - self._misses) * self._patch_cost
        if self._enabled and overhead > _TOLERATED_OVERHEAD * self._patches * self._patch_cost:
            self._left_to_skip = _SKIPPED_PATCHES
        self._patches = self._misses = 0
