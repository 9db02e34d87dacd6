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


@lru_cache(maxsize=64)
def pack_names(names: tuple[str, ...]) -> bytes:
    return msgspec.msgpack.encode(sorted(map(plain_name, names)))


@lru_cache(maxsize=64)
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


def unpack_rows(rows: Sequence[SavedRow], ignored: Collection[str]) -> Table:
    """Without the `ignored` fields, since the rules may have changed while the rows waited."""
    packed_names, keys, values = zip(*map(msgspec.structs.astuple, rows), strict=True)
    names: dict[int, str] = {}
    for each in dict.fromkeys(packed_names):
        names |= unpack_names(each)
    spans = spans_of(np.fromiter(map(len, keys), np.int64, len(keys)) // _ITEM_BYTES)
    cells = np.frombuffer(bytearray().join(keys), np.int64), np.frombuffer(bytearray().join(values))
    if unwanted := names.keys() & map(field_key, ignored):
        is_kept = ~np.isin(cells[0] & ~KIND_MASK, list(unwanted))
        spans, cells = np.append(0, is_kept.cumsum())[spans], (cells[0][is_kept], cells[1][is_kept])
    return Table(names, spans, *cells)
