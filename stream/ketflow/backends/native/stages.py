"""The stages of running a plan on one tile of 16 rows. Memory holds one vector per number."""

from numba.cpython.unsafe.numbers import trailing_zeros

from ketflow.backends.native import layout
from ketflow.compiled.jit import inline
from ketflow.compiled.simd import (
    LANES,
    Pointer,
    fma,
    from_bits,
    load,
    load_first,
    pointer,
    splat,
    store,
    store_first,
    transpose,
)
from ketflow.compiled.simd_math import sincos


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


@inline
def divide(memory: Pointer, n_vectors: int, divisor: int) -> None:
    for i in range(n_vectors):
        store(memory, i * LANES, load(memory, i * LANES) / divisor)


@inline
def _record(plan: Pointer, rotation: int) -> Pointer:
    return pointer(plan, layout.HEADER + rotation * layout.RECORD)


@inline
def half_angles(plan: Pointer, angles: Pointer, trig: Pointer) -> None:
    for rotation in range(plan[layout.N_ROTATIONS]):
        record = _record(plan, rotation)
        if record[layout.SLOT] < 0:
            sine, cosine = from_bits(record[layout.SINE]), from_bits(record[layout.COSINE])
        else:
            sine, cosine = sincos(load(angles, record[layout.SLOT]) * 0.5)
        store(trig, 2 * rotation * LANES, cosine)
        store(trig, (2 * rotation + 1) * LANES, sine)


@inline
def evolve(plan: Pointer, trig: Pointer, state: Pointer) -> None:
    store(state, 0, splat(1))
    for rotation in range(plan[layout.N_ROTATIONS]):
        record = _record(plan, rotation)
        cosine, sine = load(trig, 2 * rotation * LANES), load(trig, (2 * rotation + 1) * LANES)
        p, partner = record[layout.FIRST], record[layout.PARTNER]
        if record[layout.GROWS]:
            for pair in range(1, record[layout.N_PAIRS] + 1):
                old = p & ~partner
                a = load(state, old)
                store(state, old, cosine * a)
                store(state, old | partner, (sine if old == p else -sine) * a)
                p ^= record[layout.STEPS + trailing_zeros(pair)]
        else:
            for pair in range(1, record[layout.N_PAIRS] + 1):
                a, b = load(state, p), load(state, p ^ partner)
                store(state, p, fma(-sine, b, cosine * a))
                store(state, p ^ partner, fma(sine, a, cosine * b))
                p ^= record[layout.STEPS + trailing_zeros(pair)]


@inline
def unwind(plan: Pointer, trig: Pointer, state: Pointer, adjoint: Pointer, out: Pointer) -> None:
    """The adjoint method: undo each rotation on both vectors, and add its slope to `out`."""
    for rotation in range(plan[layout.N_ROTATIONS] - 1, -1, -1):
        record = _record(plan, rotation)
        cosine, sine = load(trig, 2 * rotation * LANES), load(trig, (2 * rotation + 1) * LANES)
        p, partner = record[layout.FIRST], record[layout.PARTNER]
        rising = falling = splat(0)
        if record[layout.GROWS]:
            for pair in range(1, record[layout.N_PAIRS] + 1):
                q = p ^ partner
                a, b, u, v = load(state, p), load(state, q), load(adjoint, p), load(adjoint, q)
                rising, falling = fma(v, a, rising), fma(u, b, falling)
                # Only the index that the state had before this rotation is kept.
                of_p, of_q = (cosine, sine) if p < q else (-sine, cosine)
                store(state, min(p, q), fma(of_q, b, of_p * a))
                store(adjoint, min(p, q), fma(of_q, v, of_p * u))
                p ^= record[layout.STEPS + trailing_zeros(pair)]
        else:
            for pair in range(1, record[layout.N_PAIRS] + 1):
                q = p ^ partner
                a, b, u, v = load(state, p), load(state, q), load(adjoint, p), load(adjoint, q)
                rising, falling = fma(v, a, rising), fma(u, b, falling)
                store(state, p, fma(sine, b, cosine * a))
                store(state, q, fma(-sine, a, cosine * b))
                store(adjoint, p, fma(sine, v, cosine * u))
                store(adjoint, q, fma(-sine, u, cosine * v))
                p ^= record[layout.STEPS + trailing_zeros(pair)]
        slot = record[layout.SLOT]
        if slot >= 0:
            store(out, slot, load(out, slot) + (rising - falling))


@inline
def measure(plan: Pointer, state: Pointer, bins: Pointer) -> None:
    """Each bin's probability."""
    members = pointer(plan, plan[layout.MEMBERS])
    per_bin = plan[layout.STATE_SIZE] >> trailing_zeros(plan[layout.N_BINS])
    for outcome in range(plan[layout.N_BINS]):
        weight = splat(0)
        for member in range(outcome * per_bin, (outcome + 1) * per_bin):
            a = load(state, members[member])
            weight = fma(a, a, weight)
        store(bins, outcome * LANES, weight)


@inline
def start_adjoint(plan: Pointer, state: Pointer, bins: Pointer, adjoint: Pointer) -> None:
    """The transpose of `measure`, halved: the half angles supply the other half."""
    members = pointer(plan, plan[layout.MEMBERS])
    shift = trailing_zeros(plan[layout.STATE_SIZE]) - trailing_zeros(plan[layout.N_BINS])
    for member in range(plan[layout.STATE_SIZE]):
        p = members[member]
        store(adjoint, p, load(state, p) * load(bins, (member >> shift) * LANES))


@inline
def _butterfly(plan: Pointer, bins: Pointer, step: int) -> None:
    pair = pointer(plan, plan[layout.BUTTERFLIES] + 2 * step)
    low, high = pair[0], pair[1]
    a, b = load(bins, low), load(bins, high)
    store(bins, low, a + b)
    store(bins, high, a - b)


@inline
def bins_to_outputs(plan: Pointer, bins: Pointer, outputs: Pointer) -> None:
    for step in range(plan[layout.N_BUTTERFLIES]):
        _butterfly(plan, bins, step)
    table = pointer(plan, plan[layout.OUTPUTS])
    for output in range(plan[layout.N_OUTPUTS]):
        store(outputs, output * LANES, load(bins, table[2 * output]) * table[2 * output + 1])


@inline
def outputs_to_bins(plan: Pointer, outputs: Pointer, bins: Pointer) -> None:
    """The transpose of `bins_to_outputs`."""
    clear(bins, plan[layout.N_BINS])
    table = pointer(plan, plan[layout.OUTPUTS])
    for output in range(plan[layout.N_OUTPUTS]):
        at = table[2 * output]
        store(bins, at, fma(load(outputs, output * LANES), table[2 * output + 1], load(bins, at)))
    for step in range(plan[layout.N_BUTTERFLIES] - 1, -1, -1):
        _butterfly(plan, bins, step)
