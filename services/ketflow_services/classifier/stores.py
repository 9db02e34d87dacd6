"""Small memories that are part of the snapshot. What they drop depends on the input alone."""

from collections import OrderedDict
from itertools import repeat

from ketflow_services.saved.snapshot import SavedFlags

MAX_ENTRIES = 100_000
_MAX_BYTES = 16 << 20


class RecentValues:
    """Bytes by key. Past either limit, the oldest entries are dropped."""

    def __init__(self, saved: dict[str, bytes]) -> None:
        # A plain dict finds its oldest entry ever more slowly as its front empties.
        self.entries = entries = OrderedDict(saved)
        self._n_bytes = sum(map(len, entries)) + sum(map(len, entries.values()))

    def put(self, key: str, value: bytes) -> int:
        """Make this the newest entry, and return how many were dropped for it."""
        entries, n_dropped = self.entries, 0
        if key in entries:
            self.pop(key)
        entries[key] = value
        self._n_bytes += len(key) + len(value)
        while len(entries) > MAX_ENTRIES or self._n_bytes > _MAX_BYTES:
            oldest, dropped = entries.popitem(last=False)
            self._n_bytes -= len(oldest) + len(dropped)
            n_dropped += 1
        return n_dropped

    def pop(self, key: str) -> bytes | None:
        value = self.entries.pop(key, None)
        if value is not None:
            self._n_bytes -= len(key) + len(value)
        return value


class RecentFlags:
    """A flag for each of the last 50,000 to 100,000 keys, at the cost of one dict insert."""

    def __init__(self, saved: SavedFlags) -> None:
        self._newer, self._older = saved.newer, saved.older

    def put(self, key: str, flag: bool) -> None:
        self._newer[key] = flag
        if 2 * len(self._newer) >= MAX_ENTRIES:
            self._older, self._newer = self._newer, {}

    def put_all(self, keys: list[str]) -> None:
        """The same as `put(key, True)` for each."""
        while keys:
            room = max(1, MAX_ENTRIES // 2 - len(self._newer))
            *first, last = keys[:room]
            self._newer.update(zip(first, repeat(True)))
            self.put(last, True)
            keys = keys[room:]

    def get(self, key: str) -> bool | None:
        return self._newer.get(key, self._older.get(key))

    def to_record(self) -> SavedFlags:
        return SavedFlags(self._newer, self._older)
