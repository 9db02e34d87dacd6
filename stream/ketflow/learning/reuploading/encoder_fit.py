"""Chooses an encoder's inputs and their scaling from a sample of rows."""

from collections.abc import Container
from functools import lru_cache
from itertools import compress
from operator import attrgetter

import numpy as np

from ketflow.arrays import Bools, Doubles, Ints
from ketflow.compiled.jit import kernel
from ketflow.data.columns import Column, Columns, Kind, in_row_order
from ketflow.data.table import Table
from ketflow.hashing import KIND_MASK
from ketflow.learning.reuploading.encoding import Encoder, Input, Shape

NARROW = 128
"""Among more numbers than this, those that are seldom there, or seldom not 0, are sparse."""

_DENSE_SHARE = 0.05
_RAMP_BUDGET = 128
_RAMPS_PER_COLUMN = 6
_MIN_SIGHTINGS = 2
_FIT_ROWS = 512
# Scaling stays put until it is this far out, so that the weights keep their meaning.
_TOLERANCE = 0.25
_LARGEST = 1e150
_OTHER_KINDS = range(Kind.CATEGORY, Kind.MONTH_FIRST)


def refit(encoder: Encoder, sample: Table, declared: Container[str] = ()) -> Encoder:
    """`encoder` itself, if it still fits. A `declared` number is never a code."""
    known: dict[Column, list[Input]] = {}
    for each in encoder.inputs:
        known.setdefault(each.column, []).append(each)
    numbers = in_row_order(map(sample.column, _dense_numbers(sample, _DENSE_SHARE)))
    keys = sample.census.keys.tolist()
    others = in_row_order(sample.column(key) for key in keys if key & KIND_MASK in _OTHER_KINDS)
    sample = sample.take(np.arange(0, len(sample), -(-len(sample) // _FIT_ROWS)))
    ordered = sample.select(numbers).T.copy()
    ordered.clip(-_LARGEST, _LARGEST, out=ordered).sort()
    inputs = sorted(_numeric_inputs(numbers, ordered, known), key=attrgetter("shape"))
    is_code = _are_codes(ordered)
    codes = tuple(each for each in compress(numbers, is_code) if each.name not in declared)
    is_count = (ordered[:, 0] > 0) & np.isnan(ordered[:, len(sample) * 9 // 10])
    fitted = Encoder(tuple(inputs), numbers, codes, tuple(compress(numbers, is_count)), others)
    return encoder if fitted == encoder else fitted


def lacks_a_number(encoder: Encoder, block: Table) -> bool:
    """Whether a refit would clearly give inputs to a number that has none."""
    known = {column.key for column in encoder.quantities}
    return not known.issuperset(_dense_numbers(block, 5 * _DENSE_SHARE))


def _dense_numbers(rows: Table, share: float) -> list[int]:
    keys, _, n_nonzero = rows.census
    is_dense = keys & KIND_MASK == Kind.NUMBER
    if np.count_nonzero(is_dense) > NARROW:
        is_dense &= n_nonzero >= share * len(rows)
    return list(keys[is_dense].tolist())


def _numeric_inputs(
    columns: Columns, ordered: Doubles, known: dict[Column, list[Input]]
) -> list[Input]:
    counts, centres, scales = (each.tolist() for each in _describe(ordered))
    n_ramps = min(_RAMPS_PER_COLUMN, _RAMP_BUDGET // max(1, len(columns)))
    inputs = []
    for at, column in enumerate(columns):
        count, centre, scale = counts[at], centres[at], scales[at]
        before = known.get(column, [])
        scaled = [each for each in before if each.shape <= Shape.RAMP]
        if scale and not (scaled and _still_fits(scaled[0], centre, scale)):
            scaled = [Input(column, Shape.NUMBER, 0, centre, 1 / scale)]
            scaled += _ramps(column, ordered[at, :count], n_ramps, scale)
        inputs += scaled
        presence = Input(column, Shape.PRESENCE)
        if _MIN_SIGHTINGS <= count <= ordered.shape[1] - _MIN_SIGHTINGS or presence in before:
            inputs.append(presence)
    return inputs


def _still_fits(number: Input, centre: float, scale: float) -> bool:
    shift, ratio = abs(centre - number.centre) * number.gain, scale * number.gain
    return shift < _TOLERANCE and 1 / (1 + _TOLERANCE) < ratio < 1 + _TOLERANCE


def _ramps(column: Column, ordered: Doubles, n_ramps: int, scale: float) -> list[Input]:
    if n_ramps < 2:
        return []
    knots = ordered.take(_knots(len(ordered), n_ramps)).tolist()
    ramps = [
        Input(column, Shape.RAMP, k, (knots[k] + knots[k + 1]) / 2, 2 / (knots[k + 1] - knots[k]))
        for k in range(n_ramps)
        if knots[k + 1] - knots[k] > scale * 1e-9
    ]
    return ramps if len(ramps) > 1 else []


@lru_cache(maxsize=16)
def _knots(n_values: int, n_ramps: int) -> Ints:
    return np.array(
        [round((n_values - 1) * (0.02 + 0.96 * k / n_ramps)) for k in range(n_ramps + 1)]
    )


@kernel
def _are_codes(ordered: Doubles) -> Bools:
    """Whole numbers. Two values need no tokens: their one input tells them apart."""
    found = np.empty(len(ordered), np.bool_)
    for column, values in enumerate(ordered):
        n_steps = n_fractions = 0
        for at, value in enumerate(values):
            n_steps += value > values[max(at - 1, 0)]
            n_fractions += value > np.floor(value)
        found[column] = n_steps > 1 and not n_fractions
    return found


@kernel
def _describe(ordered: Doubles) -> tuple[Ints, Doubles, Doubles]:
    """Each sorted row's count, mean and deviation. The outer 1% are pulled in."""
    n_columns, n_rows = ordered.shape
    counts, centres, scales = (
        np.zeros(n_columns, np.int64),
        np.zeros(n_columns),
        np.zeros(n_columns),
    )
    for column in range(n_columns):
        values, count = ordered[column], n_rows
        while count and np.isnan(values[count - 1]):
            count -= 1
        counts[column] = count
        if not count:
            continue
        tail = (count + 79) // 100
        low, high = values[tail], values[count - 1 - tail]
        if low == high:
            low, high = values[0], values[count - 1]
        middle, total, squares = values[count // 2], 0.0, 0.0
        for at in range(count):
            value = min(max(values[at], low), high) - middle
            total += value
            squares += value * value
        centres[column] = middle + total / count
        scale = np.sqrt(max(squares / count - (total / count) ** 2, 0.0))
        # A spread at the level of rounding error is no spread.
        scales[column] = scale if scale > abs(middle) * 1e-14 else 0.0
    return counts, centres, scales
