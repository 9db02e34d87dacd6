"""Turns rows into what the rotation angles are computed from: dense inputs, and tokens."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ketflow.arrays import Bools, Doubles, Floats, Ints
from ketflow.compiled import simd, simd_math
from ketflow.compiled.index import build_index
from ketflow.compiled.jit import inline, kernel
from ketflow.data.columns import Column, Columns, Kind, in_row_order, keys_of
from ketflow.data.table import Table
from ketflow.hashing import field_key
from ketflow.learning.reuploading.tokens import Tokens, split_cells
from ketflow.saved.container import require

FLAG_HEIGHT = 1.5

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

    def encode(self, rows: Table) -> Encoded:
        found = _encode(rows.spans, rows.keys, rows.values, *self._plan)
        return Encoded(found[0], Tokens(*found[1:]))

    def encode_cells(self, rows: Table) -> tuple[Encoded, Ints]:
        """With the place of each cell's first token, or -1."""
        *found, first_tokens = _encode_cells(rows.spans, rows.keys, rows.values, *self._plan)
        return Encoded(found[0], Tokens(*found[1:])), first_tokens

    def encode_inputs(self, rows: Table) -> Floats:
        """Quicker on one row, as fewer arrays come back."""
        return _encode_inputs(rows.spans, rows.keys, rows.values, *self._plan)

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
    def _plan(self) -> tuple[Ints, Ints, Any, Floats, Ints, Doubles]:
        columns, codes, counts = self.columns, set(self.codes), set(self.counts)
        # Many columns of whole numbers are mostly counts and grades, whose tokens only add noise.
        height = _CODE_HEIGHT * min(1, _FEW_CODES / max(1, len(codes)))
        roles = [[height * (column in codes), column in counts] for column in columns]
        is_plain = [
            each.kind == Kind.NUMBER and not any(role)
            for each, role in zip(columns, roles, strict=True)
        ]
        position = {column: index for index, column in enumerate(columns)}
        wiring = [[position[each.column], each.shape, each.variant] for each in self.inputs]
        scaling = [[each.centre, each.gain] for each in self.inputs]
        return (
            keys_of(columns),
            np.where(is_plain, keys_of(columns), -1),
            build_index(keys_of(columns), len(columns)),
            np.array(roles, np.float32).reshape(-1, 2),
            np.array(wiring, np.int64).reshape(-1, 3).T.copy(),
            np.array(scaling).reshape(-1, 2).T.copy(),
        )


@kernel
def _encode(
    spans: Ints,
    keys: Ints,
    cells: Doubles,
    columns: Ints,
    plain: Ints,
    index: Any,
    roles: Floats,
    wiring: Ints,
    scaling: Doubles,
) -> tuple[Floats, Ints, Ints, Floats, Ints]:
    values, starts, ids, heights, groups = split_cells(
        spans, keys, cells, columns, plain, index, roles, keys[:0]
    )
    return _inputs(values, wiring, scaling), starts, ids, heights, groups


@kernel
def _encode_cells(spans: Ints, keys: Ints, cells: Doubles, *plan: Any) -> Any:
    (columns, plain, index, roles, wiring, scaling), first_tokens = plan, np.full(len(keys), -1)
    values, starts, ids, heights, groups = split_cells(
        spans, keys, cells, columns, plain, index, roles, first_tokens
    )
    return _inputs(values, wiring, scaling), starts, ids, heights, groups, first_tokens


@kernel
def _encode_inputs(*arguments: Any) -> Floats:
    return _encode(*arguments)[0]


@inline
def _inputs(values: Doubles, wiring: Ints, scaling: Doubles) -> Floats:
    sources, shapes, codes = wiring[0], wiring[1], wiring[2]
    centres, gains, width = scaling[0], scaling[1], len(sources)
    n_numbers = n_scaled = 0
    for shape in shapes:
        n_numbers += shape == Shape.NUMBER
        n_scaled += shape <= Shape.RAMP
    out = np.empty((len(values), width), np.float32)
    for row in range(len(values)):
        cells, inputs = simd.pointer(values, row * values.shape[1]), simd.pointer(out, row * width)
        # In double precision, since a column's spread may be tiny beside its centre.
        for at in range(n_scaled):
            inputs[at] = (cells[sources[at]] - centres[at]) * gains[at]
        for at in range(n_scaled, width):
            cell = cells[sources[at]]
            is_set = cell == codes[at] if shapes[at] == Shape.CATEGORY else not np.isnan(cell)
            inputs[at] = FLAG_HEIGHT * is_set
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
