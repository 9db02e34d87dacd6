"""A circuit whose angles are formulas of its parameters: what a user's circuit becomes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ketflow.circuits.circuit import Circuit, Gate
from ketflow.circuits.formulas import FormulaBuilder, Formulas, Term
from ketflow.errors import InputError
from ketflow.saved.container import require

MAX_GATES = 20_000
"""Counted in ketflow's own gates, once every other has been replaced by its definition."""


@dataclass(frozen=True, repr=False)
class ParametricCircuit:
    """`formulas` takes the parameters to the angle in each of the circuit's slots."""

    circuit: Circuit
    formulas: Formulas

    def __post_init__(self) -> None:
        require(len(self.formulas.outputs) == self.circuit.n_slots, "a slot has no formula")

    def __repr__(self) -> str:
        sizes = self.n_qubits, len(self.circuit.gates), self.n_parameters
        return "<circuit: {} qubits, {:,} gates, {:,} parameters>".format(*sizes)

    @classmethod
    def plain(cls, circuit: Circuit) -> "ParametricCircuit":
        """Its parameters are its slots."""
        return cls(circuit, Formulas.identity(circuit.n_slots))

    @property
    def n_qubits(self) -> int:
        return self.circuit.n_qubits

    @property
    def n_parameters(self) -> int:
        return self.formulas.n_parameters


class CircuitBuilder:
    """Gates that turn by the same formula share a slot."""

    def __init__(self, n_qubits: int, n_parameters: int) -> None:
        self.formulas = FormulaBuilder(n_parameters)
        self._n_qubits = n_qubits
        self._gates: list[Gate] = []
        self._slots: dict[Term, int] = {}

    def add(self, gate: Gate, angle: Term | None = None) -> None:
        if angle is not None and angle.scale:
            gate = replace(gate, slot=self._slots.setdefault(angle, len(self._slots)))
        elif angle is not None:
            if not angle.offset:
                return
            gate = replace(gate, slot=None, angle=angle.offset)
        if len(self._gates) == MAX_GATES:
            raise too_many_gates()
        self._gates.append(gate)

    def include(self, part: ParametricCircuit, parameters: Iterable[int]) -> None:
        """Add a whole circuit, whose parameters are these of the one that is being built."""
        angles: Sequence[Term] = self.formulas.include(part.formulas, map(Term, parameters))
        for gate in part.circuit.gates:
            self.add(gate, None if gate.slot is None else angles[gate.slot])

    def finish(self) -> ParametricCircuit:
        circuit = Circuit(self._n_qubits, tuple(self._gates), len(self._slots))
        return ParametricCircuit(circuit, self.formulas.finish(list(self._slots)))


def too_many_gates() -> InputError:
    return InputError(f"the circuit is over the limit of {MAX_GATES:,} elementary gates")
