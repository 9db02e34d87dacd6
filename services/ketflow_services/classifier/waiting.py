"""The events that wait in the store, and the limits and the timeout that end their wait."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from ketflow.data.values import Label
from ketflow_services.classifier.sample import N_LEVELS, Sample, level_of
from ketflow_services.saved.snapshot import SavedClock, SavedRules
from ketflow_services.saved.store import SavedWaiting
from ketflow_services.store.buffered import Store
from ketflow_services.store.table import OVERHEAD_BYTES, Entry, Place, Table

# Evicting a few at a time saves looking at every level for each.
_MOST_EVICTED = 16
# After a jump in time, more than this would hold up the stream. It is 4 for each new event or more.
_MOST_RELEASED = 4096
# No id has this byte, which UTF-8 does not use.
_NO_ID = b"\xff"

_encode = msgspec.msgpack.Encoder().encode
decode_waiting = msgspec.msgpack.Decoder(SavedWaiting).decode
_Feature = bool | int | float | str | tuple[str, ...] | None
decode_features = msgspec.msgpack.Decoder(dict[str, _Feature]).decode


def pack_features(features: dict[str, Any]) -> msgspec.Raw:
    try:
        return msgspec.Raw(_encode(features))
    except OverflowError:  # MessagePack's integers have 64 bits; as text they read the same
        return pack_features(
            {name: str(x) if type(x) is int else x for name, x in features.items()}
        )


def is_same_row(first: msgspec.Raw, second: msgspec.Raw) -> bool:
    """Of packed features, whose order says nothing."""
    rows = (sorted(decode_features(each).items()) for each in (first, second))
    return len(set(map(_encode, rows))) == 1


def holds_label(entry: Entry) -> bool:
    return entry.queue >= N_LEVELS


def id_of(key: bytes) -> str | None:
    """None for an event that has given up its id."""
    return None if key.startswith(_NO_ID) else key.decode()


class WaitingEvents:
    """There is a queue for each level of the sample, and another for its events with a label."""

    def __init__(self, store: Store, rules: SavedRules, cut_offs: list[int]) -> None:
        self.table = Table(store, b"w")
        self.sample = Sample(self.table, cut_offs)
        self.unpredicted: dict[int, bytes] = {}
        """By number, the keys of this batch's events that still wait."""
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

    def add(self, key: bytes, time: int, event: SavedWaiting, prediction: bytes = b"") -> int:
        """Returns its number."""
        number = self.table.next_number()
        queue = level_of(number) + (0 if event.label is None else N_LEVELS)
        self.table.add(key, queue, time, number, _encode(event), prediction)
        self.unpredicted[number] = key
        return number

    def remove(self, key: bytes, entry: Entry) -> None:
        self.table.remove(key, entry)
        self.unpredicted.pop(entry.number, None)

    def hold(self, key: bytes, entry: Entry, label: Label) -> None:
        event = decode_waiting(entry.payload)
        event.label = label
        self.table.remove(key, entry)
        place = entry.queue + N_LEVELS, entry.time, entry.number
        self.table.add(key, *place, _encode(event), entry.attachment)

    def give_up_id(self, key: bytes, entry: Entry) -> None:
        """It goes on waiting for its timeout, and no label can find it."""
        other = _NO_ID + entry.number.to_bytes(8)
        self.table.remove(key, entry)
        self.table.add(other, *msgspec.structs.astuple(entry))
        if entry.number in self.unpredicted:
            self.unpredicted[entry.number] = other

    def is_over_limit(self) -> bool:
        table = self.table
        return table.n_entries > self._max_entries or table.totals.n_bytes > self._max_bytes

    def evict(self, newest_bytes: int) -> Iterator[tuple[bytes, Entry]]:
        """More than the newest event has added, so a store over a lowered limit shrinks."""
        table = self.table
        n_entries = max(
            min(table.n_entries // 100, _MOST_EVICTED), min(table.n_entries - self._max_entries, 2)
        )
        n_bytes = min(table.totals.n_bytes - self._max_bytes, 4 * (newest_bytes + OVERHEAD_BYTES))
        for key, entry in self.sample.drop(n_entries, n_bytes):
            self.unpredicted.pop(entry.number, None)
            yield key, entry

    def release_due(self, clock: SavedClock, timeout: int) -> Iterator[tuple[bytes, Entry]]:
        """By time. An event from before there was a timeout counts from when that was set."""
        latest = clock.now - timeout

        def order(place: Place) -> tuple[int, int] | None:
            return (place.time, place.number) if (place.time or clock.started) <= latest else None

        return self._release(self.table.drain(order), _MOST_RELEASED)

    def release_held(self) -> Iterator[tuple[bytes, Entry]]:
        """A few, once there is no default label for them to keep step with."""
        held = self.table.drain(lambda place: place.number if place.queue >= N_LEVELS else None)
        return self._release(held, 4)

    def _release(
        self, entries: Iterator[tuple[object, bytes, Entry]], limit: int
    ) -> Iterator[tuple[bytes, Entry]]:
        for _, key, entry in islice(entries, limit):
            self.remove(key, entry)
            yield key, entry
