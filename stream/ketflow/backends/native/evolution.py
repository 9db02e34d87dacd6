"""A plan's passes over the state of one tile of 16 rows, forward and back.

`trig` holds the cosine and the sine of half of each angle.
"""

from numba.cpython.unsafe.numbers import trailing_zeros

from ketflow.backends.native import layout
from ketflow.compiled.jit import inline
from ketflow.compiled.simd import (
    LANES,
    Pointer,
    Vector,
    fma,
    from_bits,
    load,
    pointer,
    select,
    splat,
    store,
)

Two = tuple[Vector, Vector]
Four = tuple[Vector, Vector, Vector, Vector]

# Below float32's precision beside 1, and far from overflow as a divisor.
_LEAST_COSINE = 1e-9


@inline
def evolve(plan: Pointer, trig: Pointer, state: Pointer) -> None:
    store(state, 0, splat(1))
    for at in range(plan[layout.N_PASSES]):
        record = _record(plan, at)
        if record[layout.KIND] == layout.TURNS_TWICE:
            _turn_twice(record, trig, state)
        else:
            _turn(record, trig, state)


@inline
def unwind(plan: Pointer, trig: Pointer, state: Pointer, adjoint: Pointer, slopes: Pointer) -> None:
    """The adjoint method: undo each pass on both vectors, and fill in each angle's slope."""
    for at in range(plan[layout.N_PASSES] - 1, -1, -1):
        record = _record(plan, at)
        if record[layout.KIND] == layout.TURNS_TWICE:
            _undo_twice(record, trig, state, adjoint, slopes)
        else:
            _undo(record, trig, state, adjoint, slopes)


@inline
def _record(plan: Pointer, at: int) -> Pointer:
    return pointer(plan, layout.HEADER + at * layout.RECORD)


@inline
def _step(record: Pointer, place: int) -> int:
    return int(record[layout.STEPS + trailing_zeros(place + 1)])


@inline
def _places(record: Pointer, group: int) -> range:
    return range(group * record[layout.N_PLACES], (group + 1) * record[layout.N_PLACES])


@inline
def _cosine_and_sine(trig: Pointer, angle: int) -> Two:
    return load(trig, 2 * angle), load(trig, 2 * angle + LANES)


@inline
def _rotated(a: Vector, b: Vector, cosine: Vector, sine: Vector) -> Two:
    return fma(-sine, b, cosine * a), fma(sine, a, cosine * b)


@inline
def _sheared(a: Vector, b: Vector, tangent: Vector) -> Two:
    """A rotation in half the work, which leaves the pair divided by the cosine."""
    return fma(-tangent, b, a), fma(tangent, a, b)


@inline
def _turn(record: Pointer, trig: Pointer, state: Pointer) -> None:
    p, partner = 0, record[layout.PARTNER]
    for group in range(record[layout.N_GROUPS]):
        cosine, sine = _cosine_and_sine(trig, record[layout.ANGLE] + group * LANES)
        if record[layout.KIND] == layout.GROWS:
            for place in _places(record, group):
                old = p & ~partner
                a = load(state, old)
                store(state, old, cosine * a)
                store(state, old | partner, (sine if old == p else -sine) * a)
                p ^= _step(record, place)
        else:
            for place in _places(record, group):
                a, b = _rotated(load(state, p), load(state, p ^ partner), cosine, sine)
                store(state, p, a)
                store(state, p ^ partner, b)
                p ^= _step(record, place)


@inline
def _undo(
    record: Pointer, trig: Pointer, state: Pointer, adjoint: Pointer, slopes: Pointer
) -> None:
    p, partner, grows = 0, record[layout.PARTNER], record[layout.KIND] == layout.GROWS
    for group in range(record[layout.N_GROUPS]):
        angle = record[layout.ANGLE] + group * LANES
        cosine, sine = _cosine_and_sine(trig, angle)
        rising = falling = splat(0)
        for place in _places(record, group):
            q = p ^ partner
            a, b, u, v = load(state, p), load(state, q), load(adjoint, p), load(adjoint, q)
            rising, falling = fma(v, a, rising), fma(u, b, falling)
            if grows:
                # Only the index that the state had before this pass is kept.
                of_p, of_q = (cosine, sine) if p < q else (-sine, cosine)
                store(state, min(p, q), fma(of_q, b, of_p * a))
                store(adjoint, min(p, q), fma(of_q, v, of_p * u))
            else:
                (a, b), (u, v) = _rotated(a, b, cosine, -sine), _rotated(u, v, cosine, -sine)
                store(state, p, a)
                store(state, q, b)
                store(adjoint, p, u)
                store(adjoint, q, v)
            p ^= _step(record, place)
        store(slopes, angle, rising - falling)


@inline
def _factors(record: Pointer, trig: Pointer) -> tuple[Two, Vector, Two]:
    """The first turn's tangents, and the second's cosine and sines times the first's cosine."""
    cosine, sine = _cosine_and_sine(trig, record[layout.ANGLE])
    cosine = select(abs(cosine) < _LEAST_COSINE, _LEAST_COSINE, cosine)
    second_cosine, second_sine = _cosine_and_sine(trig, record[layout.SECOND_ANGLE])
    tangent, scaled = sine / cosine, second_sine * cosine
    return (
        (tangent, tangent * from_bits(record[layout.FIRST_SIGN])),
        second_cosine * cosine,
        (scaled, scaled * from_bits(record[layout.SECOND_SIGN])),
    )


@inline
def _load_four(memory: Pointer, p: int, x: int, y: int) -> Four:
    return load(memory, p), load(memory, p ^ x), load(memory, p ^ y), load(memory, p ^ x ^ y)


@inline
def _store_four(memory: Pointer, p: int, x: int, y: int, values: Four) -> None:
    store(memory, p, values[0])
    store(memory, p ^ x, values[1])
    store(memory, p ^ y, values[2])
    store(memory, p ^ x ^ y, values[3])


@inline
def _turn_twice(record: Pointer, trig: Pointer, state: Pointer) -> None:
    p, x, y = 0, record[layout.PARTNER], record[layout.SECOND_PARTNER]
    tangents, cosine, sines = _factors(record, trig)
    for group in range(record[layout.N_GROUPS]):
        for place in _places(record, group):
            a, b, c, d = _load_four(state, p, x, y)
            (a, b), (c, d) = _sheared(a, b, tangents[0]), _sheared(c, d, tangents[1])
            (a, c), (b, d) = _rotated(a, c, cosine, sines[0]), _rotated(b, d, cosine, sines[1])
            _store_four(state, p, x, y, (a, b, c, d))
            p ^= _step(record, place)
        sines = -sines[0], -sines[1]


@inline
def _undone(values: Four, tangents: Two, cosine: Vector, sines: Two) -> Four:
    a, b, c, d = values
    (a, c), (b, d) = _rotated(a, c, cosine, -sines[0]), _rotated(b, d, cosine, -sines[1])
    (a, b), (c, d) = _sheared(a, b, -tangents[0]), _sheared(c, d, -tangents[1])
    return a, b, c, d


@inline
def _plus_slope(total: Vector, state: Four, adjoint: Four, p: int, q: int) -> Vector:
    return fma(-adjoint[p], state[q], fma(adjoint[q], state[p], total))


@inline
def _undo_twice(
    record: Pointer, trig: Pointer, state: Pointer, adjoint: Pointer, slopes: Pointer
) -> None:
    p, x, y = 0, record[layout.PARTNER], record[layout.SECOND_PARTNER]
    tangents, cosine, sines = _factors(record, trig)
    first = other_first = by_second = splat(0)
    for group in range(record[layout.N_GROUPS]):
        second = other_second = splat(0)
        for place in _places(record, group):
            a, u = _load_four(state, p, x, y), _load_four(adjoint, p, x, y)
            second = _plus_slope(second, a, u, 0, 2)
            other_second = _plus_slope(other_second, a, u, 1, 3)
            a, u = _undone(a, tangents, cosine, sines), _undone(u, tangents, cosine, sines)
            first = _plus_slope(first, a, u, 0, 1)
            other_first = _plus_slope(other_first, a, u, 2, 3)
            _store_four(state, p, x, y, a)
            _store_four(adjoint, p, x, y, u)
            p ^= _step(record, place)
        second = fma(other_second, from_bits(record[layout.SECOND_SIGN]), second)
        by_second = by_second - second if group else second
        sines = -sines[0], -sines[1]
    by_first = fma(other_first, from_bits(record[layout.FIRST_SIGN]), first)
    store(slopes, record[layout.ANGLE], by_first)
    store(slopes, record[layout.SECOND_ANGLE], by_second)
