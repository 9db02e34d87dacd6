"""Checks of the observables and arrays that a backend is given."""

import operator
from collections.abc import Sequence

import numpy as np

from ketflow.arrays import Floats
from ketflow.circuits.circuit import Circuit
from ketflow.errors import InputError

FLOAT32 = np.dtype(np.float32)


def check_observables(circuit: Circuit, observables: Sequence[int]) -> tuple[int, ...]:
    masks = tuple(map(operator.index, observables))
    for mask in masks:
        if not 0 <= mask < 1 << circuit.n_qubits:
            raise InputError(f"observable {mask:#b} does not fit on {circuit.n_qubits} qubits")
    return masks


def as_matrix(values: Floats, width: int, rows: int | None = None, name: str = "angles") -> Floats:
    values = np.ascontiguousarray(values, FLOAT32)
    shape = values.shape
    if len(shape) != 2 or shape[1] != width or (rows is not None and shape[0] != rows):
        wanted = f"({'rows' if rows is None else rows}, {width})"
        raise InputError(f"{name} must have shape {wanted}, got {shape}")
    return values
