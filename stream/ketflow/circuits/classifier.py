"""The classifier's two circuits: the default one and the published one."""

from itertools import combinations, count, pairwise

from ketflow.circuits.circuit import Circuit, Gate

_MAX_PRODUCTS = 255


def reuploading_circuit(n_qubits: int, n_layers: int, entangle: bool = True) -> Circuit:
    """Layers of RY with a CX chain between them. Every angle is a function of the row."""
    slots = count()
    gates: list[Gate] = []
    for layer in range(n_layers):
        if layer and entangle:
            gates += _chain(n_qubits)
        gates += [Gate("ry", (qubit,), next(slots)) for qubit in range(n_qubits)]
    return Circuit(n_qubits, tuple(gates), n_slots=next(slots))


def paper_circuit(n_qubits: int, n_layers: int = 3) -> Circuit:
    """H and RY(feature) on each qubit, then layers of RY(weight), each followed by a CX chain.

    The first `n_qubits` slots are the features and the rest are the weights.
    """
    slots = count()
    gates = [Gate("h", (qubit,)) for qubit in range(n_qubits)]
    gates += [Gate("ry", (qubit,), next(slots)) for qubit in range(n_qubits)]
    for _ in range(n_layers):
        gates += [Gate("ry", (qubit,), next(slots)) for qubit in range(n_qubits)]
        gates += _chain(n_qubits)
    return Circuit(n_qubits, tuple(gates), n_slots=next(slots))


def parity(n_qubits: int) -> int:
    """The observable with Z on every qubit."""
    return (1 << n_qubits) - 1


def z_products(n_qubits: int) -> list[int]:
    """The default observables: Z on each qubit, on each pair and so on, while they are few."""
    products: list[int] = []
    for size in range(1, n_qubits + 1):
        masks = [sum(1 << q for q in group) for group in combinations(range(n_qubits), size)]
        if len(products) + len(masks) > _MAX_PRODUCTS:
            break
        products += masks
    return products


def _chain(n_qubits: int) -> list[Gate]:
    return [Gate("cx", pair) for pair in pairwise(range(n_qubits))]
