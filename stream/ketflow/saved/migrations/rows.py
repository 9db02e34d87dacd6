"""Migrations of stored rows, and the conversions of arrays that all migrations use."""

from typing import Any

import numpy as np

Body = dict[str, Any]


def read_array(stored: list[Any]) -> Any:
    dtype, shape, data = stored
    if dtype not in ("<f4", "<f8", "<i8"):
        raise ValueError("an array has an unknown type")
    return np.frombuffer(data, dtype).reshape(shape)


def stored_array(values: Any) -> list[Any]:
    return [values.dtype.str, values.shape, values.tobytes()]


def column_from_1(column: list[Any]) -> tuple[str, int]:
    """Whether it held categories becomes its kind: 0 for numbers, and 1 for categories."""
    name, is_category = column
    return name, int(is_category)


def table_from_1(table: Body, rows: Any = slice(None)) -> Body:
    """Format 1 had a value for every row and column, NaN where it was missing."""
    columns, values = list(map(column_from_1, table["columns"])), read_array(table["values"])
    if values.shape[1:] != (len(columns),) or len(values) > 1 << 20:
        raise ValueError("a table needs a value per column")
    order = sorted(range(len(columns)), key=lambda at: (columns[at][0].casefold(), columns[at]))
    values = values[rows][:, order]
    is_present = ~np.isnan(values)
    return {
        "columns": [columns[at] for at in order],
        "widths": stored_array(is_present.sum(axis=1)),
        "positions": stored_array(is_present.nonzero()[1].astype(np.int32)),
        "values": stored_array(values[is_present]),
    }


def blocks_from_1(body: Body) -> Body:
    blocks = {name: body[name] for name in ("labels", "classes")}
    for name in ("labelled", "unlabelled"):
        buffer = body[name]
        blocks[name] = buffer | {"table": table_from_1(buffer["table"], slice(buffer["n_rows"]))}
    return blocks | {"weights": [1.0] * len(body["labels"])}


def fields_from_1(columns: list[tuple[str, int]]) -> list[tuple[str, str, bool, str]]:
    kinds = dict(sorted(columns, reverse=True))
    return [(name, "category" if kinds[name] else "number", True, "") for name in sorted(kinds)]
