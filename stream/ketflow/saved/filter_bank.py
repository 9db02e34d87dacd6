"""The record of a filter bank. A bank's fingerprint is a digest of it, so field order matters."""

from msgspec import Struct

from ketflow.arrays import Doubles
from ketflow.saved.circuit import SavedCircuit, SavedParametricCircuit
from ketflow.saved.container import Format


class SavedAngle(Struct):
    pixels: tuple[int, ...]
    scale: float
    offset: float


class SavedFilter(Struct):
    circuit: SavedCircuit
    angles: tuple[SavedAngle, ...]


class SavedBankSpec(Struct):
    kernel_size: int
    n_filters: int
    n_qubits: int
    encoding: str
    mapping: str
    levels: int | None
    shots: int | None
    seed: int
    n_gates: int | None
    coupling_map: tuple[tuple[int, int], ...] | None
    connection_probability: float
    decoding: str
    stride: int
    padding: str | int
    pool: int | None
    max_value: float | None


class SavedBank(Struct):
    recipe: SavedBankSpec
    filters: tuple[SavedFilter, ...]
    curve: Doubles | None
    circuits: tuple[SavedParametricCircuit, ...]
    """A user's own, in place of drawn filters."""


FILTER_BANK = Format("filter bank", 2, SavedBank)
