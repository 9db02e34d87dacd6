"""Entries that are found by key, and that also stand in ordered queues."""

from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from struct import Struct
from typing import Any

import msgspec

from ketflow_services.store.buffered import Store

OVERHEAD_BYTES = 150
"""What an entry is counted as beyond its key and payload: its index, and a usual attachment."""

_HEADER = Struct(">BQQI")
_PLACE = Struct(">BQQ")
_SCAN_KEYS = 64


class Place(msgspec.Struct, gc=False):
    """A queue is ordered by time, then by number."""

    queue: int
    time: int
    number: int


class Entry(msgspec.Struct, gc=False):
    queue: int
    time: int
    number: int
    payload: bytes
    attachment: bytes


class Table:
    """An entry has two keys in the store: its own, and its place, whose value is the first."""

    def __init__(self, store: Store, name: bytes) -> None:
        """`name` is a small letter that no other table has. The places take its capital."""
        self._store, self._name, self._index = store, name, name.upper()
        self.totals = store.totals(name)
        self.n_entries = sum(self.totals.counts.values())
        self._queues = _Queues(store, self._index)
        for place, key in store.puts.items():
            if place.startswith(self._index):
                heappush(self._queues[place[1]].heap, (place, False, key))
        store.before_write[name] = self._queues.forget

    def get(self, key: bytes) -> Entry | None:
        if not self.n_entries or (value := self._store.get(self._name + key)) is None:
            return None
        queue, time, number, size = _HEADER.unpack_from(value)
        end = _HEADER.size + size
        return Entry(queue, time, number, value[_HEADER.size : end], value[end:])

    def add(
        self, key: bytes, queue: int, time: int, number: int, payload: bytes, attachment: bytes
    ) -> None:
        """No entry may have this key, or this number."""
        header, totals = _HEADER.pack(queue, time, number, len(payload)), self.totals
        place = self._index + header[: _PLACE.size]
        self._store.add(self._name + key, header + payload + attachment)
        self._store.add(place, key)
        heappush(self._queues[queue].heap, (place, False, key))
        totals.counts[queue] = totals.counts.get(queue, 0) + 1
        totals.n_bytes += 2 * len(key) + len(payload) + OVERHEAD_BYTES
        self.n_entries += 1

    def next_number(self) -> int:
        self.totals.n_added += 1
        return self.totals.n_added

    def attach(self, key: bytes, attachment: bytes) -> None:
        """To an entry that has been added since the store's last write."""
        self._store.puts[self._name + key] += attachment

    def remove(self, key: bytes, entry: Entry) -> None:
        """`entry` is what `get` returned."""
        totals = self.totals
        self._store.delete(self._name + key)
        self._store.delete(self._index + _PLACE.pack(entry.queue, entry.time, entry.number))
        totals.counts[entry.queue] -= 1
        totals.n_bytes -= 2 * len(key) + len(entry.payload) + OVERHEAD_BYTES
        self.n_entries -= 1

    def drain(self, order: Callable[[Place], Any]) -> Iterator[tuple[Any, bytes, Entry]]:
        """The queues' entries, merged by this order, each after its rank and its key.

        The caller removes an entry before it asks for the next. A rank of None ends that queue.
        """
        heads: list[tuple[Any, int, bytes]] = []

        def push_head(queue: int) -> None:
            if self.totals.counts[queue] and (first := self._queues[queue].first()):
                rank = order(Place(*_PLACE.unpack_from(first[0], 1)))
                if rank is not None:
                    heappush(heads, (rank, queue, first[2]))

        for queue in self.totals.counts:
            push_head(queue)
        while heads:
            rank, queue, key = heappop(heads)
            # Only a replay that has lost input can miss an entry.
            if entry := self.get(key):
                yield rank, key, entry
                push_head(queue)


class _Queue:
    """Merges the places in memory with those on disk, which it reads a few at a time."""

    def __init__(self, store: Store, prefix: bytes) -> None:
        self.heap: list[tuple[bytes, bool, bytes]] = []
        """Places, whether each is on disk, and its key. Some may have been deleted."""
        self._store, self._read_to, self._end = store, prefix, prefix + b"\xff"

    def first(self) -> tuple[bytes, bool, bytes] | None:
        heap, store = self.heap, self._store
        while True:
            while heap and not self._stands(*heap[0]):
                heappop(heap)
            if self._read_to == self._end or (heap and heap[0][0] < self._read_to):
                return heap[0] if heap else None
            found = store.scan_disk(self._read_to, self._end, _SCAN_KEYS)
            self._read_to = found[-1][0] + b"\0" if len(found) == _SCAN_KEYS else self._end
            for place, key in found:
                heappush(heap, (place, True, key))

    def _stands(self, place: bytes, is_on_disk: bool, key: bytes) -> bool:
        store = self._store
        return place not in store.deletes if is_on_disk else store.puts.get(place) == key

    def forget(self) -> None:
        """A scan from the queue's start would have to step over every deleted place."""
        if self.heap:
            self._read_to, self.heap = min(self._read_to, self.heap[0][0]), []


class _Queues(dict[int, _Queue]):
    def __init__(self, store: Store, prefix: bytes) -> None:
        self._store, self._prefix = store, prefix

    def __missing__(self, number: int) -> _Queue:
        return self.setdefault(number, _Queue(self._store, self._prefix + bytes([number])))

    def forget(self) -> None:
        for queue in self.values():
            queue.forget()
