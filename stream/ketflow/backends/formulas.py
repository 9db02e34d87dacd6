"""Computes formulas and their gradients for rows of parameters, each row on its own."""

import math
from typing import Any

import numpy as np

from ketflow.arrays import Floats, Ints
from ketflow.backends.arguments import as_matrix
from ketflow.circuits.formulas import BINARY, UNARY, Formulas
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.simd import LANES, Pointer, Vector, fma, load, pointer, select, splat, store
from ketflow.compiled.tiles import clear, lanes_to_rows, rows_to_lanes

_OPERATIONS = (*BINARY, *UNARY)
_ADD, _MULTIPLY, _DIVIDE, _POWER, _SIN, _COS, _TAN, _ARCSIN, _ARCCOS, _ARCTAN, _EXP, _LOG, _ABS = (
    range(len(_OPERATIONS) - 1)
)


class CompiledFormulas:
    def __init__(self, formulas: Formulas) -> None:
        self._widths = formulas.n_parameters, len(formulas.outputs)
        # Each step has two terms, of which a function of one ignores the second.
        terms = [step.operands[end] for step in formulas.steps for end in (0, -1)]
        table = np.array([*terms, *formulas.outputs], np.float64).reshape(-1, 3)
        operations = np.array([_OPERATIONS.index(step.operation) for step in formulas.steps], int)
        self._code = (
            operations,
            table[:, 0].astype(np.int64),
            table[:, 1:].astype(np.float32, order="C"),
        )

    def evaluate(self, parameters: Floats) -> Floats:
        """(rows, parameters) to (rows, outputs)."""
        return _evaluate(*self._code, as_matrix(parameters, self._widths[0]))

    def pull_back(self, parameters: Floats, slopes: Floats) -> Floats:
        """From slopes in the outputs to slopes in the parameters."""
        parameters = as_matrix(parameters, self._widths[0])
        slopes = as_matrix(slopes, self._widths[1], len(parameters), "slopes")
        return _pull_back(*self._code, parameters, slopes)


@inline
def _apply(operation: int, a: float, b: float) -> tuple[float, float, float]:
    """The result of a rarer operation, and its slopes in the two operands."""
    # Rounding can put an operand just outside the range that `Formulas.undefined` found for it.
    if operation in (_ARCSIN, _ARCCOS) and abs(a) > 1:
        a = math.copysign(1.0, a)
    if operation == _POWER and a < 0 and b != np.floor(b):
        a = 0.0
    if operation == _DIVIDE:
        return a / b, 1 / b, -a / (b * b)
    if operation == _POWER:
        return a**b, b * a ** (b - 1), a**b * math.log(a) if a > 0 else 0.0
    if operation == _SIN:
        return math.sin(a), math.cos(a), 0.0
    if operation == _COS:
        return math.cos(a), -math.sin(a), 0.0
    if operation == _TAN:
        return math.tan(a), 1 / math.cos(a) ** 2, 0.0
    if operation == _ARCSIN:
        return math.asin(a), 1 / math.sqrt(1 - a * a), 0.0
    if operation == _ARCCOS:
        return math.acos(a), -1 / math.sqrt(1 - a * a), 0.0
    if operation == _ARCTAN:
        return math.atan(a), 1 / (1 + a * a), 0.0
    if operation == _EXP:
        return math.exp(a), math.exp(a), 0.0
    if operation == _LOG:
        return math.log(a), 1 / a, 0.0
    sign = float(np.sign(a))
    return (abs(a), sign, 0.0) if operation == _ABS else (sign, 0.0, 0.0)


@inline
def _term(code: Any, values: Pointer, at: int) -> Vector:
    _, sources, numbers = code
    return fma(load(values, sources[at] * LANES), numbers[2 * at], numbers[2 * at + 1])


@inline
def _run_steps(code: Any, sizes: Any, n_rows: int, values: Pointer, partials: Pointer) -> None:
    """Each step's result goes after the parameters, and its two slopes into `partials`."""
    width, n_steps = sizes
    for step in range(n_steps):
        a, b = _term(code, values, 2 * step), _term(code, values, 2 * step + 1)
        out, by = pointer(values, (width + step) * LANES), pointer(partials, 2 * step * LANES)
        if code[0][step] == _MULTIPLY:
            result, by_a, by_b = a * b, b, a
        elif code[0][step] == _ADD:
            result, by_a, by_b = a + b, splat(1), splat(1)
        else:
            result, by_a, by_b = splat(0), a, b  # for the loop below to read lane by lane
        store(out, 0, result)
        store(by, 0, by_a)
        store(by, LANES, by_b)
        for row in range(n_rows if code[0][step] > _MULTIPLY else 0):
            operands = np.float64(by[row]), np.float64(by[LANES + row])
            out[row], by[row], by[LANES + row] = _apply(code[0][step], *operands)


@inline
def _tile(n_columns: int) -> Floats:
    return np.empty((n_columns + LANES) * LANES, np.float32)


@kernel
def _evaluate(operations: Ints, sources: Ints, numbers: Floats, parameters: Floats) -> Floats:
    (n_rows, width), n_steps = parameters.shape, len(operations)
    code = pointer(operations, 0), pointer(sources, 0), pointer(numbers, 0)
    n_outputs = len(sources) - 2 * n_steps
    out = np.empty((n_rows, n_outputs), np.float32)
    values, others = _tile(width + n_steps), _tile(max(2 * n_steps, n_outputs))
    for row in range(0, n_rows, LANES):
        count, own, spare = min(LANES, n_rows - row), pointer(values, 0), pointer(others, 0)
        rows_to_lanes(pointer(parameters, row * width), count, width, own)
        _run_steps(code, (width, n_steps), count, own, spare)
        for at in range(n_outputs):
            store(spare, at * LANES, _term(code, own, 2 * n_steps + at))
        lanes_to_rows(spare, pointer(out, row * n_outputs), count, n_outputs)
    return out


@inline
def _add_slope(code: Any, sums: Pointer, term: int, slope: Vector) -> None:
    _, sources, numbers = code
    at = sources[term] * LANES
    store(sums, at, fma(slope, numbers[2 * term], load(sums, at)))


@kernel
def _pull_back(
    operations: Ints, sources: Ints, numbers: Floats, parameters: Floats, slopes: Floats
) -> Floats:
    (n_rows, width), n_steps, n_outputs = parameters.shape, len(operations), slopes.shape[1]
    code = pointer(operations, 0), pointer(sources, 0), pointer(numbers, 0)
    out = np.empty_like(parameters)
    values, partials, by_output = _tile(width + n_steps), _tile(2 * n_steps), _tile(n_outputs)
    for row in range(0, n_rows, LANES):
        count, own = min(LANES, n_rows - row), pointer(values, 0)
        rows_to_lanes(pointer(parameters, row * width), count, width, own)
        _run_steps(code, (width, n_steps), count, own, pointer(partials, 0))
        rows_to_lanes(pointer(slopes, row * n_outputs), count, n_outputs, pointer(by_output, 0))
        clear(own, width + n_steps)  # From here on it holds the slope in each value.
        for at in range(n_outputs):
            _add_slope(code, own, 2 * n_steps + at, load(by_output, at * LANES))
        for term in range(2 * n_steps - 1, -1, -1):
            # A root has no finite slope at 0, and one such slope would end a training.
            partial = load(partials, term * LANES)
            partial = select(abs(partial) < math.inf, partial, 0)
            _add_slope(code, own, term, load(own, (width + term // 2) * LANES) * partial)
        lanes_to_rows(own, pointer(out, row * width), count, width)
    return out
