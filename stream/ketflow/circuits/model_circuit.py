"""A classifier's circuit as a whole: its inputs, its weights and what is measured."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ketflow.arrays import Doubles
from ketflow.circuits.circuit import Circuit
from ketflow.circuits.formulas import Formulas
from ketflow.circuits.observables import PauliSum
from ketflow.circuits.parametric import ParametricCircuit


@dataclass(frozen=True)
class ModelCircuit:
    """The first `n_inputs` parameters depend on the row, and the others are weights."""

    parametric: ParametricCircuit
    n_inputs: int
    observables: tuple[PauliSum, ...]
    scaling: Formulas
    """From the values that a learner trains, which it takes for angles, to the parameters."""

    @classmethod
    def plain(cls, circuit: Circuit, n_inputs: int, masks: Iterable[int]) -> "ModelCircuit":
        observables = tuple(PauliSum.of_mask(mask, circuit.n_qubits) for mask in masks)
        parametric = ParametricCircuit.plain(circuit)
        return cls(parametric, n_inputs, observables, parametric.formulas)

    @property
    def n_weights(self) -> int:
        return self.parametric.n_parameters - self.n_inputs

    @property
    def units(self) -> Doubles:
        """The factors and the offsets that take the trained observables to the given ones."""
        return np.array([(each.norm, each.constant) for each in self.observables]).T

    def as_trained(self) -> tuple[ParametricCircuit, list[PauliSum]]:
        """The circuit in the learner's values, with observables of norm 1."""
        formulas = self.parametric.formulas.after(self.scaling)
        observables = [each.normalized() for each in self.observables]
        return ParametricCircuit(self.parametric.circuit, formulas), observables
