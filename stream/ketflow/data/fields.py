"""Declared types, which override what a field's values suggest."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.checks import one_of
from ketflow.compiled.index import build_index, mixed, probe
from ketflow.compiled.jit import inline, kernel
from ketflow.data.columns import Kind, name_order, plain_name
from ketflow.data.table import Table
from ketflow.data.times import epoch_seconds
from ketflow.errors import InputError
from ketflow.hashing import KIND_MASK, field_key

FieldType = Literal["number", "category", "text", "time", "time:dmy", "time:mdy"]
FIELD_TYPES: tuple[FieldType, ...] = get_args(FieldType)

_NUMBER, _CATEGORY, _TEXT, _TIME, _DAY_FIRST, _MONTH_FIRST = range(len(FIELD_TYPES))
_epoch_seconds = inline(epoch_seconds)


AMBIGUOUS = (
    "its day and month are ambiguous, so only the hour of such a time is used; "
    "declare it time:dmy or time:mdy"
)

_TYPE_OF_KIND = {
    Kind.NUMBER: "number",
    Kind.CATEGORY: "category",
    Kind.TIME: "time",
    Kind.CLOCK: "time",
    Kind.DAY_FIRST: "time",
}


class FieldUse(NamedTuple):
    name: str
    type: str
    used: bool
    note: str
    """Why it is not used, or not in full."""


def inferred_types(rows: Table) -> dict[str, tuple[str, str]]:
    """Each field's type and a note, by what most of its cells are. Every cell counts as it is."""
    n_cells: dict[str, tuple[tuple[int, int], ...]] = {}
    for key, count in zip(rows.census.keys.tolist(), rows.census.n_cells.tolist(), strict=True):
        name = rows.names[key & ~KIND_MASK]
        n_cells[name] = (*n_cells.get(name, ()), (key & KIND_MASK, count))
    return {name: _inferred_type(n_cells[name]) for name in sorted(n_cells, key=name_order)}


@lru_cache(maxsize=64)  # Most fields of a table have the same counts.
def _inferred_type(cells_by_kind: tuple[tuple[int, int], ...]) -> tuple[str, str]:
    counts, totals = dict(cells_by_kind), dict.fromkeys(["time", "number", "category"], 0)
    for kind, name in _TYPE_OF_KIND.items():
        totals[name] += counts.get(kind, 0)
    commonest = max(totals, key=totals.__getitem__)
    if not totals[commonest] and Kind.WORD in counts:
        commonest = "set"
    elif commonest == "category" and counts.get(Kind.WORD, 0) > 2 * totals[commonest]:
        commonest = "text"
    return commonest, AMBIGUOUS if Kind.DAY_FIRST in counts else ""


def check_fields(fields: object) -> dict[str, FieldType]:
    """The declarations as plain values, by name."""
    if fields is None:
        return {}
    if not isinstance(fields, Mapping):
        raise InputError(f"fields maps names to types, and is not a {type(fields).__name__}")
    return {
        plain_name(name): one_of(f"the type of {name!r}", kind, FIELD_TYPES)
        for name, kind in sorted(fields.items(), key=lambda pair: str(pair[0]))
    }


class Fields:
    def __init__(self, types: Mapping[str, FieldType]) -> None:
        self.types = types
        self._keys = np.array(list(map(field_key, types)), np.int64)
        self._types = np.array([FIELD_TYPES.index(each) for each in types.values()], np.int64)

    def describe(self, uses: list[FieldUse]) -> list[FieldUse]:
        """With the declared types, and with the declared fields that are not among `uses`."""
        absent = self.types.keys() - {each.name for each in uses}
        return [each._replace(type=self.types.get(each.name, each.type)) for each in uses] + [
            FieldUse(name, self.types[name], False, "no recent row has such a value of it")
            for name in sorted(absent)
        ]

    def apply(self, rows: Table) -> Table:
        """The rows with each declared field's cells of its type. Other values of it are missing."""
        if not self.types:
            return rows
        rows = rows.compact()
        return Table(
            rows.names, *_convert(rows.spans, rows.keys, rows.values, self._keys, self._types)
        )


@inline
def _converted(
    declared: int, kind: int, value: float, is_first: bool, is_set: bool
) -> tuple[int, float]:
    """The cell's new kind and value. The kind is -1 if it goes."""
    if declared == _NUMBER:
        return Kind.NUMBER.value if kind in (Kind.NUMBER.value, Kind.DIGITS.value) else -1, value
    if declared < _TIME:
        if kind == Kind.NUMBER:
            return Kind.CATEGORY.value, float(mixed(np.float64(value + 0.0).view(np.int64)))
        if is_set:
            return kind, value
        if is_first:
            return Kind.CATEGORY.value, value
        is_word = declared == _TEXT and kind in (Kind.WORD.value, Kind.ALIAS.value)
        return Kind.WORD.value if is_word else -1, value
    if kind == Kind.NUMBER:
        seconds = np.floor(_epoch_seconds(value))
        return Kind.TIME.value if abs(seconds) < 1e11 else -1, seconds
    if kind >= Kind.DAY_FIRST and kind <= Kind.MONTH_FIRST and declared != _TIME:
        is_meant = (kind == Kind.DAY_FIRST) == (declared == _DAY_FIRST)
        return Kind.TIME.value if is_meant else -1, value
    return kind if kind >= Kind.TIME and kind <= Kind.MONTH_FIRST else -1, value


@kernel
def _convert(
    spans: Ints, keys: Ints, values: Doubles, fields: Ints, types: Ints
) -> tuple[Ints, Ints, Doubles]:
    """In place, for a compact table."""
    index, n = build_index(fields, len(fields)), 0
    for row in range(len(spans)):
        start, before, is_set = spans[row, 0], 1, False
        spans[row, 0] = n
        for cell in range(start, spans[row, 1]):
            field, kind, value = keys[cell] & ~KIND_MASK, keys[cell] & KIND_MASK, values[cell]
            at = index[probe(index, fields, field)]
            if at >= 0:
                is_set = kind == Kind.WORD and (is_set or field != before)
                kind, value = _converted(types[at], kind, value, field != before, is_set)
            keys[n], values[n], before = field | kind, value, field
            n += kind >= 0
        spans[row, 1] = n
    return spans, keys[:n], values[:n]
