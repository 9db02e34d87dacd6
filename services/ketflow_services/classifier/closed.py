"""The ids of events that have waited, and take no label any more."""

from ketflow_services.store.buffered import Store

REPEATED, EXPIRED, OVERDUE = b"repeated", b"expired", b"overdue"
"""What a label for such an id counts as: its event had one, was evicted, or had timed out."""

_NAME = b"c"
_GENERATIONS = 3
_SMALLEST_GENERATION = 500_000


class ClosedIds:
    """Without these, such a label would count as early, and join the next event with its id.

    They are kept in generations, because forgetting a whole one takes a single write.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._totals = store, store.totals(_NAME)
        self._prefix = _prefix_of(self._totals.n_added)

    @property
    def has_forgotten(self) -> bool:
        return self._totals.n_added >= _GENERATIONS

    def add(self, key: bytes, outcome: bytes, n_waiting: int) -> None:
        self._store.add(self._prefix + key, outcome)
        totals = self._totals
        size = totals.counts[0] = totals.counts.get(0, 0) + 1
        if size >= _SMALLEST_GENERATION and size >= n_waiting:
            totals.counts[0], totals.n_added = 0, totals.n_added + 1
            self._prefix = _prefix_of(totals.n_added)
            if self.has_forgotten:
                self._store.discard_prefix(_prefix_of(totals.n_added - _GENERATIONS))

    def get(self, key: bytes) -> bytes | None:
        newest = self._totals.n_added
        for generation in range(newest, max(-1, newest - _GENERATIONS), -1):
            if outcome := self._store.get(_prefix_of(generation) + key):
                return outcome
        return None


def _prefix_of(generation: int) -> bytes:
    return _NAME + generation.to_bytes(4)
