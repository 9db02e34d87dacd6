"""A tile is up to 16 rows, held as one vector for each column."""

import numpy as np

from ketflow.arrays import Floats
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.simd import (
    LANES,
    Pointer,
    first,
    load,
    load_first,
    pointer,
    select,
    splat,
    store,
    store_first,
    transpose,
)


@inline
def rows_to_lanes(rows: Pointer, n_rows: int, width: int, lanes: Pointer) -> None:
    """Turn up to 16 rows into a vector per column. `lanes` needs room for blocks of 16 columns."""
    if n_rows == 1:  # Transposing would be a twentieth of a single row's whole cost.
        for column in range(width):
            store(lanes, column * LANES, select(first(1), rows[column], 0))
        return
    for column in range(0, width, LANES):
        for row in range(LANES):
            values = load_first(rows, row * width + column, width - column if row < n_rows else 0)
            store(lanes, (column + row) * LANES, values)
        block = pointer(lanes, column * LANES)
        transpose(block, LANES, block, LANES)


@inline
def lanes_to_rows(lanes: Pointer, rows: Pointer, n_rows: int, width: int) -> None:
    if n_rows == 1:
        for column in range(width):
            rows[column] = pointer(lanes, column * LANES)[0]
        return
    for column in range(0, width, LANES):
        block = pointer(lanes, column * LANES)
        transpose(block, LANES, block, LANES)
        for row in range(n_rows):
            values = load(lanes, (column + row) * LANES)
            store_first(rows, row * width + column, values, width - column)


@inline
def clear(memory: Pointer, n_vectors: int) -> None:
    for i in range(n_vectors):
        store(memory, i * LANES, splat(0))


@inline
def padded(size: int) -> int:
    """Up to whole vectors."""
    return (size + LANES - 1) // LANES * LANES


@kernel
def zeros(n_rows: int, width: int) -> Floats:
    """A matrix that starts on a cache line, since a vector across two takes twice as long."""
    memory = np.zeros(n_rows * width + LANES, np.float32)
    start = -np.int64(memory.ctypes.data) % (4 * LANES) // 4
    return memory[start : start + n_rows * width].reshape((n_rows, width))


@kernel
def transpose_corner(source: Floats, target: Floats, n_rows: int, width: int) -> None:
    """In whole blocks, for which both matrices must have room."""
    source_step, target_step = source.shape[1], target.shape[1]
    for row in range(0, n_rows, LANES):
        for column in range(0, width, LANES):
            block = pointer(source, row * source_step + column)
            transpose(block, source_step, pointer(target, column * target_step + row), target_step)
