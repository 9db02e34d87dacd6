"""Bounded memories. What they drop depends on the order of the input alone, never on time."""

from collections import OrderedDict

from ketflow_services.saved.snapshot import SavedFlags, SavedRules, SavedStore


class BoundedStore:
    """Bytes by key. Past either limit, the oldest entries are dropped."""

    def __init__(self, rules: SavedRules, saved: SavedStore | None) -> None:
        """A store that is over a lowered limit shrinks when it next takes an entry."""
        self._max_entries, self._max_bytes = rules.max_pending, rules.max_pending_bytes
        # A plain dict finds its oldest entry ever more slowly as its front empties.
        self._entries = entries = OrderedDict(saved.entries if saved else ())
        self._n_bytes = sum(map(len, entries)) + sum(map(len, entries.values()))

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def put(self, key: str, value: bytes) -> list[str]:
        """Make this the newest entry, and return the keys evicted for it."""
        entries = self._entries
        if key in entries:
            self.pop(key)
        entries[key] = value
        self._n_bytes += len(key) + len(value)
        evicted = []
        while len(entries) > self._max_entries or self._n_bytes > self._max_bytes:
            oldest, dropped = entries.popitem(last=False)
            self._n_bytes -= len(oldest) + len(dropped)
            evicted.append(oldest)
        return evicted

    def pop(self, key: str) -> bytes | None:
        value = self._entries.pop(key, None)
        if value is not None:
            self._n_bytes -= len(key) + len(value)
        return value

    def to_record(self) -> SavedStore:
        return SavedStore(self._entries)


class RecentFlags:
    """A flag for each of the last `size / 2` to `size` keys, at the cost of one dict insert."""

    def __init__(self, size: int, saved: SavedFlags | None) -> None:
        self._size = size
        self._newer, self._older = (saved.newer, saved.older) if saved else ({}, {})

    def put(self, key: str, flag: bool) -> None:
        self._newer[key] = flag
        if 2 * len(self._newer) >= self._size:
            self._older, self._newer = self._newer, {}

    def get(self, key: str) -> bool | None:
        return self._newer.get(key, self._older.get(key))

    def to_record(self) -> SavedFlags:
        return SavedFlags(self._newer, self._older)
