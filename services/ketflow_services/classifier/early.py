"""Labels that wait in the store for their event."""

import msgspec

from ketflow.data.values import Label
from ketflow_services.saved.snapshot import SavedRules
from ketflow_services.saved.store import SavedEarlyLabel
from ketflow_services.store.buffered import Store
from ketflow_services.store.table import OVERHEAD_BYTES, Table

_encode = msgspec.msgpack.Encoder().encode


class EarlyLabels:
    """They have no timeout, because a label topic may be read far ahead of its events."""

    def __init__(self, store: Store, rules: SavedRules) -> None:
        self.table = Table.of(store, b"e", SavedEarlyLabel)
        self._max_entries = rules.max_pending or 1 << 62
        self._max_bytes = rules.max_pending_bytes // 4

    @property
    def binding_flag(self) -> str:
        is_count = self.table.n_entries >= self._max_entries
        return "--max-pending" if is_count else "--max-pending-bytes"

    def __contains__(self, key: bytes) -> bool:
        return self.table.get(key) is not None

    def add(self, key: bytes, label: Label) -> int:
        """Returns how many of the oldest were evicted for it."""
        table, n_evicted = self.table, 0
        n_bytes = 2 * len(key) + len(_encode(label)) + OVERHEAD_BYTES
        table.add(key, SavedEarlyLabel(0, 0, table.next_number(), n_bytes, label))
        if self._is_over_limit():
            for _, oldest, entry in table.drain(lambda queue, time, number: number):
                table.remove(oldest, entry)
                n_evicted += 1
                # Under a lowered limit it shrinks gradually, so that the stream is not held up.
                if n_evicted == 16 or not self._is_over_limit():
                    break
        return n_evicted

    def pop(self, key: bytes) -> Label | None:
        if (entry := self.table.get(key)) is None:
            return None
        self.table.remove(key, entry)
        return entry.label

    def _is_over_limit(self) -> bool:
        table = self.table
        return table.n_entries > self._max_entries or table.totals.n_bytes > self._max_bytes
