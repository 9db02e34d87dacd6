"""Random quanvolution filters: the integrated circuit, and the rotational family."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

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


def integrated_filter(
    rng: np.random.Generator,
    n_pixels: int,
    n_qubits: int,
    n_gates: int,
    mapping: NamedMapping | Literal["custom"],
    edges: Sequence[Edge],
) -> Filter:
    """Rotations about random Pauli pairs, each by one pixel, with every pixel used.

    One seed gives the same gates under every mapping, so mappings can be compared fairly.
    """
    pixels = np.concatenate([np.arange(n_pixels), rng.integers(n_pixels, size=n_gates - n_pixels)])
    gates, angles = [], []
    for slot, pixel in enumerate(rng.permutation(pixels).tolist()):
        gates.append(_pauli_rotation(rng, edges, slot))
        beta, sigma = rng.random(2).tolist()
        scale, offset = {
            "simple": (math.pi, 0.0),
            "rndmul": (2 * beta * math.pi, 0.0),
            "rndlin": (beta * math.pi, sigma * math.pi),
            "custom": (1.0, 0.0),  # The user's function has already turned pixels into angles.
        }[mapping]
        angles.append(Angle((pixel,), scale, offset))
    return Filter(Circuit(n_qubits, tuple(gates), n_gates), tuple(angles))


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


def _pauli_rotation(rng: np.random.Generator, edges: Sequence[Edge], slot: int) -> Gate:
    if not edges:  # A lone qubit has no partner.
        return Gate("r" + "xyz"[rng.integers(3)], (0,), slot)
    paulis = _PAULI_PAIRS[rng.integers(len(_PAULI_PAIRS))]
    edge = edges[int(rng.integers(len(edges)))]
    qubits = tuple(qubit for qubit, pauli in zip(edge, paulis, strict=True) if pauli != "i")
    return Gate("r" + paulis.replace("i", ""), qubits, slot)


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
