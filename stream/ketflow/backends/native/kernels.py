"""The compiled entry points. Each takes the rows in tiles of 16.

Scratch memory holds, in order: one tile's columns (slots or outputs), its cells (angles or
bins), the adjoint state, and the tiles. A tile is each angle's cosine and sine, and the state.
"""

from typing import Any

import numpy as np

from ketflow.arrays import Floats
from ketflow.backends.native import evolution, layout, stages
from ketflow.backends.native.plan import Plan
from ketflow.backends.sampling import draw_counts, row_key
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.simd import (
    LANES,
    Pointer,
    aligned,
    load,
    load_first,
    pointer,
    store,
    store_first,
)
from ketflow.compiled.tiles import lanes_to_rows, padded, rows_to_lanes

BY_ROW: Any = np.False_
BY_COLUMN: Any = np.True_
"""Matrices are (rows, columns) or else (columns, at least the rows), which needs no transposing."""


@inline
def _columns_size(plan: Pointer) -> int:
    return int(max(plan[layout.N_SLOTS], plan[layout.N_OUTPUTS]) + LANES) * LANES


@inline
def _cells_size(plan: Pointer) -> int:
    return int(max(plan[layout.N_ANGLES], plan[layout.N_BINS])) * LANES


@inline
def _sizes(plan: Pointer) -> tuple[int, int]:
    shared = _columns_size(plan) + _cells_size(plan) + (1 + plan[layout.STATE_SIZE]) * LANES
    return shared, (2 * plan[layout.N_ANGLES] + plan[layout.STATE_SIZE]) * LANES


@inline
def _regions(plan: Pointer, scratch: Floats) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    columns = aligned(scratch)
    cells = pointer(columns, _columns_size(plan))
    adjoint = pointer(cells, _cells_size(plan))
    return columns, cells, adjoint, pointer(adjoint, plan[layout.STATE_SIZE] * LANES)


@inline
def _state(plan: Pointer, tile: Pointer) -> Pointer:
    return pointer(tile, 2 * plan[layout.N_ANGLES] * LANES)


@inline
def _fill_bins(plan: Pointer, columns: Pointer, tile: Pointer, cells: Pointer) -> None:
    stages.half_angles(plan, columns, cells, tile)
    evolution.evolve(plan, tile, _state(plan, tile))
    stages.measure(plan, _state(plan, tile), cells)


@inline
def _of_outputs(plan: Pointer) -> Pointer:
    return pointer(plan, plan[layout.OF_OUTPUTS])


@inline
def _read(
    matrix: Floats, row: int, count: int, width: int, by_column: bool, lanes: Pointer
) -> None:
    if by_column:
        for column in range(width):
            store(lanes, column * LANES, load_first(matrix, column * matrix.shape[1] + row, count))
    else:
        rows_to_lanes(pointer(matrix, row * width), count, width, lanes)


@inline
def _write(
    lanes: Pointer, matrix: Floats, row: int, count: int, width: int, by_column: bool
) -> None:
    if by_column:
        for column in range(width):
            store_first(matrix, column * matrix.shape[1] + row, load(lanes, column * LANES), count)
    else:
        lanes_to_rows(lanes, pointer(matrix, row * width), count, width)


@kernel
def tile_size(code: Plan) -> int:
    """The floats of scratch memory that each tile takes."""
    return _sizes(pointer(code, 0))[1]


@kernel
def scratch_for(code: Plan, n_rows: int) -> Floats:
    """With room to keep the states of this many rows."""
    shared, tile = _sizes(pointer(code, 0))
    return np.empty(shared + tile * max(1, padded(n_rows) // LANES), np.float32)


@kernel
def forward(
    code: Plan, angles: Floats, out: Floats, scratch: Floats, n_rows: int, by_column: bool
) -> None:
    """Fill `out` with exact values. If `scratch` has room for every tile, they all stay there."""
    plan = pointer(code, 0)
    (shared, size), n_outputs = _sizes(plan), plan[layout.N_OUTPUTS]
    columns, cells, _, tile = _regions(plan, scratch)
    keeps = (len(scratch) - shared) // size * LANES >= n_rows
    for row in range(0, n_rows, LANES):
        count = min(LANES, n_rows - row)
        _read(angles, row, count, plan[layout.N_SLOTS], by_column, columns)
        _fill_bins(plan, columns, tile, cells)
        stages.to_columns(_of_outputs(plan), cells, columns, n_outputs)
        _write(columns, out, row, count, n_outputs, by_column)
        tile = pointer(tile, size * keeps)


@kernel
def evaluate(code: Plan, angles: Floats, by_column: bool) -> Floats:
    n_rows, n_outputs = angles.shape[int(by_column)], np.int64(code[layout.N_OUTPUTS])
    out = np.empty((n_outputs, n_rows) if by_column else (n_rows, n_outputs), np.float32)
    forward(code, angles, out, scratch_for(code, min(n_rows, 1)), n_rows, by_column)
    return out


@kernel
def sample(code: Plan, angles: Floats, out: Floats, scratch: Floats, shots: int, seed: int) -> None:
    """Fill `out` with means over shots, all outputs of a row from the same shots."""
    plan = pointer(code, 0)
    n_rows, n_slots, n_outputs = len(angles), plan[layout.N_SLOTS], plan[layout.N_OUTPUTS]
    columns, cells, _, tile = _regions(plan, scratch)
    for row in range(0, n_rows, LANES):
        count = min(LANES, n_rows - row)
        rows_to_lanes(pointer(angles, row * n_slots), count, n_slots, columns)
        _fill_bins(plan, columns, tile, cells)
        for lane in range(count):
            key = row_key(seed, pointer(angles, (row + lane) * n_slots), n_slots)
            draw_counts(pointer(cells, lane), LANES, plan[layout.N_BINS], shots, key)
        stages.to_columns(_of_outputs(plan), cells, columns, n_outputs)
        stages.divide(columns, n_outputs, shots)
        lanes_to_rows(columns, pointer(out, row * n_outputs), count, n_outputs)


@kernel
def backward(
    code: Plan, slopes: Floats, out: Floats, scratch: Floats, n_rows: int, by_column: bool
) -> None:
    """Fill `out` with the slope of each angle, overwriting the tiles that `forward` kept."""
    plan = pointer(code, 0)
    n_slots, n_outputs = plan[layout.N_SLOTS], plan[layout.N_OUTPUTS]
    columns, cells, adjoint, tile = _regions(plan, scratch)
    for row in range(0, n_rows, LANES):
        count = min(LANES, n_rows - row)
        _read(slopes, row, count, n_outputs, by_column, columns)
        stages.to_cells(_of_outputs(plan), columns, cells, plan[layout.N_BINS])
        stages.start_adjoint(plan, _state(plan, tile), cells, adjoint)
        evolution.unwind(plan, tile, _state(plan, tile), adjoint, cells)
        stages.to_columns(pointer(plan, plan[layout.OF_SLOTS]), cells, columns, n_slots)
        _write(columns, out, row, count, n_slots, by_column)
        tile = pointer(tile, _sizes(plan)[1])
