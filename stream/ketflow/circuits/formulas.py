"""Arithmetic on a circuit's parameters, as a list of steps. Operations have numpy's names.

Values are numbered: first the parameters, and then the result of each step.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from ketflow.saved.container import require

BINARY = ("add", "multiply", "divide", "power")
UNARY = ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "abs", "sign")
MAX_STEPS = 100_000

# Angles are float32, whose spacing at this size is a whole turn.
_LARGEST = 1e8
# Steps are float32 too, which ends not far above this.
_LARGEST_NUMBER = 1e30

T = TypeVar("T")
Interval = tuple[float, float]


class Term(NamedTuple):
    """`scale` times a value, plus `offset`. A constant has the scale 0."""

    value: int
    scale: float = 1.0
    offset: float = 0.0

    def affine(self, scale: float, offset: float = 0.0) -> "Term":
        return Term(self.value if scale else 0, self.scale * scale, self.offset * scale + offset)


def constant(number: float) -> Term:
    return Term(0, 0.0, number)


class Step(NamedTuple):
    operation: str
    operands: tuple[Term, ...]


@dataclass(frozen=True)
class Formulas:
    n_parameters: int
    steps: tuple[Step, ...]
    outputs: tuple[Term, ...]

    def __post_init__(self) -> None:
        require(0 <= self.n_parameters <= MAX_STEPS, "the number of parameters is out of range")
        require(len(self.steps) <= MAX_STEPS, f"the formulas have over {MAX_STEPS:,} steps")
        for operation, operands in self.steps:
            require(operation in {1: UNARY, 2: BINARY}.get(len(operands), ()), "an unknown step")
        groups = [*(step.operands for step in self.steps), self.outputs]
        for n_known, terms in enumerate(groups, self.n_parameters):
            for value, scale, offset in terms:
                require(0 <= value < n_known, "a formula reads a value that it does not have")
                require(
                    abs(scale) + abs(offset) < _LARGEST_NUMBER, "a formula's number is too large"
                )

    @classmethod
    def identity(cls, n_parameters: int) -> "Formulas":
        return cls(n_parameters, (), tuple(map(Term, range(n_parameters))))

    @property
    def is_identity(self) -> bool:
        return self == self.identity(self.n_parameters)

    def fold(
        self,
        parameters: Iterable[T],
        affine: Callable[[T, float, float], T],
        apply: Callable[..., T],
    ) -> list[T]:
        """The outputs in any arithmetic. `apply` takes an operation's name and its operands."""
        values = list(parameters)
        for operation, operands in self.steps:
            values.append(apply(operation, *(affine(values[at], *rest) for at, *rest in operands)))
        return [affine(values[at], *rest) for at, *rest in self.outputs]

    def after(self, first: "Formulas") -> "Formulas":
        """These formulas of the outputs of `first`."""
        builder = FormulaBuilder(first.n_parameters)
        parameters = builder.include(first, map(Term, range(first.n_parameters)))
        return builder.finish(builder.include(self, parameters))

    def sources(self) -> list[frozenset[int]]:
        """The parameters that each output reads."""
        return self.fold(
            (frozenset([at]) for at in range(self.n_parameters)),
            lambda found, scale, _: found if scale else frozenset(),
            lambda _, *operands: frozenset[int]().union(*operands),
        )

    def undefined(self, ranges: Iterable[Interval]) -> list[int]:
        """The outputs that may have no usable value with the parameters in these ranges."""
        with np.errstate(all="ignore"):
            found = self.fold(ranges, _scaled_interval, _interval)
        return [at for at, ends in enumerate(found) if not np.abs(ends).max() < _LARGEST]


class FormulaBuilder:
    """Arithmetic with a constant costs no step, and a step that is asked for twice is made once."""

    def __init__(self, n_parameters: int) -> None:
        self._n_parameters = n_parameters
        self._values: dict[Step, int] = {}

    def apply(self, operation: str, *operands: Term) -> Term:
        first, last = operands[0], operands[-1]
        if not (first.scale or last.scale):
            with np.errstate(all="ignore"):
                return constant(float(getattr(np, operation)(*(each.offset for each in operands))))
        if operation in ("add", "multiply") and not (first.scale and last.scale):
            term, number = (first, last.offset) if first.scale else (last, first.offset)
            return term.affine(1.0, number) if operation == "add" else term.affine(number)
        if operation == "divide" and not last.scale and last.offset:
            return first.affine(1 / last.offset)
        position = self._n_parameters + len(self._values)
        return Term(self._values.setdefault(Step(operation, operands), position))

    def include(self, formulas: Formulas, parameters: Iterable[Term]) -> list[Term]:
        return formulas.fold(parameters, Term.affine, self.apply)

    def finish(self, outputs: Sequence[Term]) -> Formulas:
        return Formulas(self._n_parameters, tuple(self._values), tuple(outputs))


def _scaled_interval(ends: Interval, scale: float, offset: float) -> Interval:
    low, high = (end * scale + offset for end in ends) if scale else (offset, offset)
    return (low, high) if scale > 0 else (high, low)


def _interval(operation: str, *operands: Interval) -> Interval:
    """NaN where the result may not be a finite number."""
    (low, high), last = operands[0], operands[-1]
    has_pole = operation == "tan" and not -math.pi / 2 < low <= high < math.pi / 2
    has_root = operation == "power" and low < 0 and last[0] != last[1]
    if has_pole or has_root or not np.abs(operands).max() < _LARGEST_NUMBER:
        return math.nan, math.nan
    if operation in ("sin", "cos"):
        return -1.0, 1.0
    # Each other operation is monotonic on either side of 0.
    corners = itertools.product(*((a, min(max(a, 0.0), b), b) for a, b in operands))
    results = getattr(np, operation)(*np.array(list(corners)).T)
    if not np.abs(results).max() < _LARGEST_NUMBER:
        return math.nan, math.nan
    return float(results.min()), float(results.max())
