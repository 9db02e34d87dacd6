"""Computes formulas and their gradients for rows of parameters, each row on its own."""

import math
from typing import Any

import numpy as np

from ketflow.arrays import Doubles, Floats, Ints
from ketflow.backends.arguments import as_matrix
from ketflow.circuits.formulas import BINARY, UNARY, Formulas
from ketflow.compiled.jit import inline, kernel
from ketflow.compiled.simd import Pointer, pointer

_OPERATIONS = (*BINARY, *UNARY)
_ADD, _MULTIPLY, _DIVIDE, _POWER, _SIN, _COS, _TAN, _ARCSIN, _ARCCOS, _ARCTAN, _EXP, _LOG, _ABS = (
    range(len(_OPERATIONS) - 1)
)


class CompiledFormulas:
    """Steps are worked in double precision."""

    def __init__(self, formulas: Formulas) -> None:
        self._widths = formulas.n_parameters, len(formulas.outputs)
        # Each step has two terms, of which a function of one ignores the second.
        terms = [step.operands[end] for step in formulas.steps for end in (0, -1)]
        table = np.array([*terms, *formulas.outputs], np.float64).reshape(-1, 3)
        operations = np.array([_OPERATIONS.index(step.operation) for step in formulas.steps], int)
        self._code = operations, table[:, 0].astype(np.int64), table[:, 1:].copy()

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
    """The result, and its slopes in the two operands."""
    if operation == _MULTIPLY:
        return a * b, b, a
    if operation == _ADD:
        return a + b, 1.0, 1.0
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
def _term(code: Any, values: Pointer, at: int) -> float:
    _, sources, numbers = code
    return float(values[sources[at]] * numbers[2 * at] + numbers[2 * at + 1])


@inline
def _run_steps(code: Any, row: Pointer, sizes: Any, values: Pointer, partials: Pointer) -> None:
    n_parameters, n_steps = sizes
    for at in range(n_parameters):
        values[at] = row[at]
    for step in range(n_steps):
        a, b = _term(code, values, 2 * step), _term(code, values, 2 * step + 1)
        values[n_parameters + step], partials[2 * step], partials[2 * step + 1] = _apply(
            code[0][step], a, b
        )


@kernel
def _evaluate(operations: Ints, sources: Ints, numbers: Doubles, parameters: Floats) -> Floats:
    (n_rows, width), n_steps = parameters.shape, len(operations)
    code = pointer(operations, 0), pointer(sources, 0), pointer(numbers, 0)
    out = np.empty((n_rows, len(sources) - 2 * n_steps), np.float32)
    values = np.empty(width + 3 * n_steps)
    for row in range(n_rows):
        own, partials = pointer(values, 0), pointer(values, width + n_steps)
        _run_steps(code, pointer(parameters, row * width), (width, n_steps), own, partials)
        for at in range(out.shape[1]):
            out[row, at] = _term(code, own, 2 * n_steps + at)
    return out


@kernel
def _pull_back(
    operations: Ints, sources: Ints, numbers: Doubles, parameters: Floats, slopes: Floats
) -> Floats:
    (n_rows, width), n_steps = parameters.shape, len(operations)
    code = pointer(operations, 0), pointer(sources, 0), pointer(numbers, 0)
    out = np.empty_like(parameters)
    values, sums = np.empty(width + 3 * n_steps), np.empty(width + n_steps)
    for row in range(n_rows):
        own, partials = pointer(values, 0), pointer(values, width + n_steps)
        _run_steps(code, pointer(parameters, row * width), (width, n_steps), own, partials)
        for at in range(len(sums)):
            sums[at] = 0
        for at in range(slopes.shape[1]):
            term = 2 * n_steps + at
            sums[sources[term]] += slopes[row, at] * numbers[term, 0]
        for term in range(2 * n_steps - 1, -1, -1):
            # A root has no finite slope at 0, and one such slope would end a training.
            if math.isfinite(partials[term]):
                sums[sources[term]] += sums[width + term // 2] * partials[term] * numbers[term, 0]
        for at in range(width):
            out[row, at] = sums[at]
    return out
