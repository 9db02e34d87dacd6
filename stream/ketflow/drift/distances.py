"""Squared distances between one-qubit states, from the SWAP test or its closed form."""

import numpy as np

from ketflow.arrays import Doubles
from ketflow.backends.base import Backend
from ketflow.circuits.swap_test import ANCILLA, swap_test_circuit


def squared_distances(first: Doubles, second: Doubles, backend: Backend) -> Doubles:
    """1 - F for each pair of rows. Only the exact native engine may skip the circuit."""
    if backend.name == "native" and backend.shots is None:
        return exact_distances(first, second)
    return measured_distances(first, second, backend)


def exact_distances(first: Doubles, second: Doubles) -> Doubles:
    """What the circuit gives without noise: the haversine of the arc on the Bloch sphere.

    >>> exact_distances(np.array([[0.0], [np.pi / 2], [np.pi]]), np.zeros((3, 1))).round(3)
    array([0. , 0.5, 1. ])
    """
    haversines = np.sin((first - second) / 2) ** 2
    distances: Doubles = haversines[:, 0]
    if first.shape[1] == 2:
        distances = distances + np.sin(first[:, 0]) * np.sin(second[:, 0]) * haversines[:, 1]
    return distances


def measured_distances(first: Doubles, second: Doubles, backend: Backend) -> Doubles:
    """Run the circuit, once for each distinct pair. Shot noise can give a value above 1."""
    pairs = np.concatenate([first, second], axis=1, dtype=np.float32)
    distinct, position = np.unique(pairs, axis=0, return_inverse=True)
    program = backend.compile(swap_test_circuit(first.shape[1]), [ANCILLA])
    fidelities: Doubles = program.expectations(distinct)[position.ravel(), 0].astype(np.float64)
    return 1 - fidelities
