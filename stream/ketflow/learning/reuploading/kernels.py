"""The arithmetic around the circuit in a prediction or a training step.

BLAS sums in an order that depends on the size of the batch. These kernels do not, so a row's
prediction is the same to the bit however rows are chunked.
"""

from typing import Any

import numpy as np

from ketflow.arrays import Floats, Ints
from ketflow.compiled import simd, simd_math
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.simd import LANES

_NEXT: Any = np.int64(1)  # a literal 1 would compile the product once more
_MOMENTUM = 0.9
_VARIANCE_MEMORY = 0.99


@inline
def _four(first: int, last: int, step: int) -> Any:
    """The offsets of four rows. Past the end, the last row is repeated."""
    return (
        min(first, last) * step,
        min(first + 1, last) * step,
        min(first + 2, last) * step,
        min(first + 3, last) * step,
    )


@inline
def _load_four(out: Any, rows: Any, lanes: int) -> Any:
    a, b = simd.load_first(out, rows[0], lanes), simd.load_first(out, rows[1], lanes)
    return a, b, simd.load_first(out, rows[2], lanes), simd.load_first(out, rows[3], lanes)


@inline
def _add_four(sums: Any, factor: Any, terms: Any, rows: Any) -> Any:
    a, b = simd.fma(factor, terms[rows[0]], sums[0]), simd.fma(factor, terms[rows[1]], sums[1])
    c, d = simd.fma(factor, terms[rows[2]], sums[2]), simd.fma(factor, terms[rows[3]], sums[3])
    return a, b, c, d


@inline
def _store_four(out: Any, rows: Any, sums: Any, lanes: int) -> None:
    for at in range(4):
        simd.store_first(out, rows[at], sums[at], lanes)


@kernel
def _add_product(
    left: Floats, row_step: int, term_step: int, n_terms: int, right: Floats, out: Floats
) -> None:
    """out += left @ right, where left[i, k] is at i * row_step + k * term_step."""
    width, last = out.shape[1], len(out) - 1
    for at in range(0, width, LANES):
        lanes, column = width - at, simd.pointer(out, at)
        # Eight independent sums keep the multipliers busy.
        for row in range(0, last + 1, 8):
            upper, lower = _four(row, last, row_step), _four(row + 4, last, row_step)
            upper_out, lower_out = _four(row, last, width), _four(row + 4, last, width)
            upper_sums = _load_four(column, upper_out, lanes)
            lower_sums = _load_four(column, lower_out, lanes)
            for k in range(n_terms):
                factor = simd.load_first(right, k * width + at, lanes)
                terms = simd.pointer(left, k * term_step)
                upper_sums = _add_four(upper_sums, factor, terms, upper)
                lower_sums = _add_four(lower_sums, factor, terms, lower)
            _store_four(column, upper_out, upper_sums, lanes)
            _store_four(column, lower_out, lower_sums, lanes)


@kernel
def affine(inputs: Floats, weights: Floats) -> Floats:
    """inputs @ weights, where the weights' last row is the bias."""
    (n_rows, n_inputs), width = inputs.shape, weights.shape[1]
    out = np.empty((n_rows, width), np.float32)
    for row in range(n_rows):
        for at in range(0, width, LANES):
            bias = simd.load_first(weights, n_inputs * width + at, width - at)
            simd.store_first(out, row * width + at, bias, width - at)
    _add_product(inputs, n_inputs, _NEXT, n_inputs, weights, out)
    return out


@kernel
def draw_batch(
    inputs: Floats, rows: Ints, noise: Floats, starts: Ints, strength: Floats, to_angles: Floats
) -> tuple[Floats, Floats]:
    """The chosen rows, each plus the stretch of `noise` at its start, and their angles."""
    width = inputs.shape[1]
    out = np.empty((len(rows), width), np.float32)
    for i in range(len(rows)):
        for at in range(0, width, LANES):
            value = simd.load_first(inputs, rows[i] * width + at, width - at)
            jitter = simd.load_first(noise, starts[i] + at, width - at)
            value = simd.fma(jitter, simd.load_first(strength, at, width - at), value)
            simd.store_first(out, i * width + at, value, width - at)
    return out, affine(out, to_angles[0])


@kernel
def cross_entropy_slopes(logits: Floats, labels: Ints, readout: Floats) -> Floats:
    """Turn `logits` into the mean loss's slopes in them; return its slopes in the expectations."""
    (n_rows, n_classes), n_observables = logits.shape, len(readout) - 1
    for row in range(n_rows):
        top, total = logits[row, 0], np.float32(0)
        for label in range(1, n_classes):
            top = max(top, logits[row, label])
        for label in range(n_classes):
            # The floor keeps products clear of subnormal numbers, which are slow.
            logits[row, label] = max(logits[row, label] - top, np.float32(-20))
    for at in range(0, logits.size, LANES):
        left = logits.size - at
        simd.store_first(logits, at, simd_math.exp(simd.load_first(logits, at, left)), left)
    for row in range(n_rows):
        total = np.float32(0)
        for label in range(n_classes):
            total += logits[row, label]
        share = np.float32(1 / n_rows) / total
        for label in range(n_classes):
            logits[row, label] *= share
        logits[row, labels[row]] -= np.float32(1 / n_rows)
    by_class = np.empty((n_classes, n_observables), np.float32)
    for label in range(n_classes):
        for observable in range(n_observables):
            by_class[label, observable] = readout[observable, label]
    out = np.zeros((n_rows, n_observables), np.float32)
    _add_product(logits, n_classes, _NEXT, n_classes, by_class, out)
    return out


@kernel
def adam_step(
    layer: Floats, inputs: Floats, slopes: Floats, rate: float, decay: float, sparsity: float
) -> None:
    """Move an affine layer, stacked as (weights, momentum, variance), against its gradient.

    `decay` shrinks weights in proportion and `sparsity` by a fixed amount. Biases feel neither.
    """
    (n_rows, n_inputs), width = inputs.shape, slopes.shape[1]
    gradient = np.zeros((n_inputs + 1, width), np.float32)
    _add_product(inputs, _NEXT, n_inputs, n_rows, slopes, gradient[:n_inputs])
    for at in range(0, width, LANES):
        total = simd.splat(0)
        for row in range(n_rows):
            total += simd.load_first(slopes, row * width + at, width - at)
        simd.store_first(gradient, n_inputs * width + at, total, width - at)
    size, biases = gradient.size, n_inputs * width
    for start, stop, keep, trim in (
        (0, biases, 1 - rate * decay, rate * sparsity),
        (biases, size, 1.0, 0.0),
    ):
        for at in range(start, stop, LANES):
            left = stop - at
            # The tiny terms keep both averages from decaying into subnormal numbers.
            slope = simd.load_first(gradient, at, left) + 1e-15
            momentum = simd.load_first(layer, size + at, left)
            variance = simd.load_first(layer, 2 * size + at, left)
            momentum += (slope - momentum) * (1 - _MOMENTUM)
            variance += (slope * slope - variance) * (1 - _VARIANCE_MEMORY)
            weight = simd.load_first(layer, at, left) * keep
            weight -= momentum * rate / (simd.sqrt(variance) + 1e-7)
            weight -= simd.minimum(simd.maximum(weight, -trim), trim)
            simd.store_first(layer, at, weight, left)
            simd.store_first(layer, size + at, momentum, left)
            simd.store_first(layer, 2 * size + at, variance, left)


@kernel
def train_readout(
    readout: Floats, expectations: Floats, labels: Ints, rate: float, decay: float
) -> Floats:
    """Take a step, and return the loss's slopes in the expectations from before it."""
    logits = affine(expectations, readout[0])
    slopes = cross_entropy_slopes(logits, labels, readout[0])
    adam_step(readout, expectations, logits, rate, decay, 0.0)
    return slopes
