"""Which fields the events have had, and which of the usual ones they have lost."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from ketflow.arrays import Bools
from ketflow.data.columns import MAX_FEATURES, Column, Kind
from ketflow.data.table import Table
from ketflow.hashing import KIND_MASK
from ketflow_services.saved.snapshot import SavedPresence

STRETCH = 1000
"""A field is usual once it has had a value for every other event of such a stretch."""


class FieldPresence:
    """It follows the first `MAX_FEATURES` names. Another thread may read it."""

    def __init__(self, saved: SavedPresence | None = None) -> None:
        self.state = saved or SavedPresence(0, {}, {}, [], [])

    def watch(self, tables: Sequence[Table], is_event: Bools | None) -> list[Table]:
        """`is_event` leaves out the rows of events that have waited, which show the past.

        Returns the other rows, in tables whose census has been taken.
        """
        state, done, counted = self.state, 0, []
        for table in tables:
            rows = table if is_event is None else table.take(is_event[done : done + len(table)])
            done += len(table)
            while n_rows := len(rows):
                room = STRETCH - state.n_events % STRETCH
                counted.append(rows if n_rows <= room else rows[:room])
                self._count(counted[-1])
                if n_rows < room:
                    break
                self._end_stretch()
                rows = rows[room:]
        return counted

    @property
    def vanished(self) -> list[str]:
        """Usual fields that have had no value for a whole stretch, or since, but for constants."""
        harmless = {*(name for name, _, _ in self.state.constants), *self.state.n_cells}
        return [name for name in self.state.missing if name not in harmless]

    def never_seen(self, names: Sequence[str]) -> list[str]:
        """None before the first stretch has ended."""
        known, n_cells = self.state.is_usual, self.state.n_cells
        if self.state.n_events < STRETCH or len(known) == MAX_FEATURES:
            return []
        return [name for name in names if name not in n_cells and name not in known]

    def _count(self, rows: Table) -> None:
        n_cells, census, names = self.state.n_cells, rows.census, rows.names
        for key, count in zip(census.keys.tolist(), census.n_cells.tolist(), strict=True):
            name = names[key & ~KIND_MASK]
            if name in n_cells or len(n_cells) < MAX_FEATURES:
                n_cells[name] = n_cells.get(name, 0) + count
        self._watch_constants(rows)
        self.state.n_events += len(rows)

    def _watch_constants(self, rows: Table) -> None:
        state = self.state
        if not state.n_events:
            first = tuple({each.name: each for each in reversed(rows[:1].columns)}.values())
            cells = zip(first, rows[:1].select(first)[0].tolist(), strict=True)
            state.constants = [(name, int(kind), value) for (name, kind), value in cells]
        if not state.constants:
            return
        values = rows.select(tuple(Column(name, Kind(kind)) for name, kind, _ in state.constants))
        is_same = values == [value for _, _, value in state.constants]
        if state.n_events >= STRETCH:
            is_same |= np.isnan(values)
        state.constants = list(compress(state.constants, is_same.all(axis=0)))

    def _end_stretch(self) -> None:
        state, known = self.state, self.state.is_usual
        for name, count in state.n_cells.items():
            if name in known or len(known) < MAX_FEATURES:
                known[name] = known.get(name, False) or 2 * count >= STRETCH
        is_whole = len(state.n_cells) < MAX_FEATURES
        missing = [name for name, usual in known.items() if usual and name not in state.n_cells]
        state.missing, state.n_cells = missing if is_whole else [], {}
