"""The features of events that have one shape. They stay in columns, with no dict for a row."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import msgspec
import numpy as np

from ketflow.data.cells import pack_numbers, pack_values, unpack
from ketflow.data.columns import name_order
from ketflow.data.table import Table
from ketflow.hashing import field_key
from ketflow_services.classifier.stored_rows import pack_names
from ketflow_services.formats.json_shape import Matches

_NUMBERS = frozenset({float, int, bool, type(None)})


class Layout:
    def __init__(self, columns: dict[str, int]) -> None:
        """For each feature, its column in the shape."""
        self.column_of = {name: columns[name] for name in sorted(columns, key=name_order)}
        self.columns = np.array(list(self.column_of.values()), np.int64)
        self.names = {field_key(name): name for name in self.column_of}
        self.fields = np.array(list(self.names), np.int64)
        self.packed_names = pack_names(tuple(columns))


@dataclass
class ShapedRows:
    layout: Layout
    found: Matches
    values: dict[int, list[Any]]
    """By column, at least those that `found` has not read."""

    def table(self) -> Table:
        """What `read_rows` gives for the same rows as dicts."""
        layout, texts = self.layout, {}
        numbers = self.found.numbers.take(layout.columns, axis=1)
        for at in (~self.found.is_read[layout.columns]).nonzero()[0].tolist():
            texts[at] = values = self.values[layout.columns[at]]
            if _NUMBERS.issuperset(map(type, values)):
                with suppress(OverflowError):
                    numbers[:, at] = values
                    del texts[at]
        if not texts:
            return Table.of_matrix(layout.names, layout.fields, numbers)
        (n_rows, width), packed = numbers.shape, []
        for is_text, group in groupby(range(width), texts.__contains__):
            places = list(group)
            if is_text:
                packed += [pack_values(texts[at], ()) for at in places]
            else:
                packed.append(pack_numbers(numbers.T[places[0] : places[-1] + 1].ravel()))
        cells, counts = np.frombuffer(b"".join(packed)), np.full(n_rows, width)
        return Table(layout.names, *unpack(cells, layout.fields, counts, True))


class ShapedRow(msgspec.Struct, gc=False):
    """One of them, for the few uses of a single event's features."""

    rows: ShapedRows
    at: int

    def get(self, name: str) -> Any:
        rows = self.rows
        if (column := rows.layout.column_of[name]) in rows.values:
            return rows.values[column][self.at]
        number = rows.found.numbers.item(self.at, column)
        return None if math.isnan(number) else number

    def items(self) -> Iterator[tuple[str, Any]]:
        names = self.rows.layout.column_of
        return zip(names, map(self.get, names), strict=True)


EventFeatures = dict[str, Any] | ShapedRow
