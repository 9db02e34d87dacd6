"""Spark ML's vectors, which it writes to Parquet as structs."""

from typing import Any

import polars as pl

from ketflow.errors import InputError
from ketflow_services.classifier.names import quoted
from ketflow_services.files.sparse import MAX_FILLED

_FIELDS = ["type", "size", "indices", "values"]
_SPARSE, _DENSE = 0, 1


def is_vector(dtype: Any) -> bool:
    if dtype != pl.Struct or list(fields := dtype.to_schema()) != _FIELDS:
        return False
    return bool(fields["type"].is_integer() and fields["values"] == pl.List)


def by_index(vector: dict[str, Any], name: str) -> dict[str, Any]:
    """Zeros are treated as in any sparse row, whichever form Spark chose for this one."""
    kind, size, indices, values = vector.values()
    values = values or []
    if kind == _DENSE:
        size, indices = len(values), list(range(len(values)))
    if not (
        kind in (_SPARSE, _DENSE)
        and isinstance(size, int)
        and isinstance(indices, list)
        and all(isinstance(at, int) and 0 <= at < size for at in indices)
        and len(set(indices)) == len(indices) == len(values)
    ):
        raise InputError(f"the Spark vector {quoted(name)} has indices that do not fit it")
    listed = {str(at): value for at, value in zip(indices, values, strict=True) if value != 0}
    return listed if size > MAX_FILLED else dict.fromkeys(map(str, range(size)), 0.0) | listed
