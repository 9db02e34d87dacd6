"""Turns rows into what the rotation angles are computed from: dense inputs, and tokens."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.compiled import simd, simd_math
from ketflow.compiled.index import build_index, probe
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.products import ONE
from ketflow.compiled.tiles import lanes_to_rows, padded, zeros
from ketflow.data.columns import Column, Columns, Kind, in_row_order, keys_of
from ketflow.data.table import Table, count_cells
from ketflow.hashing import KIND_MASK, field_key
from ketflow.learning.reuploading.tokens import N_PARTS, Tokens, split_cells
from ketflow.saved.container import require

FLAG_HEIGHT = 1.5
NO_PLACES = np.empty(0, np.int64)

_RAMP_HEIGHT = 0.6
_CODE_HEIGHT = 0.5
_FEW_CODES = 5
_FURTHEST = 1e3  # deviations from the centre


class Shape(IntEnum):
    NUMBER = 0
    """The standardised value, through arcsinh so that outliers stay in reach."""
    RAMP = 1
    """A soft step between two quantiles, so that an angle can turn at a threshold."""
    CATEGORY = 2
    """Whether the value is one category. Only a model of format 1 has these, until a refit."""
    PRESENCE = 3
    """Whether a feature that is sometimes missing is there."""


class Input(NamedTuple):
    """The first three fields identify an input from one fit to the next."""

    column: Column
    shape: Shape
    variant: int = 0
    """Which ramp, or the category's hash."""
    centre: float = 0.0
    gain: float = 1.0


class Encoded(NamedTuple):
    inputs: Floats
    """(rows, inputs). A missing value gives 0, the centre of its column."""
    tokens: Tokens


@dataclass
class Encoder:
    inputs: tuple[Input, ...] = ()
    quantities: Columns = ()
    """The numbers that have inputs, or would if they varied. Any other number is sparse."""
    codes: Columns = ()
    """Those of them whose values are whole, and so are tokens too."""
    counts: Columns = ()
    """Those of them that are often absent and otherwise positive, so that 0 means absent."""
    others: Columns = ()
    """The columns of categories, words and times."""

    def __post_init__(self) -> None:
        shapes = [each.shape for each in self.inputs]
        require(shapes == sorted(shapes), "the inputs are not in order of shape")

    def encode(self, rows: Table, first_tokens: Ints = NO_PLACES) -> Encoded:
        """`first_tokens` is for `split_cells` to fill."""
        found = encode(rows.arrays, self.plan, first_tokens)
        return Encoded(found[0], Tokens(*found[1:]))

    def encode_inputs(self, rows: Table) -> Floats:
        """Quicker on one row, as fewer arrays come back."""
        encoder, inputs = rows.encoded
        return inputs if encoder is self else _encode_inputs(rows.arrays, self.plan)

    def knows(self, rows: Table) -> bool:
        """Whether they have no column of a kind that a refit looks for, besides `columns`."""
        return _knows(rows.spans, rows.keys, *self.plan[:2])

    @cached_property
    def columns(self) -> Columns:
        return in_row_order(
            {each.column for each in self.inputs}.union(self.quantities, self.others)
        )

    @cached_property
    def is_continuous(self) -> Bools:
        return np.array([each.shape <= Shape.RAMP for each in self.inputs], bool)

    @cached_property
    def n_active(self) -> int:
        """About how many inputs are non-zero in one row."""
        return max(int(self.is_continuous.sum()), len({each.column for each in self.inputs}))

    @cached_property
    def inputs_by_field(self) -> tuple[Ints, Any, Ints, Ints]:
        """The fields' keys, their index, and where each one's inputs start in the last array."""
        names = dict.fromkeys(each.name for each in self.columns)
        position = {name: at for at, name in enumerate(names)}
        owners = np.array([position[each.column.name] for each in self.inputs], np.int64)
        fields, order = np.array([*map(field_key, names)], np.int64), owners.argsort(kind="stable")
        starts = owners[order].searchsorted(np.arange(len(fields) + 1))
        return fields, build_index(fields, len(fields)), starts, order

    @cached_property
    def plan(self) -> tuple[Any, ...]:
        """For `encode`: what `split_cells` takes as roles, and each input's source and scaling."""
        columns, codes, counts = self.columns, set(self.codes), set(self.counts)
        keys, position = keys_of(columns), {column: at for at, column in enumerate(columns)}
        # Many columns of whole numbers are mostly counts and grades, whose tokens only add noise.
        height = _CODE_HEIGHT * min(1, _FEW_CODES / max(1, len(codes)))
        heights = np.array([height * (column in codes) for column in columns], np.float32)
        are_counts = np.array([column in counts for column in columns], bool)
        is_plain = (keys & KIND_MASK == Kind.NUMBER) & (heights == 0) & ~are_counts
        wiring: list[float] = []
        for column, shape, variant, centre, gain in self.inputs:
            wiring += position[column], shape, variant if shape == Shape.CATEGORY else centre, gain
        roles = build_index(keys, len(keys)), np.where(is_plain, keys, -1), heights, are_counts
        return keys, *roles, np.fromiter(wiring, np.float64).reshape(-1, 4)


@kernel
def encode(rows: Any, plan: Any, first_tokens: Ints) -> tuple[Floats, Ints, Ints, Floats, Ints]:
    """The inputs, and the arrays of `Tokens`."""
    (spans, keys, values), wiring = rows, plan[-1]
    inputs = np.empty((len(spans), len(wiring)), np.float32)
    dense, tile = (
        np.empty((len(plan[0]), simd.LANES)),
        zeros(padded(len(wiring)), ONE * simd.LANES),
    )
    starts, n_cells = np.zeros(len(spans) + 1, np.int64), count_cells(spans)
    size = n_cells + N_PARTS * count_cells(spans[: simd.LANES])
    ids, heights, groups = (
        np.empty(size, np.int64),
        np.empty(size, np.float32),
        np.empty(size, np.int64),
    )
    for first in range(0, len(spans), simd.LANES):
        own, n = spans[first : first + simd.LANES], starts[first]
        needed = n + N_PARTS * count_cells(own)
        if needed > len(ids):
            size = needed + max(n, n_cells)
            ids, heights, groups = (
                _grown(ids, n, size),
                _grown(heights, n, size),
                _grown(groups, n, size),
            )
        dense.fill(np.nan)
        tokens = starts[first:], ids, heights, groups
        split_cells((own, keys, values), plan[:-1], dense, tokens, first_tokens)
        _scale(dense, wiring, tile)
        to = simd.pointer(inputs, first * len(wiring))
        lanes_to_rows(tile, to, len(own), len(wiring))
    return inputs, starts, ids[: starts[-1]], heights[: starts[-1]], groups[: starts[-1]]


@kernel
def _encode_inputs(rows: Any, plan: Any) -> Floats:
    return encode(rows, plan, rows[1][:0])[0]


@kernel
def _knows(spans: Ints, keys: Ints, columns: Ints, index: Any) -> bool:
    for row in range(len(spans)):
        at = -1
        for key in keys[spans[row, 0] : spans[row, 1]]:
            if at + 1 < len(columns) and columns[at + 1] == key:
                at += 1  # most often the next column, which saves a search
            elif key & KIND_MASK < Kind.MONTH_FIRST:
                at = index[probe(index, columns, key)]
                if at < 0:
                    return False
    return True


@inline
def _grown(array: Any, n_kept: int, size: int) -> Any:
    grown = np.empty(size, array.dtype)
    for at in range(n_kept):
        grown[at] = array[at]
    return grown


@inline
def _scale(dense: Doubles, wiring: Doubles, inputs: Floats) -> None:
    for at in range(len(wiring)):
        source, shape = int(wiring[at, 0]) * simd.LANES, int(wiring[at, 1])
        # In double precision, since a column's spread may be tiny beside its centre.
        scaled = simd.load_scaled(dense, source, wiring[at, 2], wiring[at, 3])
        if shape == Shape.RAMP:
            found = _held(scaled, 1.0) * _RAMP_HEIGHT
        elif shape == Shape.NUMBER:
            number = _held(scaled, _FURTHEST)
            size = simd_math.log(abs(number) + simd.sqrt(simd.fma(number, number, 1)))
            found = simd.select(number < 0, -size, size)
        elif shape == Shape.PRESENCE:
            found = simd.select(abs(scaled) >= 0, FLAG_HEIGHT, 0)
        else:
            found = simd.select(abs(scaled) < 0.5, FLAG_HEIGHT, 0)
        simd.store(inputs, at * simd.LANES, found)


@inline
def _held(scaled: Any, limit: float) -> Any:
    """Within the limit on either side, and 0 where missing."""
    return simd.select(abs(scaled) >= 0, simd.minimum(simd.maximum(scaled, -limit), limit), 0)
