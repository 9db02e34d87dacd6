"""Finds the shapes that a stream's JSON records usually have. That saves time, and nothing else."""

import random
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, filterfalse

import numpy as np

from ketflow.arrays import Bools
from ketflow_services.classifier.chunks import Chunk
from ketflow_services.classifier.events import EventRules, RecordLike
from ketflow_services.classifier.shaped import ShapeReader
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.json_shape import JsonLines

_MOST_SHAPES = 8
# A new shape is tried after ever more records that had none of the known ones.
_FEWEST_MISSES, _MOST_MISSES = 16, 4096
# Fewer values than this are read sooner one record at a time, where a record costs as much as 8.
_FEWEST_VALUES, _VALUES_PER_RECORD = 256, 8


class UsualShapes:
    def __init__(self, rules: EventRules) -> None:
        self._rules = rules
        self._readers: list[ShapeReader] = []
        """The one that was last of use comes first."""
        self._n_misses, self._patience = 0, _FEWEST_MISSES
        self._random = random.Random(0)

    def read(
        self, records: Sequence[RecordLike], start: int, values: list[bytes], on_label_topic: Bools
    ) -> tuple[list[Chunk], list[int]]:
        """Of the records from `start` on that have these values, where an empty one is no JSON.

        Returns a chunk for each shape, and the sources of the records that are left.
        """
        unread = _Unread(records, start, JsonLines(values), on_label_topic)
        for reader in list(self._readers):
            self._try(reader, unread)
        self._n_misses += unread.n_unknown
        while unread.n_unknown and self._n_misses >= self._patience:
            self._n_misses -= self._patience
            self._patience = min(2 * self._patience, _MOST_MISSES)
            n_unknown = unread.n_unknown
            at = self._random.choice(unread.is_unknown.nonzero()[0].tolist())
            with suppress(Rejected):
                reader = ShapeReader(values[at], self._rules, bool(on_label_topic[at]))
                self._readers[_MOST_SHAPES - 1 :] = [reader]
                self._try(reader, unread)
            self._n_misses = max(0, self._n_misses - n_unknown + unread.n_unknown)
        return unread.chunks, unread.sources()

    def _try(self, reader: ShapeReader, unread: "_Unread") -> None:
        if (share := unread.read(reader)) is not None:
            self._readers.remove(reader)
            if share >= 0.5:  # Else most of its records are read twice.
                self._readers.insert(0, reader)


class _Unread:
    def __init__(
        self, records: Sequence[RecordLike], start: int, lines: JsonLines, on_label_topic: Bools
    ) -> None:
        self.chunks: list[Chunk] = []
        self.n_unknown = n_records = len(on_label_topic)
        self.is_unknown = np.ones(n_records, bool)
        """Whether a record has had none of the shapes so far."""
        self._records, self._start, self._lines = records, start, lines
        self._on_label_topic = on_label_topic

    def read(self, reader: ShapeReader) -> float | None:
        """Returns the share of its shape's records that it could read, unless they are too few."""
        if not _is_worth(reader, self.n_unknown):
            return None
        is_wanted = self.is_unknown & (self._on_label_topic == reader.is_label)
        found = reader.shape.match(self._lines, is_wanted)
        self.is_unknown[found.records] = False
        self.n_unknown -= (n_found := len(found.records))
        if not _is_worth(reader, n_found):
            return None
        try:
            chunk = reader.read(found, (found.records + self._start).tolist(), self._records)
        except Rejected:
            return None
        self.chunks.append(chunk)
        return len(chunk.sources) / n_found

    def sources(self) -> list[int]:
        every = range(self._start, self._start + len(self.is_unknown))
        if sum([len(each.sources) for each in self.chunks]) == len(every):
            return []
        read = set(chain.from_iterable(each.sources for each in self.chunks))
        return list(filterfalse(read.__contains__, every))


def _is_worth(reader: ShapeReader, n_records: int) -> bool:
    return n_records * (reader.shape.width + _VALUES_PER_RECORD) >= _FEWEST_VALUES
