"""The SWAP test: how far apart two one-qubit states are, read from an ancilla.

A state is U3(theta, phi, 0) on |0>, given as a row (theta,) or (theta, phi). The ancilla's Z
expectation is the fidelity F of the two states, and 1 - F is their squared distance.
"""

from functools import cache

from ketflow.circuits.circuit import Circuit, Gate

ANCILLA = 0b001
"""The observable to measure: Z on qubit 0."""


@cache
def swap_test_circuit(n_angles: int = 1) -> Circuit:
    """H, Fredkin, H. The slots are the first state's angles, then the second's."""
    prepare = [
        Gate(rotation, (1 + state,), slot=state * n_angles + index)
        for state in range(2)
        for index, rotation in enumerate(("ry", "rz")[:n_angles])
    ]
    compare = [Gate("h", (0,)), Gate("cswap", (0, 1, 2)), Gate("h", (0,))]
    return Circuit(3, (*prepare, *compare), 2 * n_angles)
