"""What comes before and after the passes, for a tile of 16 rows. Each number is a vector."""

from numba.cpython.unsafe.numbers import trailing_zeros

from ketflow.backends.native import layout
from ketflow.backends.native.evolution import Four, Two
from ketflow.compiled.jit import inline
from ketflow.compiled.simd import (
    LANES,
    Pointer,
    fma,
    from_bits,
    load,
    pointer,
    splat,
    store,
)
from ketflow.compiled.simd_math import modulo_pi, sincos
from ketflow.compiled.tiles import clear


@inline
def divide(memory: Pointer, n_vectors: int, divisor: int) -> None:
    for i in range(n_vectors):
        store(memory, i * LANES, load(memory, i * LANES) / divisor)


@inline
def half_angles(plan: Pointer, slots: Pointer, angles: Pointer, trig: Pointer) -> None:
    n_variable, constants = plan[layout.N_VARIABLE], pointer(plan, plan[layout.CONSTANTS])
    # A sum of large angles would lose digits. A whole turn changes only the state's sign.
    for at in range(plan[layout.N_SLOTS]):
        store(slots, at * LANES, modulo_pi(load(slots, at * LANES) * 0.5)[0])
    to_cells(pointer(plan, plan[layout.OF_SLOTS]), slots, angles, n_variable)
    for at in range(plan[layout.N_ANGLES]):
        cosine, sine = from_bits(constants[2 * at]), from_bits(constants[2 * at + 1])
        if at < n_variable:
            sine, cosine = sincos(load(angles, at * LANES) + from_bits(constants[2 * at]))
        store(trig, 2 * at * LANES, cosine)
        store(trig, (2 * at + 1) * LANES, sine)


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
def _sum_and_difference(cells: Pointer, gap: int) -> Two:
    a, b = load(cells, 0), load(cells, gap)
    return a + b, a - b


@inline
def _finish_four(cells: Pointer, step: int, values: Four) -> None:
    """Store their transform."""
    a, b, c, d = values
    a, b, c, d = a + c, b + d, a - c, b - d
    store(cells, 0, a + b)
    store(cells, step, a - b)
    store(cells, 2 * step, c + d)
    store(cells, 3 * step, c - d)


@inline
def _butterfly(transform: Pointer, all_cells: Pointer, index: int) -> None:
    """Up to three stages at once, since loads and stores cost more than the sums."""
    record = pointer(transform, layout.BUTTERFLIES + 3 * index)
    cells, step, size = pointer(all_cells, record[0]), record[1], record[2]
    if size == 8:
        gap = 4 * step
        a, b = _sum_and_difference(cells, gap), _sum_and_difference(pointer(cells, step), gap)
        c = _sum_and_difference(pointer(cells, 2 * step), gap)
        d = _sum_and_difference(pointer(cells, 3 * step), gap)
        _finish_four(cells, step, (a[0], b[0], c[0], d[0]))
        _finish_four(pointer(cells, gap), step, (a[1], b[1], c[1], d[1]))
    elif size == 4:
        four = load(cells, 0), load(cells, step), load(cells, 2 * step), load(cells, 3 * step)
        _finish_four(cells, step, four)
    else:
        a = _sum_and_difference(cells, step)
        store(cells, 0, a[0])
        store(cells, step, a[1])


@inline
def _add_terms(transform: Pointer, source: Pointer, target: Pointer, side: int) -> None:
    """`side` is 0 if the source holds the columns, and 1 if it holds the cells."""
    terms = pointer(transform, layout.BUTTERFLIES + 3 * transform[layout.N_BUTTERFLIES])
    for at in range(transform[layout.N_TERMS]):
        term = pointer(terms, 3 * at)
        to = term[1 - side]
        store(target, to, fma(load(source, term[side]), from_bits(term[2]), load(target, to)))


@inline
def to_columns(transform: Pointer, cells: Pointer, columns: Pointer, n_columns: int) -> None:
    for step in range(transform[layout.N_BUTTERFLIES]):
        _butterfly(transform, cells, step)
    clear(columns, n_columns)
    _add_terms(transform, cells, columns, 1)


@inline
def to_cells(transform: Pointer, columns: Pointer, cells: Pointer, n_cells: int) -> None:
    """The transpose of `to_columns`."""
    clear(cells, n_cells)
    _add_terms(transform, columns, cells, 0)
    for step in range(transform[layout.N_BUTTERFLIES] - 1, -1, -1):
        _butterfly(transform, cells, step)
