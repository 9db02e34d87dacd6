"""Writes the store's changes to Kafka, many to a record, and deletes records that are outdated.

A record for each key would leave the deleting to the broker, but costs more to write than the
prediction does. So a sweep goes round the store, at a pace set by the deletions, and copies what
is older than its own start. When it has come round, nothing before that start is needed.
"""

import secrets
import time
from collections.abc import Callable
from itertools import islice
from typing import cast

from msgspec.structs import replace

from ketflow_services.kafka.compacted import CHUNK_BYTES
from ketflow_services.kafka.port import Cluster, Message, Partition
from ketflow_services.saved.store import (
    SEGMENT,
    SavedChanges,
    SavedLogHead,
    SavedSegment,
    SavedSweep,
)
from ketflow_services.serve.committer import Committer
from ketflow_services.serve.context import Every
from ketflow_services.serve.local_copy import FIRST_PART, LAST_PART, LocalCopy
from ketflow_services.store.buffered import FIRST_KEY, Store, as_stored
from ketflow_services.store.disk import Disk

# More keeps the topic smaller, and a rebuild shorter, and writes more for each event.
_SWEPT_PER_DELETE = 2
_MOST_SWEPT_KEYS = 16_384
_MOST_SWEPT_BYTES = 4 << 20
_MOST_TOMBSTONES = 256


class Changelog:
    """Call `seal`, start the commit of its records, then call `release_store` or `settle`.

    Each `seal` must come after a `settle`.
    """

    def __init__(self, cluster: Cluster, topic: str, copy: LocalCopy, committer: Committer) -> None:
        self._cluster, self._partition, self._copy = cluster, Partition(topic, 0), copy
        self._committer = committer
        self._sealed: tuple[Store, SavedChanges, range] | None = None
        self._offset, self._offset_check = self._end_offset(), Every(1)
        if copy.state:
            self.head, self._next = copy.state.head, copy.state.next_record
        else:
            # Above the numbers of any earlier log, which a standby may still hold.
            self._next = first = time.time_ns() // 1000
            sweep = SavedSweep(first, 0, FIRST_KEY, copy.topic_id)
            self.head = SavedLogHead(b"", first, first, copy.topic_id, sweep)

    @property
    def is_incomplete(self) -> bool:
        """Whether the topic has been created again, so that only the disk has every entry."""
        return self.head.topic_id != self._copy.topic_id

    def seal(self, store: Store) -> list[Message]:
        """Take the store's changes, and return their records."""
        if self._offset_check.due():
            self._offset = self._end_offset()
        changes, previous = store.take_changes(), self.head.token
        swept, head = self._sweep(store, changes)
        outdated = range(head.first_kept, head.first_needed)[:_MOST_TOMBSTONES]
        first_kept = head.first_kept + len(outdated)
        self.head = replace(head, token=secrets.token_bytes(16), first_kept=first_kept)
        segment = SavedSegment(previous, self.head, replace(changes, puts=swept | changes.puts))
        data = SEGMENT.dumps(segment)
        starts = range(0, len(data), CHUNK_BYTES)
        numbers = range(self._next, self._next + len(starts))
        self._sealed, self._next = (store, changes, numbers), numbers.stop

        stray, self._copy.stray_keys = self._copy.stray_keys, []
        messages: list[Message] = [(key, None, ()) for key in [*stray, *map(_key, outdated)]]
        for number, start in zip(numbers, starts, strict=True):
            flags = FIRST_PART * (number == numbers[0]) + LAST_PART * (number == numbers[-1])
            messages.append((_key(number), bytes([flags]) + data[start : start + CHUNK_BYTES], ()))
        return messages

    def release_store(self) -> None:
        """Once the commit has been started, let the next batch use the store."""
        if self._sealed:
            store, changes, _ = self._sealed
            store.disk = cast(Disk, _ChangedDisk(self._copy.disk, changes, self.settle))

    def settle(self) -> None:
        """Wait for the commit. The disk gets only what has been committed, so it is never ahead."""
        self._committer.wait()
        if self._sealed:
            store, changes, numbers = self._sealed
            self._copy.apply(self.head, changes, numbers, self._offset)
            store.disk, self._sealed = self._copy.disk, None

    def _sweep(
        self, store: Store, changes: SavedChanges
    ) -> tuple[dict[bytes, bytes], SavedLogHead]:
        """The next entries to copy, and where the log then stands."""
        head, topic_id = self.head, self._copy.topic_id
        fresh = SavedSweep(self._next, changes.number, FIRST_KEY, topic_id)
        sweep = head.sweep if head.sweep.topic_id == topic_id else fresh
        pace = _MOST_SWEPT_KEYS if self.is_incomplete else _SWEPT_PER_DELETE * len(changes.deletes)
        if not pace:
            return {}, head
        deleted, swept, n_bytes = set(changes.deletes), {}, 0
        entries = store.older_entries(sweep.next_key, sweep.write)
        for key, value in islice(entries, min(pace, _MOST_SWEPT_KEYS)):
            if value is not None and key not in deleted:
                swept[key] = value
                if (n_bytes := n_bytes + len(value)) > _MOST_SWEPT_BYTES:
                    break
        if following := next(entries, None):
            return swept, replace(head, sweep=replace(sweep, next_key=following[0]))
        return swept, replace(head, first_needed=sweep.record, topic_id=topic_id, sweep=fresh)

    def _end_offset(self) -> int:
        return self._cluster.end_offsets([self._partition])[self._partition]


class _ChangedDisk:
    """The disk as it will be once a segment is committed, so that the next batch need not wait."""

    def __init__(self, disk: Disk, changes: SavedChanges, settle: Callable[[], None]) -> None:
        self._disk, self._settle = disk, settle
        self._changed: dict[bytes, bytes | None] = dict.fromkeys(changes.deletes)
        self._changed.update(as_stored(changes))

    def get(self, key: bytes) -> bytes | None:
        return self._changed[key] if key in self._changed else self._disk.get(key)

    def __getattr__(self, name: str) -> object:
        """Any other use waits."""
        self._settle()
        return getattr(self._disk, name)


def _key(number: int) -> bytes:
    return number.to_bytes(8)
