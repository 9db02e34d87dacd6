"""Rewrites any circuit as a list of rotations of a real vector.

A state of n qubits is held as 2 ** (n + 1) real numbers, and the top bit of an index tells the
imaginary part from the real. Every Pauli rotation is then one kind of step: it pairs each index
with another and turns each pair through half the angle. X, CX and SWAP only relabel the indices,
so they cost nothing, and the other fixed gates are products of rotations by constant angles.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ketflow.circuits.circuit import Circuit, Gate


class Pauli(NamedTuple):
    """Takes index p to p ^ x, with the sign (-1) ** (negative + bit_parity(p & z))."""

    x: int
    z: int
    negative: int


class Rotation(NamedTuple):
    """cos(angle / 2) + sin(angle / 2) * generator. `gate` is its position in the circuit."""

    generator: Pauli
    slot: int | None
    angle: float
    gate: int


def bit_parity(bits: int) -> int:
    return bits.bit_count() & 1


class XorBasis:
    """A basis of bit masks under exclusive or. `masks` holds the independent ones, in order."""

    def __init__(self, masks: Iterable[int] = ()) -> None:
        self.masks: list[int] = []
        self._echelon: dict[int, tuple[int, int]] = {}
        for mask in masks:
            self.add(mask)

    def _reduce(self, mask: int) -> tuple[int, int]:
        used = 0
        while row := self._echelon.get(mask.bit_length()):
            mask, used = mask ^ row[0], used ^ row[1]
        return mask, used

    def __contains__(self, mask: int) -> bool:
        return not self._reduce(mask)[0]

    def add(self, mask: int) -> int:
        """Add `mask` if it is independent, and return which members make it up, as bits."""
        rest, used = self._reduce(mask)
        if not rest:
            return used
        bit = 1 << len(self.masks)
        self._echelon[rest.bit_length()] = rest, used | bit
        self.masks.append(mask)
        return bit

    def parities(self, mask: int) -> int:
        """The parity of `mask` on each member of the basis, as bits."""
        return sum(bit_parity(mask & member) << i for i, member in enumerate(self.masks))


class PauliSet:
    """Keeps only a basis, which is enough to tell whether a Pauli commutes with every member."""

    def __init__(self) -> None:
        self._basis = XorBasis()

    def add(self, pauli: Pauli) -> None:
        self._basis.add(pauli.x << 32 | pauli.z)

    def commutes_with(self, pauli: Pauli) -> bool:
        crossed = pauli.z << 32 | pauli.x
        return not any(bit_parity(crossed & mask) for mask in self._basis.masks)


class RealCircuit:
    """A circuit's rotations, and the labelling of indices that its last gate leaves."""

    def __init__(self, circuit: Circuit) -> None:
        self.imaginary = 1 << circuit.n_qubits
        self.rotations: list[Rotation] = []
        self._x = [1 << qubit for qubit in range(circuit.n_qubits)]
        self._z = list(self._x)
        self._flipped = [0] * circuit.n_qubits
        for position, gate in enumerate(circuit.gates):
            self._position = position
            self._apply(gate)

    def observable(self, qubits: int) -> Pauli:
        """The product of Z on a bit mask of qubits, at the end of the circuit."""
        members = [qubit for qubit in range(len(self._z)) if qubits >> qubit & 1]
        return self._product("z" * len(members), members)

    def affecting(self, masks: Iterable[int]) -> list[Rotation]:
        """The rotations that can change a joint measurement of these observables."""
        later = PauliSet()
        for mask in XorBasis(masks).masks:
            later.add(self.observable(mask))
        kept = []
        for rotation in reversed(self.rotations):
            if not later.commutes_with(rotation.generator):
                later.add(rotation.generator)
                kept.append(rotation)
        return kept[::-1]

    def _apply(self, gate: Gate) -> None:
        a, b, c = (*gate.qubits, 0, 0)[:3]
        match gate.name:
            case "x":
                self._flipped[a] ^= 1
            case "cx":
                self._cx(a, b)
            case "swap":
                for labels in (self._x, self._z, self._flipped):
                    labels[a], labels[b] = labels[b], labels[a]
            case "h":
                self._h(a)
            case "s" | "t":
                self._rotate("z", [a], math.pi / (2 if gate.name == "s" else 4))
            case "cz":
                self._h(b)
                self._cx(a, b)
                self._h(b)
            case "sqrt_swap":
                for axes in ("xx", "yy", "zz"):
                    self._rotate(axes, [a, b], math.pi / 4)
            case "cswap":
                self._cx(c, b)
                self._toffoli(a, b, c)
                self._cx(c, b)
            case _:
                self._rotate(gate.paulis, gate.qubits, gate.angle, gate.slot)

    def _cx(self, control: int, target: int) -> None:
        self._x[control] ^= self._x[target]
        self._z[target] ^= self._z[control]
        self._flipped[target] ^= self._flipped[control]

    def _h(self, qubit: int) -> None:
        self._rotate("y", [qubit], math.pi / 2)
        self._flipped[qubit] ^= 1

    def _toffoli(self, a: int, b: int, target: int) -> None:
        # exp(i pi (1 - Za)(1 - Zb)(1 - X) / 8), multiplied out:
        for size in (1, 2, 3):
            for terms in itertools.combinations([("z", a), ("z", b), ("x", target)], size):
                axes, qubits = zip(*terms, strict=True)
                self._rotate("".join(axes), qubits, math.pi / 4 * (-1) ** (size + 1))

    def _product(self, axes: str, qubits: Sequence[int]) -> Pauli:
        """A Pauli product, less a factor of i for each Y."""
        x = z = negative = 0
        for axis, qubit in zip(axes, qubits, strict=True):
            if axis != "z":
                x ^= self._x[qubit]
            if axis != "x":
                z ^= self._z[qubit]
                negative ^= self._flipped[qubit]
        return Pauli(x, z, negative)

    def _rotate(
        self, axes: str, qubits: Sequence[int], angle: float, slot: int | None = None
    ) -> None:
        x, z, negative = self._product(axes, qubits)
        # The generator is -i P. A leftover factor of i swaps real and imaginary parts.
        minus, leftover = divmod((axes.count("y") - 1) % 4, 2)
        swap = self.imaginary * leftover
        generator = Pauli(x | swap, z | swap, negative ^ minus)
        self.rotations.append(Rotation(generator, slot, angle, self._position))
