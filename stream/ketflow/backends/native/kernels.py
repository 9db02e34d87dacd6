"""The compiled entry points. Each walks the rows in tiles of 16, in scratch memory of its own.

Scratch memory holds, in order: a tile's angles or outputs, its bins, the adjoint state, and the
tiles. A tile is a cosine and a sine for each rotation, and then the state.
"""

import numpy as np

from ketflow.arrays import Floats
from ketflow.backends.native import layout, stages
from ketflow.backends.native.plan import Plan
from ketflow.backends.sampling import draw_counts, row_key
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.simd import LANES, Pointer, aligned, keep_alive, pointer


@inline
def _edge_size(plan: Pointer) -> int:
    return int(max(plan[layout.N_SLOTS], plan[layout.N_OUTPUTS]) + LANES) * LANES


@inline
def _sizes(plan: Pointer) -> tuple[int, int]:
    shared = _edge_size(plan) + (1 + plan[layout.N_BINS] + plan[layout.STATE_SIZE]) * LANES
    return shared, (2 * plan[layout.N_ROTATIONS] + plan[layout.STATE_SIZE]) * LANES


@inline
def _regions(plan: Pointer, scratch: Floats) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    edge = aligned(scratch)
    bins = pointer(edge, _edge_size(plan))
    adjoint = pointer(bins, plan[layout.N_BINS] * LANES)
    return edge, bins, adjoint, pointer(adjoint, plan[layout.STATE_SIZE] * LANES)


@inline
def _state(plan: Pointer, tile: Pointer) -> Pointer:
    return pointer(tile, 2 * plan[layout.N_ROTATIONS] * LANES)


@inline
def _fill_bins(
    plan: Pointer, angles: Pointer, n_rows: int, edge: Pointer, tile: Pointer, bins: Pointer
) -> None:
    stages.rows_to_lanes(angles, n_rows, plan[layout.N_SLOTS], edge)
    stages.half_angles(plan, edge, tile)
    stages.evolve(plan, tile, _state(plan, tile))
    stages.measure(plan, _state(plan, tile), bins)


@kernel
def scratch_sizes(code: Plan) -> tuple[int, int]:
    """Floats of scratch memory that a call needs, and that each tile adds."""
    return _sizes(pointer(code, 0))


@kernel
def forward(code: Plan, angles: Floats, out: Floats, scratch: Floats, keep: bool) -> None:
    """Fill `out` with exact values. With `keep`, every tile stays in `scratch`."""
    plan = pointer(code, 0)
    n_rows, n_slots, n_outputs = len(angles), plan[layout.N_SLOTS], plan[layout.N_OUTPUTS]
    edge, bins, _, tile = _regions(plan, scratch)
    for row in range(0, n_rows, LANES):
        count = min(LANES, n_rows - row)
        _fill_bins(plan, pointer(angles, row * n_slots), count, edge, tile, bins)
        stages.bins_to_outputs(plan, bins, edge)
        stages.lanes_to_rows(edge, pointer(out, row * n_outputs), count, n_outputs)
        if keep:
            tile = pointer(tile, _sizes(plan)[1])


@kernel
def evaluate(code: Plan, angles: Floats, out: Floats) -> None:
    shared, tile = _sizes(pointer(code, 0))
    forward(code, angles, out, np.empty(shared + tile, np.float32), bool(0))


@kernel
def sample(code: Plan, angles: Floats, out: Floats, shots: int, seed: int) -> None:
    """Fill `out` with means over shots, all outputs of a row from the same shots."""
    plan = pointer(code, 0)
    n_rows, n_slots, n_outputs = len(angles), plan[layout.N_SLOTS], plan[layout.N_OUTPUTS]
    scratch = np.empty(_sizes(plan)[0] + _sizes(plan)[1], np.float32)
    edge, bins, _, tile = _regions(plan, scratch)
    for row in range(0, n_rows, LANES):
        count = min(LANES, n_rows - row)
        _fill_bins(plan, pointer(angles, row * n_slots), count, edge, tile, bins)
        for lane in range(count):
            key = row_key(seed, pointer(angles, (row + lane) * n_slots), n_slots)
            draw_counts(pointer(bins, lane), LANES, plan[layout.N_BINS], shots, key)
        stages.bins_to_outputs(plan, bins, edge)
        stages.divide(edge, n_outputs, shots)
        stages.lanes_to_rows(edge, pointer(out, row * n_outputs), count, n_outputs)
    keep_alive(scratch)


@kernel
def backward(code: Plan, slopes: Floats, out: Floats, scratch: Floats) -> None:
    """Fill `out` with the slope of each angle, using up the tiles that `forward` kept."""
    plan = pointer(code, 0)
    n_rows, n_slots, n_outputs = len(slopes), plan[layout.N_SLOTS], plan[layout.N_OUTPUTS]
    edge, bins, adjoint, tile = _regions(plan, scratch)
    for row in range(0, n_rows, LANES):
        count = min(LANES, n_rows - row)
        stages.rows_to_lanes(pointer(slopes, row * n_outputs), count, n_outputs, edge)
        stages.outputs_to_bins(plan, edge, bins)
        stages.weigh(plan, _state(plan, tile), bins, adjoint)
        stages.clear(edge, n_slots)
        stages.unwind(plan, tile, _state(plan, tile), adjoint, edge)
        stages.lanes_to_rows(edge, pointer(out, row * n_slots), count, n_slots)
        tile = pointer(tile, _sizes(plan)[1])
