"""Sets the memo table aside while looking patches up costs more than it saves."""

from ketflow.backends.base import Backend
from ketflow.quanvolution.bank import FilterBank

# A look-up that misses costs about as much as this many amplitude updates in the native engine.
_MISS_WORK = 400
_TOLERATED_OVERHEAD = 0.1
_TRIAL_PATCHES = 1 << 14
_REST_PATCHES = 24 * _TRIAL_PATCHES


class Throttle:
    """Tries the table on some patches, and after a poor trial skips it for many more.

    It acts only on the exact native engine, where running a patch again is cheap and gives the
    very same bits. It counts and never times, so a run's tally is repeatable.
    """

    def __init__(self, bank: FilterBank, backend: Backend) -> None:
        self._may_rest = backend.name == "native" and not backend.shots
        self._work = bank.work
        self._patches = self._misses = self._resting = 0

    def rests(self, patches: int) -> bool:
        """Whether these patches should go straight to the circuits."""
        if self._resting <= 0:
            return False
        self._resting -= patches
        return True

    def note(self, patches: int, misses: int) -> None:
        self._patches += patches
        self._misses += misses
        if self._patches < _TRIAL_PATCHES:
            return
        overhead = self._misses * _MISS_WORK - (self._patches - self._misses) * self._work
        if self._may_rest and overhead > _TOLERATED_OVERHEAD * self._patches * self._work:
            self._resting = _REST_PATCHES
        self._patches = self._misses = 0
