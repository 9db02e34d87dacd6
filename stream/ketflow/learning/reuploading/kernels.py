"""The arithmetic around the circuit in a prediction or a training step.

BLAS sums in an order that depends on the size of the batch. These kernels do not, so a row's
prediction is the same to the bit however rows are chunked. Products, sums and the exponential
are written in SIMD intrinsics because plain loops take 2 to 4 times as long.
"""

from typing import Any

import numpy as np

from ketflow.arrays import Floats, Ints
from ketflow.compiled import simd, simd_math
from ketflow.compiled.jit import inline, kernel

_NEXT: Any = np.int64(1)  # a literal 1 would compile the product once more
_BETA_1 = 0.9
_BETA_2 = 0.99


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


@inline
def _n_vectors(width: int) -> int:
    return (width + simd.LANES - 1) // simd.LANES


@kernel
def _add_product(
    left: Floats, row_step: int, term_step: int, n_terms: int, right: Floats, out: Floats
) -> None:
    """out += left @ right, where left[i, k] is at i * row_step + k * term_step."""
    width, last = out.shape[1], len(out) - 1
    for at in range(0, width, simd.LANES):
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
    for at in range(0, width, simd.LANES):
        bias = simd.load_first(weights, n_inputs * width + at, width - at)
        for row in range(n_rows):
            simd.store_first(out, row * width + at, bias, width - at)
    _add_product(inputs, n_inputs, _NEXT, n_inputs, weights, out)
    return out


@kernel
def noisy_rows(inputs: Floats, rows: Ints, noise: Floats, starts: Ints, scale: Floats) -> Floats:
    """The chosen rows, each plus `scale` times the part of `noise` that begins at its start."""
    width = inputs.shape[1]
    out = np.empty((len(rows), width), np.float32)
    for i in range(len(rows)):
        for at in range(0, width, simd.LANES):
            lanes = width - at
            jitter = simd.load_first(noise, starts[i] + at, lanes)
            values = simd.load_first(inputs, rows[i] * width + at, lanes)
            values = simd.fma(simd.load_first(scale, at, lanes), jitter, values)
            simd.store_first(out, i * width + at, values, lanes)
    return out


@kernel
def cross_entropy_gradients(
    expectations: Floats, labels: Ints, weights: Floats, readout: Floats
) -> tuple[Floats, Floats]:
    """The weighted mean loss's gradients in the logits and in the expectations."""
    out = affine(expectations, readout)
    n_rows, n_classes = out.shape
    for row in range(n_rows):
        top = out[row, 0]
        for label in range(1, n_classes):
            top = max(top, out[row, label])
        for label in range(n_classes):
            # The floor keeps products clear of subnormal numbers, which are slow.
            out[row, label] = max(out[row, label] - top, np.float32(-20))
    for at in range(0, out.size, simd.LANES):
        left = out.size - at
        simd.store_first(out, at, simd_math.exp(simd.load_first(out, at, left)), left)
    for row in range(n_rows):
        total = np.float32(0)
        for label in range(n_classes):
            total += out[row, label]
        weight = weights[row] / np.float32(n_rows)
        share = weight / total
        for label in range(n_classes):
            out[row, label] *= share
        out[row, labels[row]] -= weight
    upstream = np.zeros_like(expectations)
    _add_product(out, n_classes, _NEXT, n_classes, readout[:-1].T.copy(), upstream)
    return out, upstream


@kernel
def adam_step(
    layer: Floats, inputs: Floats, upstream: Floats, learning_rate: float, l1: float, l2: float
) -> None:
    """Move an affine layer, stacked as (weights, momentum, variance), against its gradient.

    `upstream` is the gradient in the layer's outputs. The penalties are decoupled, as in AdamW,
    and leave the biases alone.
    """
    (n_rows, n_inputs), width = inputs.shape, upstream.shape[1]
    gradient = np.zeros((n_inputs + 1, width), np.float32)
    if width * _n_vectors(n_inputs) < n_inputs * _n_vectors(width):
        # A narrow layer would leave most lanes empty.
        turned = np.zeros((width, n_inputs), np.float32)
        _add_product(upstream, _NEXT, width, n_rows, inputs, turned)
        for at in range(n_inputs):
            for output in range(width):
                gradient[at, output] = turned[output, at]
    else:
        _add_product(inputs, _NEXT, n_inputs, n_rows, upstream, gradient[:-1])
    for at in range(0, width, simd.LANES):
        total = simd.splat(0)
        for row in range(n_rows):
            total += simd.load_first(upstream, row * width + at, width - at)
        simd.store_first(gradient, n_inputs * width + at, total, width - at)
    weights, momentum, variance = layer[0].ravel(), layer[1].ravel(), layer[2].ravel()
    rate, slopes = np.float32(learning_rate), gradient.ravel()
    for at in range(len(weights)):
        # The tiny term keeps both averages from decaying into subnormal numbers.
        slope = slopes[at] + np.float32(1e-15)
        momentum[at] += (slope - momentum[at]) * np.float32(1 - _BETA_1)
        variance[at] += (slope * slope - variance[at]) * np.float32(1 - _BETA_2)
        weights[at] -= rate * momentum[at] / (np.sqrt(variance[at]) + np.float32(1e-7))
    keep, trim = np.float32(1 - rate * l2), np.float32(rate * l1)
    for at in range(n_inputs * width):
        weights[at] = weights[at] * keep - min(max(weights[at], -trim), trim)
