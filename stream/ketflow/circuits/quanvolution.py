"""Random quanvolution filters: the integrated circuit, and the rotational family."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ketflow.circuits.circuit import FIXED_GATES, Circuit, Gate
from ketflow.saved.container import require

NamedMapping = Literal["simple", "rndmul", "rndlin"]
Edge = tuple[int, int]

_PAULI_PAIRS = [first + second for first, second in itertools.product("ixyz", repeat=2)][1:]
_ONE_QUBIT_GATES = ("rx", "ry", "rz", "s", "t", "h")
_TWO_QUBIT_GATES = ("cx", "swap", "sqrt_swap")


@dataclass(frozen=True)
class Angle:
    """`scale` times the product of one or two pixels, plus `offset`."""

    pixels: tuple[int, ...]
    scale: float = 1.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        require(len(self.pixels) in (1, 2), "an angle reads one or two pixels")
        require(math.isfinite(self.scale + self.offset), "an angle's terms must be finite")


@dataclass(frozen=True)
class Filter:
    """A circuit, and how a patch's pixels, numbered row by row, fill each of its slots."""

    circuit: Circuit
    angles: tuple[Angle, ...]

    def __post_init__(self) -> None:
        require(len(self.angles) == self.circuit.n_slots, "a filter needs one angle per slot")


class PixelGate(NamedTuple):
    """A rotation by one pixel. The random mappings take their terms from `beta` and `sigma`."""

    name: str
    qubits: tuple[int, ...]
    pixel: int
    beta: float
    sigma: float


def integrated_gates(
    rng: np.random.Generator, n_pixels: int, n_gates: int, edges: Sequence[Edge]
) -> list[PixelGate]:
    """At least one gate for each pixel, in random order."""
    pixels = np.concatenate([np.arange(n_pixels), rng.integers(n_pixels, size=n_gates - n_pixels)])
    return [pixel_gate(rng, pixel, edges) for pixel in rng.permutation(pixels).tolist()]


def pixel_gate(rng: np.random.Generator, pixel: int, edges: Sequence[Edge]) -> PixelGate:
    """A rotation about a random Pauli pair."""
    paulis, qubits = _pauli_product(rng, edges)
    beta, sigma = rng.random(2).tolist()
    return PixelGate("r" + paulis, qubits, pixel, beta, sigma)


def integrated_filter(
    drawn: Sequence[PixelGate], n_qubits: int, mapping: NamedMapping | Literal["custom"]
) -> Filter:
    gates, angles = [], []
    for slot, (name, qubits, pixel, beta, sigma) in enumerate(drawn):
        gates.append(Gate(name, qubits, slot))
        scale, offset = {
            "simple": (math.pi, 0.0),
            "rndmul": (2 * beta * math.pi, 0.0),
            "rndlin": (beta * math.pi, sigma * math.pi),
            "custom": (1.0, 0.0),  # The user's function has already turned pixels into angles.
        }[mapping]
        angles.append(Angle((pixel,), scale, offset))
    return Filter(Circuit(n_qubits, tuple(gates), len(gates)), tuple(angles))


def rotational_filter(
    rng: np.random.Generator,
    n_pixels: int,
    connection_probability: float,
    edges: Sequence[Edge],
    higher_order: bool = False,
) -> Filter:
    """RX(pi x) on a qubit per pixel, RZZ(x x') on each pair if higher-order, then random gates."""
    gates = [Gate("rx", (pixel,), pixel) for pixel in range(n_pixels)]
    angles = [Angle((pixel,), math.pi) for pixel in range(n_pixels)]
    if higher_order:
        for pair in itertools.combinations(range(n_pixels), 2):
            gates.append(Gate("rzz", pair, len(angles)))
            angles.append(Angle(pair))
    gates += _processing_gates(rng, n_pixels, connection_probability, edges)
    return Filter(Circuit(n_pixels, tuple(gates), len(angles)), tuple(angles))


def _pauli_product(rng: np.random.Generator, edges: Sequence[Edge]) -> tuple[str, tuple[int, ...]]:
    if not edges:  # A lone qubit has no partner.
        return "xyz"[rng.integers(3)], (0,)
    paulis = _PAULI_PAIRS[rng.integers(len(_PAULI_PAIRS))]
    edge = edges[int(rng.integers(len(edges)))]
    qubits = tuple(qubit for qubit, pauli in zip(edge, paulis, strict=True) if pauli != "i")
    return paulis.replace("i", ""), qubits


def _processing_gates(
    rng: np.random.Generator, n_qubits: int, connection_probability: float, edges: Sequence[Edge]
) -> list[Gate]:
    gates = []
    for _ in range(rng.integers(2 * n_qubits + 1)):
        name = _ONE_QUBIT_GATES[rng.integers(len(_ONE_QUBIT_GATES))]
        angle = 0.0 if name in FIXED_GATES else rng.uniform(0, 2 * math.pi)
        gates.append(Gate(name, (int(rng.integers(n_qubits)),), angle=angle))
    for edge in edges:
        if rng.random() < connection_probability:
            gates.append(Gate(_TWO_QUBIT_GATES[rng.integers(len(_TWO_QUBIT_GATES))], edge))
    return [gates[position] for position in rng.permutation(len(gates))]
