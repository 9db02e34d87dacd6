"""A training step, in the three parts that lie around the circuit's two runs.

Matrices are (columns, rows), so that a vector holds 16 rows and no lane is idle in a narrow layer.
Each side is padded to whole vectors. A row of the padding has weight 0.
"""

from typing import Any, NamedTuple

import numpy as np

from ketflow.arrays import Floats, Ints
from ketflow.compiled import simd, simd_math
from ketflow.compiled.index import mixed
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.products import ONE, ZERO, multiply
from ketflow.compiled.simd import LANES, load, store
from ketflow.compiled.tiles import padded, transpose_corner, zeros
from ketflow.learning.reuploading.network import AVERAGE, LATEST
from ketflow.learning.reuploading.token_training import TokenRows, adagrad_step, token_angles

NOISE_STARTS = 1 << 14

_MOMENTUM, _VARIANCE, _GRADIENT = 1, 2, 3
_BETA_1 = 0.9
_BETA_2 = 0.99


class Examples(NamedTuple):
    inputs: Floats
    labels: Ints
    weights: Floats
    order: Ints
    n_steps: int
    noise: Floats
    """Each showing of a row adds a part of this to its inputs, times `jitter`."""
    jitter: Floats
    seed: int


class Descent(NamedTuple):
    """How one layer learns. The penalties are decoupled, as in AdamW, and spare the biases."""

    rate: float
    l1: float = 0.0
    l2: float = 0.0


class Layer(NamedTuple):
    stack: Floats
    """The weights, Adam's momentum and variance, and the gradient: each (outputs, inputs)."""
    n_terms: int
    """The inputs, and a last one that is always 1, for the bias."""
    descent: Descent


class Minibatch(NamedTuple):
    to_angles: Layer
    ansatz: Layer
    readout: Layer
    inputs: Floats
    angles: Floats
    """The circuit's inputs and then its weights. On the way back, the gradient in them."""
    expectations: Floats
    logits: Floats
    """On the way back, the gradient in them."""
    by_expectation: Floats
    ones: Floats
    input_rows: Floats
    rows: Floats
    """Room for any other matrix as (rows, columns)."""


@kernel
def start(layers: Any, descents: Any, examples: Examples) -> Minibatch:
    """From a network's layers: to the angles, the ansatz's and the readout."""
    to_angles, ansatz = _turned(layers[0], descents[0]), _turned(layers[1], descents[1])
    readout, n_slots = _turned(layers[2], descents[2]), layers[0].shape[2]
    # With an odd number of vectors, a matrix's rows spread over all the sets of the cache.
    size = padded(len(examples.order) // examples.n_steps + 1) | LANES
    n_inputs, n_outputs = padded(to_angles.n_terms), padded(readout.n_terms)
    n_angles, n_classes = padded(n_slots + layers[1].shape[2]), layers[2].shape[2]
    expectations, input_rows, ones = zeros(n_outputs, size), zeros(size, n_inputs), zeros(size, ONE)
    for row in range(size):
        expectations[readout.n_terms - 1, row] = ones[row, 0] = 1
        input_rows[row, to_angles.n_terms - 1] = 1
    return Minibatch(
        to_angles,
        ansatz,
        readout,
        zeros(n_inputs, size),
        zeros(n_angles, size),
        expectations,
        zeros(n_classes, size),
        zeros(n_outputs, size),
        ones,
        input_rows,
        zeros(size, max(n_outputs, n_angles)),
    )


@kernel
def fill_angles(batch: Minibatch, examples: Examples, tokens: TokenRows, step: int) -> int:
    """Returns the step's number of rows."""
    first, n_rows = _part(examples, step)
    inputs, order, noise, jitter = examples.inputs, examples.order, examples.noise, examples.jitter
    rows, angles, width = batch.input_rows, batch.angles, inputs.shape[1]
    for row in range(n_rows):
        source, own = (
            order[first + row] * width,
            mixed(examples.seed + first + row) * NOISE_STARTS >> 32,
        )
        for at in range(0, width, LANES):
            values = simd.load_first(inputs, source + at, width - at)
            scale = simd.load_first(jitter, at, width - at)
            values = simd.fma(scale, load(noise, own + at), values)
            simd.store_first(rows, row * rows.shape[1] + at, values, width - at)
    transpose_corner(rows, batch.inputs, n_rows, width + 1)
    _apply(batch.to_angles, batch.inputs, angles, n_rows)
    n_slots, ansatz = batch.to_angles.stack.shape[1], batch.ansatz.stack
    for at in range(ansatz.shape[1]):
        angles[n_slots + at, :] = ansatz[LATEST, at, 0]
    if len(tokens.positions):
        transpose_corner(angles, batch.rows, n_slots, n_rows)
        token_angles(batch.rows, n_slots, order[first : first + n_rows], tokens)
        transpose_corner(batch.rows, angles, n_rows, n_slots)
    return n_rows


@kernel
def differentiate_loss(batch: Minibatch, examples: Examples, step: int) -> None:
    """The gradients of the weighted mean cross-entropy, in the logits and in the expectations."""
    (first, n_rows), logits, readout = _part(examples, step), batch.logits, batch.readout
    (n_classes, size), shares = logits.shape, batch.by_expectation[0]
    _apply(readout, batch.expectations, logits, n_rows)
    chosen, labels, weights = examples.order[first:], examples.labels, examples.weights
    for row in range(size):
        shares[row] = weights[chosen[row]] / np.float32(n_rows) if row < n_rows else 0
    for tile in range(0, n_rows, LANES):
        top, total = load(logits, tile), simd.splat(0)
        for at in range(tile + size, logits.size, size):
            top = simd.maximum(top, load(logits, at))
        for at in range(tile, logits.size, size):
            # The floor keeps products clear of subnormal numbers, which are slow.
            odds = simd_math.exp(simd.maximum(load(logits, at) - top, -20))
            store(logits, at, odds)
            total += odds
        share = load(shares, tile) / total
        for at in range(tile, logits.size, size):
            store(logits, at, load(logits, at) * share)
    for row in range(n_rows):
        logits[labels[chosen[row]], row] -= shares[row]
    steps, sizes = (ZERO, ONE, readout.stack.shape[2]), (readout.n_terms - 1, n_rows, n_classes)
    multiply(readout.stack[LATEST], steps, logits, batch.by_expectation, sizes, bool(0))


@kernel
def descend(batch: Minibatch, examples: Examples, tokens: TokenRows, step: int) -> None:
    """At a learning rate that falls to a tenth."""
    (first, n_rows), fall = _part(examples, step), 1 - 0.9 * step / examples.n_steps
    slopes, n_slots = batch.angles, batch.to_angles.stack.shape[1]
    _adam_step(batch.to_angles, slopes, batch.input_rows, n_rows, fall)
    _adam_step(batch.ansatz, slopes[n_slots:], batch.ones, n_rows, fall)
    transpose_corner(batch.expectations, batch.rows, batch.readout.n_terms, n_rows)
    _adam_step(batch.readout, batch.logits, batch.rows, n_rows, fall)
    if len(tokens.positions):
        transpose_corner(slopes, batch.rows, n_slots, n_rows)
        adagrad_step(batch.rows, n_slots, examples.order[first : first + n_rows], first, tokens)


@kernel
def finish(batch: Minibatch, layers: Any, averaging: float) -> bool:
    """Write the network's layers, and say whether they are finite."""
    total = 0.0
    for at, turned in enumerate((batch.to_angles, batch.ansatz, batch.readout)):
        layer, stack = layers[at], turned.stack
        for term in range(layer.shape[1]):
            for output in range(layer.shape[2]):
                weight, average = stack[LATEST, output, term], layer[AVERAGE, term, output]
                momentum, variance = stack[_MOMENTUM, output, term], stack[_VARIANCE, output, term]
                layer[LATEST, term, output], layer[_MOMENTUM, term, output] = weight, momentum
                layer[_VARIANCE, term, output] = variance
                layer[AVERAGE, term, output] += (weight - average) * np.float32(averaging)
                total += weight + momentum + variance
    return bool(np.isfinite(total))


@inline
def _part(examples: Examples, step: int) -> tuple[int, int]:
    """Where the step's rows start in the order, and their number."""
    size, n_steps = len(examples.order), examples.n_steps
    return step * size // n_steps, (step + 1) * size // n_steps - step * size // n_steps


@kernel
def _turned(layer: Floats, descent: Descent) -> Layer:
    _, n_terms, n_outputs = layer.shape
    stack = zeros(4 * n_outputs, padded(n_terms)).reshape((4, n_outputs, padded(n_terms)))
    for part in range(_GRADIENT):
        for term in range(n_terms):
            for output in range(n_outputs):
                stack[part, output, term] = layer[part, term, output]
    return Layer(stack, n_terms, descent)


@inline
def _apply(layer: Layer, inputs: Floats, out: Floats, n_rows: int) -> None:
    _, n_outputs, width = layer.stack.shape
    sizes = n_outputs, n_rows, layer.n_terms
    multiply(layer.stack[LATEST], (ZERO, width, ONE), inputs, out, sizes, bool(0))


@kernel
def _adam_step(layer: Layer, upstream: Floats, inputs: Floats, n_rows: int, fall: float) -> None:
    """`upstream` is the gradient in the layer's outputs, and `inputs` are (rows, inputs)."""
    stack, n_terms, (rate, l1, l2) = layer
    _, n_outputs, width = stack.shape
    steps, size = (ZERO, upstream.shape[1], ONE), n_outputs * width
    multiply(upstream, steps, inputs, stack[_GRADIENT], (n_outputs, n_terms, n_rows), bool(0))
    rate *= fall
    keep, trim = np.float32(1 - rate * l2), np.float32(rate * l1)
    for output in range(n_outputs):
        for term in range(0, width, LANES):
            at = output * width + term
            # The tiny term keeps both averages from decaying into subnormal numbers.
            slope = load(stack, _GRADIENT * size + at) + 1e-15
            momentum, variance = (
                load(stack, _MOMENTUM * size + at),
                load(stack, _VARIANCE * size + at),
            )
            momentum = simd.fma(slope - momentum, 1 - _BETA_1, momentum)
            variance = simd.fma(slope * slope - variance, 1 - _BETA_2, variance)
            weights = load(stack, at) - momentum * rate / (simd.sqrt(variance) + 1e-7)
            shrunk = weights * keep - simd.minimum(simd.maximum(weights, -trim), trim)
            store(stack, at, simd.select(simd.first(n_terms - 1 - term), shrunk, weights))
            store(stack, _MOMENTUM * size + at, momentum)
            store(stack, _VARIANCE * size + at, variance)
