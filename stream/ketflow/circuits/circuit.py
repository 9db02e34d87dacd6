"""The one circuit description that every backend runs.

Conventions are Qiskit's: qubit 0 is the lowest bit of a basis state, a rotation about the Pauli
product P is exp(-i angle P / 2), and controls come first in a gate's qubits.
"""

import math
import re
from dataclasses import dataclass

from ketflow.checks import whole_number
from ketflow.errors import InputError

MAX_QUBITS = 16

FIXED_GATES = {
    "h": 1,
    "x": 1,
    "s": 1,
    "t": 1,
    "cx": 2,
    "cz": 2,
    "swap": 2,
    "sqrt_swap": 2,
    "cswap": 3,
}
_ROTATION = re.compile(r"r[xyz]{1,2}")


@dataclass(frozen=True)
class Gate:
    """A fixed gate, or a rotation named for its Paulis, one per qubit: `ry`, `rzz`, `rxy`.

    A rotation takes its angle from column `slot` of each row of angles. Without a slot it turns
    by the constant `angle`. Several gates may share a slot.
    """

    name: str
    qubits: tuple[int, ...]
    slot: int | None = None
    angle: float = 0.0

    def __post_init__(self) -> None:
        width = len(self.paulis) or FIXED_GATES.get(self.name)
        if width is None:
            raise InputError(f"unknown gate {self.name!r}")
        if len(self.qubits) != width or len(set(self.qubits)) != width:
            raise InputError(f"{self.name} needs {width} distinct qubits, got {self.qubits}")
        if not self.paulis and (self.slot is not None or self.angle):
            raise InputError(f"{self.name} takes no angle")
        if not math.isfinite(self.angle) or (self.slot is not None and self.angle):
            raise InputError(f"{self.name} needs either a slot or a finite angle")

    @property
    def paulis(self) -> str:
        """The rotation's axes in the order of `qubits`; empty for a fixed gate."""
        return self.name[1:] if _ROTATION.fullmatch(self.name) else ""


@dataclass(frozen=True)
class Circuit:
    """Gates applied in order to |0...0>, with `n_slots` angles supplied for each row."""

    n_qubits: int
    gates: tuple[Gate, ...]
    n_slots: int = 0

    def __post_init__(self) -> None:
        whole_number("n_qubits", self.n_qubits, 1, MAX_QUBITS)
        for gate in self.gates:
            if not all(0 <= qubit < self.n_qubits for qubit in gate.qubits):
                raise InputError(f"{gate} does not fit on {self.n_qubits} qubits")
            if gate.slot is not None and not 0 <= gate.slot < self.n_slots:
                raise InputError(f"{gate} does not fit {self.n_slots} slots")
