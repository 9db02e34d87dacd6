"""Records of circuits. A filter bank's fingerprint is a digest of them, so field order matters."""

from msgspec import Struct

SavedTerm = tuple[int, float, float]
"""A value's number, and its scale and offset."""


class SavedGate(Struct):
    name: str
    qubits: tuple[int, ...]
    slot: int | None
    angle: float


class SavedCircuit(Struct):
    n_qubits: int
    gates: tuple[SavedGate, ...]
    n_slots: int


class SavedFormulas(Struct):
    n_parameters: int
    steps: tuple[tuple[str, tuple[SavedTerm, ...]], ...]
    outputs: tuple[SavedTerm, ...]


class SavedParametricCircuit(Struct):
    circuit: SavedCircuit
    formulas: SavedFormulas


class SavedPauliSum(Struct):
    terms: tuple[tuple[str, float], ...]


class SavedCustomCircuit(Struct):
    feature_map: SavedParametricCircuit
    ansatz: SavedParametricCircuit | None
    observables: tuple[SavedPauliSum, ...] | None
    n_layers: int
    scaling: SavedFormulas
