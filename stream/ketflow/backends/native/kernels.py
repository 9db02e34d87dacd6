"""The compiled entry points. Each takes the rows in tiles of 16.

Scratch memory holds, in order: one tile's columns (slots or outputs), its cells (angles or
bins), the adjoint state, and the tiles. A tile is each angle's cosine and sine, and the state.
"""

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
from ketflow.compiled.tiles import lanes_to_rows, rows_to_lanes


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


@kernel
def scratch_sizes(code: Plan) -> tuple[int, int]:
    """Floats of scratch memory that a call needs, and that each tile adds."""
    return _sizes(pointer(code, 0))


@kernel
def forward(code: Plan, angles: Floats, out: Floats, scratch: Floats, keep: bool) -> None:
    """Fill `out` with exact values. With `keep`, every tile stays in `scratch`."""
    plan = pointer(code, 0)
    n_rows, n_slots, n_outputs = len(angles), plan[layout.N_SLOTS], plan[layout.N_OUTPUTS]
    columns, cells, _, tile = _regions(plan, scratch)
    for row in range(0, n_rows, LANES):
        count = min(LANES, n_rows - row)
        rows_to_lanes(pointer(angles, row * n_slots), count, n_slots, columns)
        _fill_bins(plan, columns, tile, cells)
        stages.to_columns(_of_outputs(plan), cells, columns, n_outputs)
        lanes_to_rows(columns, pointer(out, row * n_outputs), count, n_outputs)
        if keep:
            tile = pointer(tile, _sizes(plan)[1])


@kernel
def evaluate(code: Plan, angles: Floats, out: Floats) -> None:
    """`forward` with its own scratch memory, which saves 5% of a call on one row."""
    shared, tile = _sizes(pointer(code, 0))
    # A literal False would compile `forward` a second time.
    forward(code, angles, out, np.empty(shared + tile, np.float32), bool(0))


@kernel
def evaluate_columns(code: Plan, angles: Floats, out: Floats, scratch: Floats) -> None:
    """`evaluate` for (slots, rows) angles and (outputs, rows) values, which need no transposing."""
    plan, (n_slots, n_rows) = pointer(code, 0), angles.shape
    columns, cells, _, tile = _regions(plan, scratch)
    for row in range(0, n_rows, LANES):
        count = min(LANES, n_rows - row)
        for slot in range(n_slots):
            store(columns, slot * LANES, load_first(angles, slot * n_rows + row, count))
        _fill_bins(plan, columns, tile, cells)
        stages.to_columns(_of_outputs(plan), cells, columns, len(out))
        for output in range(len(out)):
            store_first(out, output * n_rows + row, load(columns, output * LANES), count)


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
def backward(code: Plan, slopes: Floats, out: Floats, scratch: Floats) -> None:
    """Fill `out` with the slope of each angle, overwriting the tiles that `forward` kept."""
    plan = pointer(code, 0)
    n_rows, n_slots, n_outputs = len(slopes), plan[layout.N_SLOTS], plan[layout.N_OUTPUTS]
    columns, cells, adjoint, tile = _regions(plan, scratch)
    for row in range(0, n_rows, LANES):
        count = min(LANES, n_rows - row)
        rows_to_lanes(pointer(slopes, row * n_outputs), count, n_outputs, columns)
        stages.to_cells(_of_outputs(plan), columns, cells, plan[layout.N_BINS])
        stages.start_adjoint(plan, _state(plan, tile), cells, adjoint)
        evolution.unwind(plan, tile, _state(plan, tile), adjoint, cells)
        stages.to_columns(pointer(plan, plan[layout.OF_SLOTS]), cells, columns, n_slots)
        lanes_to_rows(columns, pointer(out, row * n_slots), count, n_slots)
        tile = pointer(tile, _sizes(plan)[1])
