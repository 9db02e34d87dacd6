"""Entries that are found by key, and that also stand in ordered queues."""

from collections.abc import Callable, Iterator, Mapping
from heapq import heappop, heappush
from struct import Struct
from typing import Any, Generic, Self, TypeVar

import msgspec

from ketflow_services.saved.store import SavedEntry
from ketflow_services.store.buffered import Store

OVERHEAD_BYTES = 150
"""What an entry is counted as beyond its key and content: its index, and a usual prediction."""

Entry = TypeVar("Entry", bound=SavedEntry)
Order = Callable[[int, int, int], Any]
"""An entry's rank by its queue, time and number."""

_PLACE = Struct(">cBQQ")
_SCAN_KEYS = 64
_END = 1 << 64, 0
_encode = msgspec.msgpack.Encoder().encode


class Table(Generic[Entry]):
    """An entry has two keys on disk: its own, and its place, whose value is the first.

    Until the store is written, a new entry stays the object that it is, and may still be changed.
    """

    def __init__(self, store: Store, name: bytes, kind: type[Entry]) -> None:
        self._store, self._name, self._index = store, name, name.upper()
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self.totals = store.totals(name)
        self.n_entries = sum(self.totals.counts.values())
        self.unwritten: dict[bytes, Entry] = {}
        for place in [each for each in store.puts if each.startswith(self._index)]:
            key = store.puts.pop(place)
            self.unwritten[key] = self._decode(store.puts.pop(name + key))
        self._queues = _Queues(lambda number: _Queue(store, self.unwritten, self._index, number))
        self._are_queued = False
        """Whether the queues have the unwritten entries, which only `drain` needs."""

    @classmethod
    def of(cls, store: Store, name: bytes, kind: type[Entry]) -> Self:
        """`name` is a small letter that no other table has. The places take its capital."""
        if name not in store.tables:
            store.tables[name] = cls(store, name, kind)
        return store.tables[name]  # type: ignore[return-value]

    def get(self, key: bytes) -> Entry | None:
        unwritten = self.unwritten
        if (entry := unwritten.get(key)) is not None or len(unwritten) == self.n_entries:
            return entry
        value = self._store.get(self._name + key)
        return None if value is None else self._decode(value)

    def add(self, key: bytes, entry: Entry) -> None:
        """No entry may have this key, or this number."""
        totals = self.totals
        self.unwritten[key] = entry
        totals.counts[entry.queue] = totals.counts.get(entry.queue, 0) + 1
        totals.n_bytes += entry.n_bytes
        self.n_entries += 1
        self._store.n_new_bytes += entry.n_bytes
        if self._are_queued:
            heappush(self._queues[entry.queue].heap, (entry.time, entry.number, b"", key))

    def next_number(self) -> int:
        self.totals.n_added += 1
        return self.totals.n_added

    def remove(self, key: bytes, entry: Entry) -> None:
        """`entry` is what `get` returned."""
        totals = self.totals
        if self.unwritten.pop(key, None) is None:
            self._store.deletes.update((self._name + key, self._place_of(entry)))
        elif not self._are_queued:
            self._store.n_new_bytes -= entry.n_bytes
        totals.counts[entry.queue] -= 1
        totals.n_bytes -= entry.n_bytes
        self.n_entries -= 1

    def drain(self, order: Order) -> Iterator[tuple[Any, bytes, Entry]]:
        """The queues' entries, merged by this order, each after its rank and its key.

        The caller removes an entry before it asks for the next. A rank of None ends that queue.
        """
        self._queue_unwritten()
        heads: list[tuple[Any, int, bytes]] = []
        counts, queues = self.totals.counts, self._queues

        def push_head(queue: int) -> None:
            first = counts[queue] and queues[queue].first()
            if first and (rank := order(queue, first[0], first[1])) is not None:
                heappush(heads, (rank, queue, first[3]))

        for queue in counts:
            push_head(queue)
        while heads:
            rank, queue, key = heappop(heads)
            # Only a replay that has lost input can miss an entry.
            if entry := self.get(key):
                yield rank, key, entry
                push_head(queue)

    def puts(self) -> dict[bytes, bytes]:
        """The unwritten entries as the disk will have them."""
        keys, entries = self.unwritten.keys(), self.unwritten.values()
        puts = dict(zip(map(self._name.__add__, keys), map(_encode, entries), strict=True))
        puts.update(zip(map(self._place_of, entries), keys, strict=True))
        return puts

    def mark_written(self) -> None:
        if self._queues:
            self._queue_unwritten()
        for queue in self._queues.values():
            queue.forget()
        self.unwritten.clear()
        self._are_queued = False

    def _place_of(self, entry: Entry) -> bytes:
        return _PLACE.pack(self._index, entry.queue, entry.time, entry.number)

    def _queue_unwritten(self) -> None:
        if not self._are_queued:
            self._are_queued = True
            for key, entry in self.unwritten.items():
                heappush(self._queues[entry.queue].heap, (entry.time, entry.number, b"", key))


_Queued = tuple[int, int, bytes, bytes]
"""An entry's time, its number, its place if that is on disk, and its key."""


class _Queue:
    """Merges the entries in memory with those on disk, which it reads a few at a time."""

    def __init__(
        self, store: Store, unwritten: Mapping[bytes, SavedEntry], index: bytes, number: int
    ) -> None:
        self.heap: list[_Queued] = []
        """Some may have been removed."""
        self._store, self._unwritten, self._index, self._number = store, unwritten, index, number
        self._unread: tuple[int, int] = 0, 0

    def first(self) -> _Queued | None:
        heap = self.heap
        while True:
            while heap and not self._stands(heap[0]):
                heappop(heap)
            if heap and heap[0] < self._unread:
                return heap[0]
            if self._unread == _END:
                return None
            self._read()

    def forget(self) -> None:
        """A scan from the queue's start would have to step over every deleted place."""
        if self.heap:
            self._unread, self.heap = min(self._unread, self.heap[0][:2]), []

    def _stands(self, queued: _Queued) -> bool:
        _, number, place, key = queued
        if place:
            return place not in self._store.deletes
        entry = self._unwritten.get(key)
        return entry is not None and entry.number == number and entry.queue == self._number

    def _read(self) -> None:
        start = _PLACE.pack(self._index, self._number, *self._unread)
        found = self._store.scan_disk(start, start[:2] + b"\xff", _SCAN_KEYS)
        for place, key in found:
            _, _, time, number = _PLACE.unpack(place)
            heappush(self.heap, (time, number, place, key))
        self._unread = (time, number + 1) if len(found) == _SCAN_KEYS else _END


class _Queues(dict[int, _Queue]):
    def __init__(self, make: Callable[[int], _Queue]) -> None:
        self._make = make

    def __missing__(self, number: int) -> _Queue:
        return self.setdefault(number, self._make(number))
