"""The events that wait in the store, and the limits and the timeout that end their wait."""

from collections.abc import Iterator
from itertools import islice

from ketflow.data.values import Label
from ketflow_services.classifier.sample import N_LEVELS, Sample, level_of
from ketflow_services.saved.snapshot import SavedClock, SavedRules
from ketflow_services.saved.store import SavedRow, SavedWaiting
from ketflow_services.store.buffered import Store
from ketflow_services.store.table import OVERHEAD_BYTES, Table

# Evicting a few at a time saves looking at every level for each.
_MOST_EVICTED = 16
# After a jump in time, more than this would hold up the stream. It is 4 for each new event or more.
_MOST_RELEASED = 4096
# No id has this byte, which UTF-8 does not use.
_NO_ID = b"\xff"


def id_of(key: bytes) -> str | None:
    """None for an event that has given up its id."""
    return None if key.startswith(_NO_ID) else key.decode()


class WaitingEvents:
    """There is a queue for each level of the sample, and another for its events with a label."""

    def __init__(self, store: Store, rules: SavedRules, cut_offs: list[int]) -> None:
        self.table = Table.of(store, b"w", SavedWaiting)
        self.sample = Sample(self.table, cut_offs)
        self._max_entries, self._max_bytes = rules.max_pending or 1 << 62, rules.max_pending_bytes

    @property
    def n_held(self) -> int:
        """Events that have their label, and wait for their timeout."""
        return sum(n for queue, n in self.table.totals.counts.items() if queue >= N_LEVELS)

    @property
    def fullness(self) -> dict[str, float]:
        """By setting, the share of that limit that is in use."""
        return {
            "max_pending": self.table.n_entries / self._max_entries,
            "max_pending_bytes": self.table.totals.n_bytes / self._max_bytes,
        }

    def add(
        self,
        key: bytes,
        time: int,
        row: SavedRow,
        baseline: Label | None,
        origin: str,
        weight: float,
        label: Label | None,
        position: int,
    ) -> SavedWaiting:
        number = self.table.next_number()
        queue = level_of(number) + (0 if label is None else N_LEVELS)
        n_bytes = 2 * (len(key) + len(row.keys)) + len(row.names) + OVERHEAD_BYTES
        event = SavedWaiting(
            queue, time, number, n_bytes, row, baseline, origin, weight, label, position
        )
        self.table.add(key, event)
        return event

    def hold(self, key: bytes, event: SavedWaiting, label: Label) -> None:
        self.table.remove(key, event)
        event.queue, event.label = event.queue + N_LEVELS, label
        self.table.add(key, event)

    def give_up_id(self, key: bytes, event: SavedWaiting) -> None:
        """It goes on waiting for its timeout, and no label can find it."""
        self.table.remove(key, event)
        self.table.add(_NO_ID + event.number.to_bytes(8), event)

    def is_over_limit(self) -> bool:
        table = self.table
        return table.n_entries > self._max_entries or table.totals.n_bytes > self._max_bytes

    def evict(self, newest_bytes: int) -> Iterator[tuple[bytes, SavedWaiting]]:
        """More than the newest event has added, so a store over a lowered limit shrinks."""
        table = self.table
        n_entries = max(
            min(table.n_entries // 100, _MOST_EVICTED), min(table.n_entries - self._max_entries, 2)
        )
        n_bytes = min(table.totals.n_bytes - self._max_bytes, 4 * newest_bytes)
        return self.sample.drop(n_entries, n_bytes)

    def release_due(self, clock: SavedClock, timeout: int) -> Iterator[tuple[bytes, SavedWaiting]]:
        """By time. An event from before there was a timeout counts from when that was set."""
        latest = clock.now - timeout

        def order(queue: int, time: int, number: int) -> tuple[int, int] | None:
            return (time, number) if (time or clock.started) <= latest else None

        return self._release(self.table.drain(order), _MOST_RELEASED)

    def release_held(self) -> Iterator[tuple[bytes, SavedWaiting]]:
        """A few, once there is no default label for them to keep step with."""
        held = self.table.drain(lambda queue, time, number: number if queue >= N_LEVELS else None)
        return self._release(held, 4)

    def _release(
        self, entries: Iterator[tuple[object, bytes, SavedWaiting]], limit: int
    ) -> Iterator[tuple[bytes, SavedWaiting]]:
        for _, key, entry in islice(entries, limit):
            self.table.remove(key, entry)
            yield key, entry
