"""A waiting event's row is stored as its cells, so its features are read only once."""

from collections.abc import Collection, Sequence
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


def append_rows(table: Table, rows: Sequence[SavedRow], ignored: Collection[str]) -> Table:
    """Without their `ignored` fields, since the rules may have changed while the rows waited."""
    names, n_cells = dict(table.names), len(table.keys)
    for each in dict.fromkeys([row.names for row in rows]):
        names |= unpack_names(each)
    parts = [row.keys for row in rows]
    widths = np.fromiter(map(len, parts), np.int64, len(rows)) // _ITEM_BYTES
    spans = np.concatenate([table.spans, spans_of(widths) + n_cells])
    keys = np.frombuffer(bytearray().join([table.keys.data, *parts]), np.int64)
    values = np.frombuffer(bytearray().join([table.values.data, *[row.values for row in rows]]))
    if unwanted := names.keys() & map(field_key, ignored):
        is_kept = ~np.isin(keys & ~KIND_MASK, list(unwanted))
        is_kept[:n_cells] = True
        spans, keys, values = np.append(0, is_kept.cumsum())[spans], keys[is_kept], values[is_kept]
    return Table(names, spans, keys, values)
