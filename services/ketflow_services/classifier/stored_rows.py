"""A waiting event's row is stored as its cells, so its features are read only once."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np

from ketflow.data.columns import plain_name
from ketflow.data.table import Table, spans_of
from ketflow.hashing import KIND_MASK, field_key
from ketflow_services.saved.store import SavedRow

_ITEM_BYTES = 8
_decode_names = msgspec.msgpack.Decoder(list[str]).decode


@lru_cache(maxsize=32)
def pack_names(names: tuple[str, ...]) -> bytes:
    return msgspec.msgpack.encode(sorted(map(plain_name, names)))


@lru_cache(maxsize=32)
def unpack_names(packed: bytes) -> dict[int, str]:
    """By `field_key`. The result is shared, so it must not be changed."""
    return {field_key(name): name for name in _decode_names(packed)}


class RowPacker:
    def __init__(self, table: Table) -> None:
        self._keys, self._values = table.keys.tobytes(), table.values.tobytes()
        self._starts, self._ends = (table.spans * _ITEM_BYTES).T.tolist()

    def pack(self, row: int, names: bytes) -> SavedRow:
        start, end = self._starts[row], self._ends[row]
        return SavedRow(names, self._keys[start:end], self._values[start:end])


def without_fields(row: SavedRow, paths: tuple[str, ...]) -> SavedRow:
    """Without the cells of these fields, and of all within them."""
    keys, unwanted = np.frombuffer(row.keys, np.int64), _fields_within(row.names, paths)
    is_kept = [key not in unwanted for key in (keys & ~KIND_MASK).tolist()]
    values = np.frombuffer(row.values)[is_kept]
    return SavedRow(row.names, keys[is_kept].tobytes(), values.tobytes())


@lru_cache(maxsize=32)
def _fields_within(names: bytes, paths: tuple[str, ...]) -> set[int]:
    starts = tuple(f"{path}." for path in paths)
    return {key for key, name in unpack_names(names).items() if f"{name}.".startswith(starts)}


def append_rows(table: Table, rows: Sequence[SavedRow]) -> Table:
    names, n_cells = dict(table.names), len(table.keys)
    for each in dict.fromkeys([row.names for row in rows]):
        names |= unpack_names(each)
    parts = [row.keys for row in rows]
    widths = np.fromiter(map(len, parts), np.int64, len(rows)) // _ITEM_BYTES
    spans = np.concatenate([table.spans, spans_of(widths) + n_cells])
    keys = np.frombuffer(bytearray().join([table.keys.data, *parts]), np.int64)
    values = np.frombuffer(bytearray().join([table.values.data, *[row.values for row in rows]]))
    return Table(names, spans, keys, values)
