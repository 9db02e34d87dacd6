"""The compiled entry points. Each walks the rows in tiles of 16, with scratch memory of its own."""

from ketflow.arrays import Floats
from ketflow.backends.native import layout, stages
from ketflow.backends.native.jit import inline, kernel
from ketflow.backends.native.plan import Plan
from ketflow.backends.native.sampling import draw_counts, row_key
from ketflow.backends.native.simd import LANES, Pointer, aligned, pointer


@inline
def _tile_size(plan: Pointer) -> int:
    """Floats in a tile: a cosine and a sine for each rotation, and then the state."""
    return int(2 * plan[layout.N_ROTATIONS] + plan[layout.STATE_SIZE]) * LANES


@inline
def _edge_size(plan: Pointer) -> int:
    """Floats to hold a tile's angles or its outputs, with room to transpose them."""
    return int(max(plan[layout.N_SLOTS], plan[layout.N_OUTPUTS]) + LANES) * LANES


@inline
def _state(plan: Pointer, tile: Pointer) -> Pointer:
    return pointer(tile, 2 * plan[layout.N_ROTATIONS] * LANES)


@inline
def _run_tile(plan: Pointer, angles: Pointer, n_rows: int, edge: Pointer, tile: Pointer) -> None:
    stages.rows_to_lanes(angles, n_rows, plan[layout.N_SLOTS], edge)
    stages.half_angles(plan, edge, tile)
    stages.evolve(plan, tile, _state(plan, tile))


@kernel
def forward(
    code: Plan, angles: Floats, out: Floats, scratch: Floats, keep: bool, shots: int, seed: int
) -> None:
    """Fill `out`. With `keep`, every tile stays in `scratch`. With `shots`, outputs are counts."""
    plan = pointer(code, 0)
    n_rows, n_slots, n_outputs = len(angles), plan[layout.N_SLOTS], plan[layout.N_OUTPUTS]
    edge = aligned(scratch)
    bins = pointer(edge, _edge_size(plan))
    tile = pointer(bins, (plan[layout.N_BINS] + plan[layout.STATE_SIZE]) * LANES)
    for row in range(0, n_rows, LANES):
        count = min(LANES, n_rows - row)
        _run_tile(plan, pointer(angles, row * n_slots), count, edge, tile)
        stages.measure(plan, _state(plan, tile), bins)
        for lane in range(count if shots else 0):
            key = row_key(seed, pointer(angles, (row + lane) * n_slots), n_slots)
            draw_counts(pointer(bins, lane), plan[layout.N_BINS], shots, key)
        stages.bins_to_outputs(plan, bins, edge)
        stages.lanes_to_rows(edge, pointer(out, row * n_outputs), count, n_outputs)
        if keep:
            tile = pointer(tile, _tile_size(plan))


@kernel
def backward(code: Plan, slopes: Floats, out: Floats, scratch: Floats) -> None:
    """Fill `out` with the slope of each angle, using up the tiles that `forward` kept."""
    plan = pointer(code, 0)
    n_rows, n_slots, n_outputs = len(slopes), plan[layout.N_SLOTS], plan[layout.N_OUTPUTS]
    edge = aligned(scratch)
    bins = pointer(edge, _edge_size(plan))
    adjoint = pointer(bins, plan[layout.N_BINS] * LANES)
    tile = pointer(adjoint, plan[layout.STATE_SIZE] * LANES)
    for row in range(0, n_rows, LANES):
        count = min(LANES, n_rows - row)
        stages.rows_to_lanes(pointer(slopes, row * n_outputs), count, n_outputs, edge)
        stages.outputs_to_bins(plan, edge, bins)
        stages.weigh(plan, _state(plan, tile), bins, adjoint)
        stages.clear(edge, n_slots)
        stages.unwind(plan, tile, _state(plan, tile), adjoint, edge)
        stages.lanes_to_rows(edge, pointer(out, row * n_slots), count, n_slots)
        tile = pointer(tile, _tile_size(plan))


def scratch_sizes(plan: Plan) -> tuple[int, int]:
    """Floats of scratch memory that a call needs, and that each tile adds."""
    header = plan[: layout.HEADER].tolist()
    vectors = 1 + header[layout.N_BINS] + header[layout.STATE_SIZE]
    return _edge_size.py_func(header) + vectors * LANES, _tile_size.py_func(header)  # type: ignore[attr-defined]
