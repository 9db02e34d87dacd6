"""Bounded memories. What they drop depends on the order of the input alone, never on time."""

from collections import OrderedDict
from dataclasses import dataclass, field


@dataclass
class BoundedStore:
    """Bytes by key. Past either limit, the oldest entries make room."""

    max_entries: int
    max_bytes: int
    entries: dict[str, bytes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A plain dict finds its oldest entry ever more slowly as its front empties.
        self.entries = self._ordered = OrderedDict(self.entries)
        self.n_bytes = sum(map(len, self.entries)) + sum(map(len, self.entries.values()))

    def put(self, key: str, value: bytes) -> list[str]:
        """Make this the newest entry, and return the keys evicted for it."""
        entries = self._ordered
        if key in entries:
            self.pop(key)
        entries[key] = value
        self.n_bytes += len(key) + len(value)
        evicted = []
        while len(entries) > self.max_entries or self.n_bytes > self.max_bytes:
            oldest, dropped = entries.popitem(last=False)
            self.n_bytes -= len(oldest) + len(dropped)
            evicted.append(oldest)
        return evicted

    def pop(self, key: str) -> bytes | None:
        value = self.entries.pop(key, None)
        if value is not None:
            self.n_bytes -= len(key) + len(value)
        return value


@dataclass
class RecentFlags:
    """A flag for each of the last `size / 2` to `size` keys, at the cost of one dict insert."""

    size: int
    newer: dict[str, bool] = field(default_factory=dict)
    older: dict[str, bool] = field(default_factory=dict)

    def put(self, key: str, flag: bool) -> None:
        self.newer[key] = flag
        if 2 * len(self.newer) >= self.size:
            self.older, self.newer = self.newer, {}

    def get(self, key: str) -> bool | None:
        return self.newer.get(key, self.older.get(key))
