"""Shot noise and SPSA's directions, each a pure function of a seed and a row's angles."""

import math

import numpy as np

from ketflow.arrays import Floats
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.simd import Pointer, pointer

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LOG_FACTORIALS = np.array([math.lgamma(n + 1) for n in range(4097)])


@inline
def _mix(z: np.uint64) -> np.uint64:
    """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def _uniform(counter: np.uint64) -> tuple[float, np.uint64]:
    """A number strictly between 0 and 1, and the next counter."""
    return (float(np.int64(_mix(counter) >> np.uint64(12))) + 0.5) * 2.0**-52, counter + _GOLDEN


@inline
def row_key(seed: int, angles: Pointer, width: int) -> np.uint64:
    key = np.uint64(seed)
    for slot in range(width):
        # Adding zero makes -0.0 and 0.0 one angle.
        bits = np.float32(angles[slot] + np.float32(0)).view(np.uint32)
        key = (key ^ np.uint64(bits)) * _GOLDEN
        key ^= key >> np.uint64(32)
    return _mix(key)


@inline
def _log_factorial(n: int) -> float:
    return float(_LOG_FACTORIALS[n]) if n < len(_LOG_FACTORIALS) else math.lgamma(n + 1.0)


@inline
def _by_inversion(n: int, p: float, counter: np.uint64) -> tuple[int, np.uint64]:
    u, counter = _uniform(counter)
    if u < 1 - n * p:  # at most the chance of no success, and found without a power
        return 0, counter
    mass, odds, k = math.exp(n * math.log1p(-p)), p / (1 - p), 0
    while u > mass > 0 and k < n:
        u -= mass
        k += 1
        mass *= odds * (n - k + 1) / k
    return k, counter


@inline
def _by_rejection(n: int, p: float, counter: np.uint64) -> tuple[int, np.uint64]:
    """Hormann's BTRS, in "The generation of binomial random variates" (1993)."""
    spread = math.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p
    while True:
        u, counter = _uniform(counter)
        v, counter = _uniform(counter)
        u -= 0.5
        margin = 0.5 - abs(u)
        k = math.floor((2 * a / margin + b) * u + n * p + 0.5)
        if not 0 <= k <= n:
            continue
        if margin >= 0.07 and v <= 0.92 - 4.2 / b:
            return k, counter
        mode = math.floor((n + 1) * p)
        at_mode = _log_factorial(mode) + _log_factorial(n - mode)
        at_k = _log_factorial(k) + _log_factorial(n - k)
        height = v * (2.83 + 5.1 / b) * spread / (a / margin**2 + b)
        if math.log(height) <= at_mode - at_k + (k - mode) * math.log(p / (1 - p)):
            return k, counter


@inline
def _binomial(n: int, p: float, counter: np.uint64) -> tuple[int, np.uint64]:
    rare = max(min(p, 1 - p), 0.0)
    if n * rare < 10:
        k, counter = _by_inversion(n, rare, counter)
    else:
        k, counter = _by_rejection(n, rare, counter)
    return (k if p <= 0.5 else n - k), counter


@inline
def draw_counts(bins: Pointer, stride: int, n_bins: int, shots: int, counter: np.uint64) -> None:
    """Replace one row's probabilities by a multinomial draw, one binomial a bin."""
    remaining, last = 0.0, 0
    for outcome in range(n_bins):
        remaining += bins[outcome * stride]
        if bins[outcome * stride] > 0:
            last = outcome
    if not math.isfinite(remaining):
        return
    for outcome in range(last):
        weight, count = bins[outcome * stride], 0
        if shots and weight:
            count, counter = _binomial(shots, weight / max(remaining, weight), counter)
        bins[outcome * stride] = count
        remaining -= weight
        shots -= count
    bins[last * stride] = shots


@kernel
def draw_shots(angles: Floats, distributions: Floats, shots: int, seed: int) -> None:
    """Replace each row's probabilities, computed elsewhere, by counts."""
    n_slots, n_states = angles.shape[1], distributions.shape[1]
    for row in range(len(angles)):
        key = row_key(seed, pointer(angles, row * n_slots), n_slots)
        draw_counts(pointer(distributions, row * n_states), 1, n_states, shots, key)


@kernel
def draw_signs(angles: Floats, signs: Floats, seed: int) -> None:
    """Fill each row of `signs` with +1 and -1, unrelated to that row's shots."""
    for row in range(len(angles)):
        counter = row_key(~seed, pointer(angles, row * angles.shape[1]), angles.shape[1])
        for column in range(signs.shape[1]):
            u, counter = _uniform(counter)
            signs[row, column] = 1 if u < 0.5 else -1
