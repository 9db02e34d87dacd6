"""A store whose latest changes are in memory, until they are written to its disk together."""

from collections.abc import Iterator, Mapping, Sized
from copy import deepcopy
from itertools import chain, islice
from typing import Protocol

from ketflow_services.saved.store import SavedChanges, SavedTotals
from ketflow_services.store.disk import Disk

FIRST_KEY = b"A"

# A write of this size takes a few tens of milliseconds.
_MAX_CHANGES = 8192
_MAX_BYTES = 4 << 20

# On disk, a value starts with the number of the write that stored it.
_NUMBER_BYTES = 5


class Buffering(Protocol):
    """A table, which keeps its new entries until the store is written. Each has two keys."""

    @property
    def unwritten(self) -> Sized: ...
    def puts(self) -> dict[bytes, bytes]: ...
    def mark_written(self) -> None: ...


class Store:
    """Keys start with a letter of ASCII. What a read returns never depends on when writes happened.

    Without a disk, it makes a temporary one when it first needs it. Whoever gives it a disk
    decides when to write.
    """

    def __init__(self, disk: Disk | None = None, saved: SavedChanges | None = None) -> None:
        saved = saved or SavedChanges(0, [], {}, [], {})
        self.disk, self.is_private = disk, disk is None
        self.n_writes = saved.number
        self.puts, self.deletes, self._prefixes = saved.puts, set(saved.deletes), saved.prefixes
        self.n_new_bytes = 0
        self.tables: dict[bytes, Buffering] = {}
        self._totals, self._written_totals = saved.totals, deepcopy(saved.totals)
        self._reads: dict[bytes, bytes] = {}
        self._record_below = b""

    def totals(self, table: bytes) -> SavedTotals:
        """To be changed in place. They are written with the entries that they count."""
        for each in (self._written_totals, self._totals):
            each.setdefault(table, SavedTotals({}, 0, 0))
        return self._totals[table]

    def get(self, key: bytes) -> bytes | None:
        if (value := self.puts.get(key)) is not None or key in self.deletes or not self.disk:
            return value
        if (value := self.disk.get(key)) is None:
            return None
        if value < self._record_below:
            self._reads[key] = value
        return value[_NUMBER_BYTES:]

    def add(self, key: bytes, value: bytes) -> None:
        """The key must be absent, or never be deleted alone."""
        self.puts[key] = value
        self.n_new_bytes += len(value)

    def delete(self, key: bytes) -> None:
        if self.puts.pop(key, None) is None:
            self.deletes.add(key)

    def discard_prefix(self, prefix: bytes) -> None:
        """Free the room of keys that will never be read or added again."""
        self._prefixes.append(prefix)

    def scan_disk(self, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        """As of the last write."""
        found = list(islice(self.disk.scan(start, stop), limit)) if self.disk else []
        self._reads.update(each for each in found if each[1] < self._record_below)
        return [(key, value[_NUMBER_BYTES:]) for key, value in found]

    def older_entries(self, start: bytes, write: int) -> Iterator[tuple[bytes, bytes | None]]:
        """The disk's keys, each with its value if that was stored before this write."""
        limit = write.to_bytes(_NUMBER_BYTES)
        for key, value in self.disk.scan(start) if self.disk else ():
            yield key, value[_NUMBER_BYTES:] if value < limit else None

    def record_reads(self) -> None:
        """From here on, keep whatever is read of the entries that are on disk now."""
        self._record_below, self._reads = self.n_writes.to_bytes(_NUMBER_BYTES), {}

    def take_reads(self) -> dict[bytes, bytes]:
        """As they are on disk, so a disk that holds only these gives the same answers."""
        reads, self._reads = self._reads, {}
        return reads

    @property
    def is_full(self) -> bool:
        n_keys = len(self.puts) + len(self.deletes) + 2 * self._n_unwritten
        return n_keys >= _MAX_CHANGES or self.n_new_bytes >= _MAX_BYTES

    @property
    def has_changes(self) -> bool:
        changed = self.puts or self.deletes or self._prefixes or self._n_unwritten
        return bool(changed) or self._totals != self._written_totals

    def changes(self) -> SavedChanges:
        """Since the last write."""
        deletes, totals = sorted(self.deletes), deepcopy(self._totals)
        puts = self.puts.copy()
        for table in self.tables.values():
            puts |= table.puts()
        in_order = {key: puts[key] for key in sorted(puts)}
        return SavedChanges(self.n_writes, deletes, in_order, self._prefixes, totals)

    def take_changes(self) -> SavedChanges:
        """They must be written to the disk before the store is used again."""
        changes = self.changes()
        for table in self.tables.values():
            table.mark_written()
        self.puts, self.deletes, self._prefixes = {}, set(), []
        self._written_totals, self.n_new_bytes = deepcopy(self._totals), 0
        self.n_writes += 1
        return changes

    def spill(self) -> None:
        """Write the changes, if there are enough of them."""
        if self.is_full:
            self.disk = self.disk or Disk.temporary()
            write_changes(self.disk, self.take_changes(), {})

    @property
    def _n_unwritten(self) -> int:
        return sum([len(table.unwritten) for table in self.tables.values()])


def write_changes(disk: Disk, changes: SavedChanges, also: Mapping[bytes, bytes]) -> None:
    """In one step with `also`, whose keys come before `FIRST_KEY`."""
    disk.write(chain(as_stored(changes), also.items()), changes.deletes, changes.prefixes)


def as_stored(changes: SavedChanges) -> Iterator[tuple[bytes, bytes]]:
    """The new keys, each with its value on disk."""
    number = changes.number.to_bytes(_NUMBER_BYTES)
    return zip(changes.puts, map(number.__add__, changes.puts.values()), strict=True)
