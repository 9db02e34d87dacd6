"""Decoded records, a stretch at a time, with their features read into one table."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ketflow.arrays import Ints
from ketflow.data.rows import read_rows
from ketflow.data.table import Table, concatenate, empty_table
from ketflow_services.classifier.events import Event

# A cell takes ten times the room in a dict that it takes in a table.
_MOST_CELLS = 1 << 16
_NO_ROWS = empty_table()


@dataclass
class Chunk:
    sources: list[int]
    """The index of each event's record in the input. They rise."""
    events: list[Event]
    rows: Ints
    """Each event's row in the table, or -1 for a late label or an event with a problem."""
    table: Table = _NO_ROWS
    is_full: bool = False

    @classmethod
    def take(cls, decoded: Iterable[tuple[int, Event]]) -> "Chunk":
        """Events that each follow their source, until they end or the chunk is full."""
        sources, events, rows, features, n_cells = [], [], [], list[dict[str, object]](), 0
        for source, event in decoded:
            sources.append(source)
            events.append(event)
            if event.features is None or event.problem:
                rows.append(-1)
                continue
            rows.append(len(features))
            features.append(event.features)
            if (n_cells := n_cells + len(event.features)) >= _MOST_CELLS:
                break
        table = concatenate(read_rows(features)) if features else _NO_ROWS
        return cls(sources, events, np.array(rows, np.int64), table, n_cells >= _MOST_CELLS)

    def __iter__(self) -> Iterator[tuple[int, Event, int]]:
        return zip(self.sources, self.events, self.rows.tolist(), strict=True)

    def before(self, source: int) -> "Chunk":
        part = slice(bisect_left(self.sources, source))
        return Chunk(self.sources[part], self.events[part], self.rows[part], self.table)


def in_chunks(decoded: Iterable[tuple[int, Event]]) -> Iterator[Chunk]:
    decoded = iter(decoded)
    while (chunk := Chunk.take(decoded)).events:
        yield chunk


def merged(chunks: list[Chunk]) -> Chunk:
    """In the order of their sources."""
    if len(chunks := [each for each in chunks if each.events] or chunks[:1]) == 1:
        return chunks[0]
    rows, tables, n_rows = [], [], 0
    for each in chunks:
        rows.append(np.where(each.rows < 0, -1, each.rows + n_rows) if n_rows else each.rows)
        tables += [each.table] if len(each.table) else []
        n_rows += len(each.table)
    sources = np.fromiter(chain.from_iterable(each.sources for each in chunks), np.int64)
    events, order = [*chain.from_iterable(each.events for each in chunks)], sources.argsort()
    in_order = list(map(events.__getitem__, order.tolist()))
    return Chunk(
        sources[order].tolist(), in_order, np.concatenate(rows)[order], concatenate(tables)
    )
