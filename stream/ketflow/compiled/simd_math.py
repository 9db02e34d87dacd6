"""Elementary functions on vectors, each within a few units of float32's last place."""

import math

from ketflow.compiled.jit import inline
from ketflow.compiled.simd import (
    Vector,
    any_lane,
    bits_as_number,
    bits_to_exponent,
    bits_to_sign,
    bits_xor,
    fma,
    fraction_of_turn,
    maximum,
    minimum,
    rint,
    select,
)

# Adding this rounds to a whole number and leaves that number in the low bits.
_ROUNDER = 1.5 * 2**23
# Each high part has so few bits that its product with a whole number in range is exact.
_PI_HIGH, _PI_MIDDLE = 3.140625, 0.0009675025939941406
_PI_LOW = math.pi - _PI_HIGH - _PI_MIDDLE
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH


@inline
def modulo_pi(x: Vector) -> tuple[Vector, Vector]:
    """What is left by the nearest multiple of pi, and that multiple's parity as a sign bit."""
    far = abs(x) > 8192.0
    if any_lane(far):
        x = select(far, fraction_of_turn(x) * math.tau, x)
    rounded = fma(x, 1 / math.pi, _ROUNDER)
    k = rounded - _ROUNDER
    return fma(k, -_PI_LOW, fma(k, -_PI_MIDDLE, fma(k, -_PI_HIGH, x))), bits_to_sign(rounded)


@inline
def sincos(x: Vector) -> tuple[Vector, Vector]:
    """Sine and cosine, to an absolute error under 4e-7 for angles up to 1e8."""
    r, sign = modulo_pi(x)
    # Polynomials fitted on [-pi / 2, pi / 2].
    q = r * r
    sine = fma(fma(fma(q, 2.59888668e-06, -0.000198060247), q, 0.00833300786), q, -0.166666566)
    cosine = fma(
        fma(fma(fma(q, -2.60697645e-07, 2.47614537e-05), q, -0.00138883946), q, 0.04166664),
        q,
        -0.499999995,
    )
    return bits_xor(fma(sine * q, r, r), sign), bits_xor(fma(cosine, q, 1.0), sign)


@inline
def exp(x: Vector) -> Vector:
    """e ** x, with x held to [-87, 88] so that the result is a normal, finite number."""
    x = minimum(maximum(x, -87.0), 88.0)
    rounded = fma(x, 1 / math.log(2), _ROUNDER + 127)
    k = rounded - (_ROUNDER + 127)
    r = fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, x))
    series = fma(fma(fma(fma(r, 1 / 720, 1 / 120), r, 1 / 24), r, 1 / 6), r, 0.5)
    return fma(fma(series, r, 1.0), r, 1.0) * bits_to_exponent(rounded)


@inline
def log(x: Vector) -> Vector:
    """The natural logarithm, for x from 1e-37 to 1e37."""
    k = rint(fma(bits_as_number(x), 2.0**-23, -127.0))
    mantissa = x * bits_to_exponent((_ROUNDER + 127) - k)
    r = (mantissa - 1.0) / (mantissa + 1.0)
    q = r * r
    series = fma(fma(fma(fma(q, 2 / 9, 2 / 7), q, 2 / 5), q, 2 / 3), q, 2.0)
    return fma(k, _LN2_HIGH, fma(k, _LN2_LOW, series * r))
