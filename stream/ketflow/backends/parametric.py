"""Runs a circuit with formulas and Pauli observables on any backend, which knows of neither."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ketflow.arrays import Floats
from ketflow.backends.arguments import as_matrix
from ketflow.backends.base import Backend, Program, Pullback
from ketflow.backends.formulas import CompiledFormulas
from ketflow.backends.metered import check_budget
from ketflow.circuits.observables import PauliSum, measurements
from ketflow.circuits.parametric import ParametricCircuit


def compile_parametric(
    backend: Backend, parametric: ParametricCircuit, observables: Sequence[PauliSum]
) -> Program:
    """A program whose rows hold the circuit's parameters. A row takes a run for each basis."""
    (bases, sums), circuit = measurements(observables), parametric.circuit
    programs = [
        backend.compile(replace(circuit, gates=circuit.gates + basis.gates), basis.masks)
        for basis in bases
    ]
    program = programs[0]
    if len(bases) > 1 or bases[0].gates or not sums.is_identity:
        widths = [len(basis.masks) for basis in bases]
        program = _Summed(backend, parametric, programs, widths, CompiledFormulas(sums))
    if parametric.formulas.is_identity:
        return program
    return _WithFormulas(program, CompiledFormulas(parametric.formulas))


class _WithFormulas:
    def __init__(self, program: Program, formulas: CompiledFormulas) -> None:
        self._program, self._formulas = program, formulas

    def expectations(self, angles: Floats) -> Floats:
        return self._program.expectations(self._formulas.evaluate(angles))

    def probabilities(self, angles: Floats) -> Floats:
        return self._program.probabilities(self._formulas.evaluate(angles))

    def differentiate(self, angles: Floats) -> tuple[Floats, Pullback]:
        parameters = np.array(angles, np.float32)  # The caller may reuse its array.
        values, pullback = self._program.differentiate(self._formulas.evaluate(parameters))
        return values, lambda slopes: self._formulas.pull_back(parameters, pullback(slopes))


class _Summed:
    def __init__(
        self,
        backend: Backend,
        parametric: ParametricCircuit,
        programs: list[Program],
        widths: list[int],
        sums: CompiledFormulas,
    ) -> None:
        self._backend, self._circuit = backend, parametric.circuit
        self._programs, self._starts, self._sums = programs, np.cumsum(widths[:-1], dtype=int), sums

    def expectations(self, angles: Floats) -> Floats:
        angles = as_matrix(angles, self._circuit.n_slots)
        check_budget(self._backend, len(angles) * len(self._programs), len(self._programs))
        return self._sums.evaluate(
            np.hstack([each.expectations(angles) for each in self._programs])
        )

    def probabilities(self, angles: Floats) -> Floats:
        return self._unrotated.probabilities(angles)

    @functools.cached_property
    def _unrotated(self) -> Program:
        return self._backend.compile(self._circuit, [0])

    def differentiate(self, angles: Floats) -> tuple[Floats, Pullback]:
        parts, pullbacks = zip(
            *(each.differentiate(angles) for each in self._programs), strict=True
        )
        products = np.hstack(parts)

        def pullback(slopes: Floats) -> Floats:
            by_basis = np.hsplit(self._sums.pull_back(products, slopes), self._starts)
            found = (each(own) for each, own in zip(pullbacks, by_basis, strict=True))
            total: Floats = functools.reduce(np.add, found)
            return total

        return self._sums.evaluate(products), pullback
