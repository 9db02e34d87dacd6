"""A tile is up to 16 rows, held as one vector for each column."""

from ketflow.compiled.jit import inline
from ketflow.compiled.simd import (
    LANES,
    Pointer,
    load,
    load_first,
    splat,
    store,
    store_first,
    transpose,
)


@inline
def rows_to_lanes(rows: Pointer, n_rows: int, width: int, lanes: Pointer) -> None:
    """Turn up to 16 rows into a vector per column, padded with zeros to 16 columns."""
    for column in range(0, width, LANES):
        for row in range(LANES):
            values = load_first(rows, row * width + column, width - column if row < n_rows else 0)
            store(lanes, (column + row) * LANES, values)
        transpose(lanes, column * LANES)


@inline
def lanes_to_rows(lanes: Pointer, rows: Pointer, n_rows: int, width: int) -> None:
    for column in range(0, width, LANES):
        transpose(lanes, column * LANES)
        for row in range(n_rows):
            values = load(lanes, (column + row) * LANES)
            store_first(rows, row * width + column, values, width - column)


@inline
def clear(memory: Pointer, n_vectors: int) -> None:
    for i in range(n_vectors):
        store(memory, i * LANES, splat(0))
