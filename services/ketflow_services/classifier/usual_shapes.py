"""Finds the shapes that a stream's JSON records usually have. That saves time, and nothing else."""

import random
from collections.abc import Sequence
from contextlib import suppress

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
        lines, chunks, is_left = JsonLines(values), list[Chunk](), np.ones(len(values), bool)
        n_left = len(values)

        def read_with(reader: ShapeReader) -> int:
            fewest = _FEWEST_VALUES / (reader.shape.width + _VALUES_PER_RECORD)
            if n_left < fewest:
                return 0
            found = reader.shape.match(lines, is_left & (on_label_topic == reader.is_label))
            if len(found.records) < fewest:
                return 0
            try:
                chunk = reader.read(found, (found.records + start).tolist(), records)
            except Rejected:
                return 0
            is_whole = len(chunk.sources) == len(found.records)
            is_left[found.records if is_whole else np.array(chunk.sources, int) - start] = False
            chunks.append(chunk)
            self._readers.remove(reader)
            if 2 * len(chunk.sources) >= len(found.records):  # Else most are read twice.
                self._readers.insert(0, reader)
            return len(chunk.sources)

        for reader in list(self._readers):
            n_left -= read_with(reader)
        n_misses = self._n_misses
        while n_left and n_misses + n_left >= self._patience:
            n_misses -= self._patience
            self._patience = min(2 * self._patience, _MOST_MISSES)
            at = self._random.choice(is_left.nonzero()[0].tolist())
            with suppress(Rejected):
                reader = ShapeReader(values[at], self._rules, bool(on_label_topic[at]))
                self._readers[_MOST_SHAPES - 1 :] = [reader]
                n_left -= read_with(reader)
        self._n_misses = max(0, n_misses + n_left)
        return chunks, (is_left.nonzero()[0] + start).tolist() if n_left else []
