# mypy: ignore-errors
# ruff: noqa
"""Turns a table's raw values into the inputs that the rotation angles are computed from."""

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.compiled import simd, simd_math
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.index import build_index
from ketflow.data.columns import Column, Columns, in_row_order, keys_of
from ketflow.data.columns import Kind as CellKind
from ketflow.data.table import Table, to_matrix
from ketflow.hashing import KIND_MASK
from ketflow.learning.reuploading.tokens import Tokens, find_tokens
from ketflow.saved.container import require

P = np.array(
    [
        float(1),
        float(0.25),
        float(1),
        float(1),
        float(0.3),
        float(0.3),
        float(1),
        float(0.5),
    ]
)
_NARROW = 128

_RAMP_BUDGET = 128
_RAMPS_PER_COLUMN = 6
_RAMP_HEIGHT = 0.6
_FLAG_HEIGHT = 1.5
_MIN_SIGHTINGS = 2
_FIT_ROWS = 512
# Scaling stays put until it is this far out, so that the weights keep their meaning.
_TOLERANCE = 0.25
_LARGEST = 1e150
_FURTHEST = 1e3  # deviations from the centre


class Kind(IntEnum):
    NUMBER = 0
    """The standardised value, through arcsinh so that outliers stay in reach."""
    RAMP = 1
    """A soft step between two quantiles, so that an angle can turn at a threshold."""
    CATEGORY = 2
    PRESENCE = 3
    """Whether a feature that is sometimes missing is there."""


class Input(NamedTuple):
    """The first three fields identify an input from one fit to the next."""

    column: Column
    kind: Kind
    variant: int = 0
    """Which ramp, or the category's hash."""
    centre: float = 0.0
    gain: float = 1.0


@dataclass
class Encoder:
    inputs: tuple[Input, ...] = ()
    quantities: Columns = ()
    """The numbers that are scaled, or would be if they varied. Others are sparse."""
    codes: Columns = ()
    """Those of them whose whole numbers are tokens too."""
    counts: Columns = ()
    """Those that are positive or else absent, so that 0 means absent."""

    def __post_init__(self) -> None:
        kinds = [each.kind for each in self.inputs]
        require(kinds == sorted(kinds), "the inputs are not in order of kind")

    def encode(self, rows: Table) -> Floats:
        """(rows, inputs). A missing value gives 0, the centre of its column."""
        values = to_matrix(rows.spans, rows.keys, rows.values, *self._lookup)
        for at in self._count_positions:
            values[values[:, at] == 0, at] = np.nan
        return _encode(values, *self._plan)

    def tokens(self, rows: Table) -> Tokens:
        return Tokens(*find_tokens(rows.spans, rows.keys, rows.values, *self._roles, P))

    def lacks(self, block: Table) -> bool:
        """Whether the block has a number that a refit would scale."""
        return not set(self._roles[0].tolist()).issuperset(
            _common_numbers(block, 0.25 if len(block.census.keys) > _NARROW else 0)
        )

    @cached_property
    def _count_positions(self):
        return [at for at, column in enumerate(self.columns) if column in self.counts]

    @cached_property
    def _lookup(self) -> tuple[Ints, Any]:
        keys = keys_of(self.columns)
        return keys, build_index(keys, len(keys))

    @cached_property
    def _roles(self) -> tuple[Ints, Any, Floats]:
        keys, codes = keys_of(self.quantities), set(self.codes)
        height = float(0.7) * min(1, float(5) / max(1, len(codes))) ** float(0.5)
        heights = np.array([height * (each in codes) for each in self.quantities], np.float32)
        return keys, build_index(keys, len(keys)), heights

    @cached_property
    def columns(self) -> Columns:
        return in_row_order({each.column for each in self.inputs})

    @cached_property
    def is_continuous(self) -> Bools:
        return np.array([each.kind <= Kind.RAMP for each in self.inputs], bool)

    @cached_property
    def n_active(self) -> int:
        """About how many inputs are non-zero in one row."""
        return max(int(self.is_continuous.sum()), len(self.columns))

    def refit(self, sample: Table, declared) -> "Encoder":
        """An encoder for `sample`."""
        known: dict[Column, list[Input]] = {}
        for each in self.inputs:
            known.setdefault(each.column, []).append(each)
        keys = sample.census.keys
        is_wide = np.count_nonzero(keys & KIND_MASK == CellKind.NUMBER) > _NARROW
        numbers = in_row_order(map(sample.column, _common_numbers(sample, 0.05 * is_wide)))
        sample = sample[:: -(-len(sample) // _FIT_ROWS)]
        ordered = np.sort(np.ascontiguousarray(sample.select(numbers).T.clip(-_LARGEST, _LARGEST)))
        inputs = _numeric_inputs(numbers, ordered, known) + _category_inputs(sample, known)
        inputs.sort(key=lambda each: (each.kind, each.column.name.casefold()))
        is_whole = ~(ordered % 1 > 0).any(axis=1) & ((np.diff(ordered) > 0).sum(axis=1) > 1)
        is_count = (ordered[:, 0] > 0) & np.isnan(ordered[:, ordered.shape[1] // 4])
        codes = tuple(each for each in compress(numbers, is_whole) if each.name not in declared)
        fitted = Encoder(tuple(inputs), numbers, codes, tuple(compress(numbers, is_count)))
        return self if fitted == self else fitted

    @cached_property
    def _plan(self) -> tuple[Ints, Doubles]:
        position = {column: index for index, column in enumerate(self.columns)}
        wiring = [[position[each.column], each.kind, each.variant] for each in self.inputs]
        scaling = [[each.centre, each.gain] for each in self.inputs]
        return np.array(wiring, np.int64).reshape(-1, 3).T.copy(), np.array(scaling).reshape(
            -1, 2
        ).T.copy()


def _common_numbers(rows: Table, share: float) -> list[int]:
    """The keys of those that are not 0 in this share of the rows."""
    keys, _, n_nonzero = rows.census
    is_common = (keys & KIND_MASK == CellKind.NUMBER) & (n_nonzero >= share * len(rows))
    return keys[is_common].tolist()


def _numeric_inputs(
    columns: Columns, ordered: Doubles, known: dict[Column, list[Input]]
) -> list[Input]:
    counts, centres, scales = (each.tolist() for each in _describe(ordered))
    n_ramps = min(_RAMPS_PER_COLUMN, _RAMP_BUDGET // max(1, len(columns)))
    inputs = []
    for at, column in enumerate(columns):
        count, centre, scale = counts[at], centres[at], scales[at]
        before = known.get(column, [])
        scaled = [each for each in before if each.kind <= Kind.RAMP]
        if scale and not (scaled and _still_fits(scaled[0], centre, scale)):
            scaled = [Input(column, Kind.NUMBER, 0, centre, 1 / scale)]
            scaled += _ramps(column, ordered[at, :count], n_ramps, scale)
        inputs += scaled
        presence = Input(column, Kind.PRESENCE)
        if _MIN_SIGHTINGS <= count <= ordered.shape[1] - _MIN_SIGHTINGS or presence in before:
            inputs.append(presence)
    return inputs


def _still_fits(number: Input, centre: float, scale: float) -> bool:
    shift, ratio = abs(centre - number.centre) * number.gain, scale * number.gain
    return shift < _TOLERANCE and 1 / (1 + _TOLERANCE) < ratio < 1 + _TOLERANCE


def _ramps(column: Column, ordered: Doubles, n_ramps: int, scale: float) -> list[Input]:
    if n_ramps < 2:
        return []
    last = len(ordered) - 1
    knots = [ordered.item(round(last * (0.02 + 0.96 * k / n_ramps))) for k in range(n_ramps + 1)]
    ramps = [
        Input(column, Kind.RAMP, k, (knots[k] + knots[k + 1]) / 2, 2 / (knots[k + 1] - knots[k]))
        for k in range(n_ramps)
        if knots[k + 1] - knots[k] > scale * 1e-9
    ]
    return ramps if len(ramps) > 1 else []


def _category_inputs(sample: Table, known: dict[Column, list[Input]]) -> list[Input]:
    """Known categories, then new ones as they first appear: nothing depends on their spelling."""
    found: list[tuple[int, Input]] = []
    columns = in_row_order(column for column in sample.columns if column.is_category)
    enough = max(_MIN_SIGHTINGS, float(0.02) * len(sample))
    for column, values in zip(columns, sample.select(columns).T, strict=True):
        sightings = Counter(values[~np.isnan(values)].astype(np.int64).tolist())
        kept = [
            each.variant for each in known.get(column, []) if sightings[each.variant] > enough / 4
        ]
        common = [code for code, count in sightings.items() if count >= enough]
        found += [
            (sightings[code], Input(column, Kind.CATEGORY, code))
            for code in dict.fromkeys(kept + common)
        ]
    ranked = sorted(range(len(found)), key=lambda at: -found[at][0])
    return [found[at][1] for at in sorted(ranked[: int(float(64))])]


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


@kernel
def _encode(values: Doubles, wiring: Ints, scaling: Doubles) -> Floats:
    sources, kinds, codes = wiring[0], wiring[1], wiring[2]
    centres, gains, width = scaling[0], scaling[1], len(sources)
    n_numbers = n_scaled = 0
    for kind in kinds:
        n_numbers += kind == Kind.NUMBER
        n_scaled += kind <= Kind.RAMP
    out = np.empty((len(values), width), np.float32)
    for row in range(len(values)):
        cells, inputs = simd.pointer(values, row * values.shape[1]), simd.pointer(out, row * width)
        # In double precision, since a column's spread may be tiny beside its centre.
        for at in range(n_scaled):
            inputs[at] = (cells[sources[at]] - centres[at]) * gains[at]
        for at in range(n_scaled, width):
            cell = cells[sources[at]]
            is_set = cell == codes[at] if kinds[at] == Kind.CATEGORY else not np.isnan(cell)
            inputs[at] = _FLAG_HEIGHT * is_set
    for row in range(len(values)):
        inputs = simd.pointer(out, row * width)
        for at in range(0, n_numbers, simd.LANES):
            number = _held(simd.load_first(inputs, at, n_numbers - at), _FURTHEST)
            size = simd_math.log(abs(number) + simd.sqrt(simd.fma(number, number, 1)))
            simd.store_first(inputs, at, simd.select(number < 0, -size, size), n_numbers - at)
        for at in range(n_numbers, n_scaled, simd.LANES):
            ramp = _held(simd.load_first(inputs, at, n_scaled - at), 1.0)
            simd.store_first(inputs, at, ramp * _RAMP_HEIGHT, n_scaled - at)
    return out


@inline
def _held(scaled: Any, limit: float) -> Any:
    """Within the limit on either side, and 0 where missing."""
    return simd.select(abs(scaled) >= 0, simd.minimum(simd.maximum(scaled, -limit), limit), 0)
