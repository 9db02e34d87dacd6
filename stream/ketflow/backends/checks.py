"""What every backend checks at its boundary."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ketflow.arrays import Floats
from ketflow.circuits.circuit import Circuit
from ketflow.errors import InputError

FLOAT32 = np.dtype(np.float32)


def whole_number(name: str, value: Any, low: int, high: int = 2**63 - 1) -> int:
    """An option as a plain int, which is how it must be saved. It may come as 1e6."""
    is_number = isinstance(value, int | float | np.integer | np.floating)
    if not (is_number and low <= value <= high and value == int(value)):
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, got {value!r}")
    return int(value)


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
