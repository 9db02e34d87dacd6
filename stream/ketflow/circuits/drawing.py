"""Draws a circuit as text."""

from ketflow.circuits.circuit import Circuit

MAX_DRAWN = 500
"""Gates. More could not be read, and would take seconds to lay out."""


def draw(circuit: Circuit, width: int | None = None) -> str:
    """One wire per qubit, folded to `width` columns if given. Slot i shows as `a[i]`."""
    from qiskit import QuantumCircuit
    from qiskit.circuit import Gate, ParameterVector

    angles = ParameterVector("a", circuit.n_slots)
    picture = QuantumCircuit(circuit.n_qubits)
    for gate in circuit.gates[:MAX_DRAWN]:
        # Gates that Qiskit lacks stay one box, where `to_qiskit` would spell them out.
        angle = [gate.angle if gate.slot is None else angles[gate.slot]] if gate.paulis else []
        if len(set(gate.paulis)) > 1 or gate.name == "sqrt_swap":
            box = Gate(gate.name, len(gate.qubits), angle, label=gate.name.capitalize())
            picture.append(box, gate.qubits)
        else:
            getattr(picture, gate.name)(*angle, *gate.qubits)
    drawing = str(picture.draw("text", fold=width or -1).single_string())
    n_left = len(circuit.gates) - MAX_DRAWN
    return f"{drawing}\nand {n_left:,} more" if n_left > 0 else drawing
