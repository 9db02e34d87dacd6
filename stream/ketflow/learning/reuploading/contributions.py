"""What each field and word adds to the log-odds of a class.

A row's angles are a sum over its fields, so leaving one out takes a known shift from them. The
circuit's gradient estimates the effect of every field at once. It misses large shifts, since a
confident row lies near the top of a sinusoid, so a term for the curvature says how much more each
field may add. The circuit is then run without each of the strongest few. `large_shifts` deals
with fields and words that hide each other.
"""

from typing import Any

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.backends.base import Program
from ketflow.compiled import simd
from ketflow.compiled.index import probe
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.products import affine
from ketflow.compiled.rows import add_scaled, dot
from ketflow.compiled.simd import pointer
from ketflow.data.columns import Kind
from ketflow.hashing import KIND_MASK
from ketflow.learning.reasons import SMALLEST, Contributions, Predicted, log_odds, strongest_fields
from ketflow.learning.reuploading import large_shifts
from ketflow.learning.reuploading.calibration import Calibration
from ketflow.learning.reuploading.large_shifts import LargeShifts
from ketflow.learning.reuploading.network import AVERAGE, Network

# The prior is seldom quite 0. Under this it is a reason only if no field is a stronger one.
_NOTABLE_PRIOR = 0.5
# From 1 to 4, the strongest field is found about equally often.
_CURVATURE = 2.0

_Dense = tuple[Floats, Floats, Ints, Ints]
"""The rows' inputs, their weights, and where each field's inputs start in the last array."""
_Sparse = tuple[Ints, Floats, Floats]
"""Each token's place in the last array, or -1, its height, and the tokens' angles."""


def contributions(
    network: Network,
    calibration: Calibration,
    program: Program,
    predicted: Predicted,
    n_checked: int,
) -> Contributions:
    rows, labels, probabilities, decisions = predicted
    readout, n_classes = network.readout[AVERAGE], probabilities.shape[1]
    first_tokens = np.full(len(rows.keys), -1)
    encoded = network.encoder.encode(rows, first_tokens)
    angles, tokens = network.angles(encoded), encoded.tokens
    expectations, pullback = program.differentiate(network.with_weights(angles))
    no_prior = calibration.without_prior(affine(expectations, readout), n_classes)
    upstream, curvatures = _slopes(
        no_prior, decisions, readout[:-1].T.copy(), calibration.inverse_temperature
    )

    field_keys, index, *by_field = network.encoder.inputs_by_field
    dense: Any = encoded.inputs, network.to_angles[AVERAGE], *by_field
    known = network.embedding.excerpt(tokens.ids)
    sparse = known.positions, tokens.heights * network.gains[0].take(tokens.groups), known.rows
    cells = rows.spans, rows.keys, first_tokens, tokens.starts, field_keys, index
    slopes = np.ascontiguousarray(pullback(upstream)[:, : angles.shape[1]])
    fields, highest, words, sizes, parts = _estimate(cells, dense, sparse, slopes, curvatures)

    checked = strongest_fields(rows.spans, fields, highest, decisions, n_checked)
    shifted, inputs, copy_labels = _without_each(angles, checked, parts[0], labels, dense, sparse)
    logits = affine(program.expectations(network.with_weights(shifted)), readout)
    without = calibration.probabilities(logits, inputs, copy_labels, n_classes)
    measured = fields.copy()
    priors = _measure(measured, checked, labels, decisions, probabilities, without, no_prior)
    found = Contributions(measured, _words(words, fields, highest, measured), priors, checked)

    def log_odds_at(copies: Floats, of_rows: Ints) -> Doubles:
        logits = affine(program.expectations(network.with_weights(copies)), readout)
        return _log_odds(calibration.without_prior(logits, n_classes), decisions[of_rows])

    row, cell, is_word = large_shifts.find(rows.spans, sizes, fields, decisions)
    if len(row):
        shifts = _shifts(row, parts[is_word, cell], dense, sparse)
        large = LargeShifts(row, cell, rows.keys[cell] & ~KIND_MASK, is_word > 0, shifts)
        whole = _log_odds(no_prior, decisions)
        hidden = large_shifts.correct(found, large, angles, whole, log_odds_at)
        # These rows have a stronger reason than a slight prior after all.
        priors[hidden[abs(priors[hidden]) < _NOTABLE_PRIOR]] = 0
    return found


def _words(words: Doubles, linear: Doubles, highest: Doubles, measured: Doubles) -> Doubles:
    """Estimates, with as much of the curvature as each word's field has shown."""
    low, high = words
    if len(cells := np.flatnonzero(high > low)):
        firsts = np.flatnonzero(highest)  # Only a field's first cell has a value.
        own = firsts[firsts.searchsorted(cells, "right") - 1]
        room = np.maximum(highest[own] - linear[own], SMALLEST)
        shown = ((measured[own] - linear[own]) / room).clip(0, 1)
        low[cells] += shown * (high - low)[cells]
    return np.asarray(low)


@kernel
def _slopes(
    shares: Doubles, decisions: Ints, by_class: Floats, scale: float
) -> tuple[Floats, Floats]:
    """The log-odds' gradient in the expectations, and the most that they may curve in the angles.

    An expectation is a sinusoid of each angle, so that is in proportion to the gradient's length.
    """
    upstream = np.zeros((len(shares), by_class.shape[1]), np.float32)
    curvatures = np.empty(len(shares), np.float32)
    for row, label in enumerate(decisions):
        others = 0.0
        for other in range(shares.shape[1]):
            others += shares[row, other] * (other != label)
        for other in range(len(by_class)):
            slope = 1.0 if other == label else -shares[row, other] / others
            add_scaled(upstream, row, by_class, other, np.float32(scale * slope))
        curvatures[row] = _CURVATURE * np.sqrt(dot(upstream, row, upstream, row, upstream.shape[1]))
    return upstream, curvatures


@inline
def _terms(dense: _Dense, sparse: _Sparse) -> Any:
    """As pointers: counting references to arrays would take most of `_shift`'s time."""
    (inputs, weights, input_starts, order), (positions, heights, angles) = dense, sparse
    of_inputs = pointer(inputs, 0), pointer(weights, 0), pointer(input_starts, 0), pointer(order, 0)
    of_tokens = pointer(positions, 0), pointer(heights, 0), pointer(angles, 0)
    return of_inputs, of_tokens, inputs.shape[1], weights.shape[1]


@inline
def _shift(row: int, field: int, start: int, stop: int, lane: int, terms: Any) -> Any:
    """What a field's inputs, unless it is -1, and these tokens add to 16 of a row's angles."""
    (inputs, weights, input_starts, order), (positions, heights, angles), n_inputs, width = terms
    shift = simd.splat(0)
    for token in range(start, stop):
        if positions[token] >= 0:
            term = simd.load_first(angles, positions[token] * (width + 2) + lane, width - lane)
            shift = simd.fma(term, heights[token], shift)
    if field >= 0:
        for place in range(input_starts[field], input_starts[field + 1]):
            term = simd.load_first(weights, order[place] * width + lane, width - lane)
            shift = simd.fma(term, inputs[row * n_inputs + order[place]], shift)
    return shift


@kernel
def _estimate(
    cells: tuple[Ints, Ints, Ints, Ints, Ints, Any],
    dense: _Dense,
    sparse: _Sparse,
    slopes: Floats,
    curvatures: Floats,
) -> tuple[Doubles, Doubles, Doubles, Floats, Ints]:
    """By cell: fields' estimates without and with curvature, and both for words. Then, for fields
    and for words, the squared length of the shift, and `_shift`'s parts.

    Each row is walked backwards, since a cell's tokens end where the next one's begin.
    """
    spans, keys, first_tokens, starts, fields, index = cells
    by_field, highest, by_word = np.zeros(len(keys)), np.zeros(len(keys)), np.zeros((2, len(keys)))
    sizes, parts = np.zeros((2, len(keys)), np.float32), np.empty((2, len(keys), 3), np.int64)
    terms, width = _terms(dense, sparse), slopes.shape[1]

    def loss(row: int, cell: int, is_word: int, field: int, start: int, stop: int) -> Any:
        linear = squares = simd.splat(0)
        for lane in range(0, width, simd.LANES):
            shift = _shift(row, field, start, stop, lane, terms)
            slope = simd.load_first(slopes, row * width + lane, width - lane)
            linear, squares = simd.fma(slope, shift, linear), simd.fma(shift, shift, squares)
        sizes[is_word, cell], parts[is_word, cell, 0] = simd.total(squares), field
        parts[is_word, cell, 1], parts[is_word, cell, 2] = start, stop
        return simd.total(linear), simd.total(simd.fma(squares, curvatures[row], linear))

    for row in range(len(spans)):
        at, token, end = 0, starts[row + 1], starts[row + 1]
        for cell in range(spans[row, 1] - 1, spans[row, 0] - 1, -1):
            first, field = first_tokens[cell], keys[cell] & ~KIND_MASK
            if first >= 0 and keys[cell] & KIND_MASK == Kind.WORD:  # the first of its field
                for word in range(first, token):
                    own = cell + word - first
                    by_word[0, own], by_word[1, own] = loss(row, own, 1, -1, word, word + 1)
            token = first if first >= 0 else token
            if cell == spans[row, 0] or keys[cell - 1] & ~KIND_MASK != field:
                at -= 1  # most often the field before, which saves a search
                if at < 0 or fields[at] != field:
                    at = index[probe(index, fields, field)]
                (by_field[cell], highest[cell]), end = loss(row, cell, 0, at, token, end), token
    return by_field, highest, by_word, sizes, parts


@kernel
def _shifts(rows: Ints, parts: Ints, dense: _Dense, sparse: _Sparse) -> Floats:
    terms, width = _terms(dense, sparse), dense[1].shape[1]
    shifts = np.empty((len(rows), width), np.float32)
    for at, row in enumerate(rows):
        for lane in range(0, width, simd.LANES):
            shift = _shift(row, parts[at, 0], parts[at, 1], parts[at, 2], lane, terms)
            simd.store_first(shifts, at * width + lane, shift, width - lane)
    return shifts


@kernel
def _log_odds(probabilities: Doubles, labels: Ints) -> Doubles:
    return np.array([log_odds(probabilities, row, labels[row]) for row in range(len(labels))])


@kernel
def _without_each(
    angles: Floats, checked: Ints, parts: Ints, labels: Ints, dense: _Dense, sparse: _Sparse
) -> tuple[Floats, Floats, Ints]:
    """Each row's angles and inputs without each checked field, and then whole if it has a label.

    The prior compares a row with the last labelled row before it.
    """
    (inputs, _, input_starts, order), terms = dense, _terms(dense, sparse)
    (n_rows, n_checked), width, n_inputs = checked.shape, angles.shape[1], inputs.shape[1]
    size, n = np.count_nonzero(checked >= 0) + np.count_nonzero(labels >= 0), 0
    # A whole vector is stored at a time, which is quicker, so spare rows take the overflow.
    to_angles = np.empty((size + simd.LANES, width), np.float32)
    to_inputs, to_labels = np.empty((size, n_inputs), np.float32), np.full(size, -1)
    for row in range(n_rows):
        for copy in range(n_checked + 1):
            cell = checked[row, copy] if copy < n_checked else -1
            field = start = stop = -1
            if cell >= 0:
                field, start, stop = parts[cell, 0], parts[cell, 1], parts[cell, 2]
            elif copy == n_checked and labels[row] >= 0:
                to_labels[n] = labels[row]
            else:
                continue
            for lane in range(0, width, simd.LANES):
                whole = simd.load_first(angles, row * width + lane, width - lane)
                shift = _shift(row, field, start, stop, lane, terms)
                simd.store(to_angles, n * width + lane, whole - shift)
            source, target = pointer(inputs, row * n_inputs), pointer(to_inputs, n * n_inputs)
            for at in range(n_inputs):
                target[at] = source[at]
            if field >= 0:
                for place in range(input_starts[field], input_starts[field + 1]):
                    target[order[place]] = 0
            n += 1
    return to_angles[:size], to_inputs, to_labels


@kernel
def _measure(
    fields: Doubles,
    checked: Ints,
    labels: Ints,
    decisions: Ints,
    probabilities: Doubles,
    without: Doubles,
    no_prior: Doubles,
) -> Doubles:
    """Replace the estimates of the checked fields. Returns the prior's contributions."""
    priors, copy = np.zeros(len(checked)), 0
    for row, label in enumerate(decisions):
        if label >= 0:
            whole, strongest = log_odds(probabilities, row, label), 0.0
            for cell in checked[row]:
                if cell >= 0:
                    fields[cell], copy = whole - log_odds(without, copy, label), copy + 1
                    strongest = max(strongest, fields[cell])
            prior = whole - log_odds(no_prior, row, label)
            priors[row] = prior if abs(prior) >= _NOTABLE_PRIOR or prior > strongest else 0.0
        copy += labels[row] >= 0
    return priors
