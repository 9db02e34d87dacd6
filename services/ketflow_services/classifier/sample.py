"""Which events go on waiting once a limit is reached, and how many each then stands for.

An event draws a level, whatever it holds: a quarter reach level 1, a sixteenth level 2, and so on.
Each level waits four times as long as the one below. So the newest events are all kept, some are
kept however late their labels come, and the chance of having been kept is known. Weighting by its
inverse (Horvitz and Thompson, 1952) keeps a class whose labels come sooner from gaining by it.
"""

from collections.abc import Iterator

from ketflow_services.saved.store import SavedWaiting
from ketflow_services.store.table import Table

N_LEVELS = 12
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def level_of(number: int) -> int:
    """Multiples of the golden ratio spread evenly over the events of any period."""
    zeros = 64 - (number * _GOLDEN_RATIO & 0xFFFF_FFFF_FFFF_FFFF).bit_length()
    return zeros >> 1 if zeros < 2 * N_LEVELS else N_LEVELS - 1


class Sample:
    """Over a table in which an entry's queue, modulo `N_LEVELS`, is its level."""

    def __init__(self, table: Table[SavedWaiting], cut_offs: list[int]) -> None:
        self._table = table
        self.cut_offs = cut_offs
        """For each level, the number up to which its events have been dropped."""

    def weight(self, entry: SavedWaiting) -> int:
        lost_levels = 0
        for cut_off in self.cut_offs[: entry.queue % N_LEVELS]:
            if cut_off < entry.number:
                break
            lost_levels += 1
        return 1 << 2 * lost_levels

    def drop(self, n_entries: int, n_bytes: int) -> Iterator[tuple[bytes, SavedWaiting]]:
        """Remove at least this much, starting with what is oldest for its level."""
        table, end, oldest = self._table, self._table.totals.n_added + 1, 0.0
        goal = table.n_entries - n_entries, table.totals.n_bytes - n_bytes

        def order(queue: int, time: int, number: int) -> float:
            return (number - end) / (1 << 2 * (queue % N_LEVELS))

        for rank, key, entry in table.drain(order):
            oldest = rank
            table.remove(key, entry)
            yield key, entry
            if table.n_entries <= goal[0] and table.totals.n_bytes <= goal[1]:
                break
        old = self.cut_offs or [0] * N_LEVELS
        self.cut_offs = [max(at, int(end + oldest * 4**level)) for level, at in enumerate(old)]
