"""Matrix products.

BLAS sums in an order that depends on the size of the batch. These do not, so a row's prediction
is the same to the bit however rows are chunked.
"""

from typing import Any

import numpy as np

from ketflow.arrays import Floats
from ketflow.compiled.jit import kernel
from ketflow.compiled.rows import PAIR, load_pair, plus_scaled, store_pair
from ketflow.compiled.simd import LANES, has_room_for_pairs, pointer

ONE: Any = np.int64(1)
ZERO: Any = np.int64(0)
"""In place of literals, each of which would compile its callee once more."""


@kernel
def multiply(
    left: Floats,
    steps: tuple[int, int, int],
    right: Floats,
    out: Floats,
    sizes: tuple[int, int, int],
    has_bias: bool,
) -> None:
    """The corner of `out` becomes left @ right. `sizes` are its rows, its columns and the terms.

    With `steps` of (a, b, c), left[i, k] is the element a + b * i + c * k. With `has_bias`, each
    sum starts from the row of `right` that follows the terms.
    """
    (first, row_step, term_step), (n_rows, width, n_terms) = steps, sizes
    right_step, out_step = right.shape[1], out.shape[1]
    # Four rows by two registers: eight independent sums keep the multipliers busy.
    span = PAIR if has_room_for_pairs() else LANES
    for at in range(0, width, span):
        lanes = min(width - at, span)
        bias = load_pair(right, n_terms * right_step + at, lanes * has_bias)
        for row in range(0, n_rows, 4):
            # Past the end, the last row is repeated.
            i, j, k = min(row + 1, n_rows - 1), min(row + 2, n_rows - 1), min(row + 3, n_rows - 1)
            a = b = c = d = bias
            for term in range(n_terms):
                factors = load_pair(right, term * right_step + at, lanes)
                terms = pointer(left, first + term * term_step)
                a = plus_scaled(a, factors, terms[row * row_step])
                b = plus_scaled(b, factors, terms[i * row_step])
                c = plus_scaled(c, factors, terms[j * row_step])
                d = plus_scaled(d, factors, terms[k * row_step])
            store_pair(out, row * out_step + at, a, lanes)
            store_pair(out, i * out_step + at, b, lanes)
            store_pair(out, j * out_step + at, c, lanes)
            store_pair(out, k * out_step + at, d, lanes)


@kernel
def affine(inputs: Floats, weights: Floats) -> Floats:
    """inputs @ weights, where the weights' last row is the bias."""
    (n_rows, n_inputs), width = inputs.shape, weights.shape[1]
    out = np.empty((n_rows, width), np.float32)
    multiply(inputs, (ZERO, n_inputs, ONE), weights, out, (n_rows, width, n_inputs), bool(1))
    return out
