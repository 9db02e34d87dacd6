"""Orders a circuit's rotations, and packs them into few passes over the state.

The state starts as one number and doubles only when a rotation reaches outside it. Rotations
that commute are ordered to delay that. So a first layer costs what a product state does, a
real circuit never holds imaginary parts, and a chain runs most of its gates on a few qubits.

Rotations that pair the same indices, as all diagonal gates do, are then joined into one turn
whose angle depends on the index. Two turns that have one angle each share a pass.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ketflow.circuits.rotations import Pauli, PauliSet, Rotation, XorBasis, bit_parity

# Each bit doubles the sines and cosines that a turn computes, and keeps for the gradient.
_MAX_ANGLE_BITS = 6
# Keeps the time to plan linear in the number of gates.
_LOOK_BACK = 48


@dataclass(eq=False)
class Turn:
    """Rotations with one partner. Their generators act on the indices of the state."""

    n_bits: int
    """Of an index, once this turn has run."""
    grows: bool
    rotations: list[Rotation]
    angle_bits: XorBasis = field(default_factory=XorBasis)
    """The parities of an index on which its angle depends."""
    second: "Turn | None" = None

    @property
    def generator(self) -> Pauli:
        return self.rotations[0].generator

    @property
    def is_plain(self) -> bool:
        return not (self.grows or self.second or self.angle_bits.masks)

    def commutes_with(self, other: "Turn") -> bool:
        (x, z, _), (other_x, other_z, _) = self.generator, other.generator
        crossed = [x & other_z ^ z & other_x]
        crossed += [mask & other_x for mask in self.angle_bits.masks]
        crossed += [mask & x for mask in other.angle_bits.masks]
        if any(map(bit_parity, crossed)):
            return False
        return not self.second or self.second.commutes_with(other)

    def join(self, other: "Turn") -> bool:
        """Take in a single rotation, if it fits."""
        if other.generator.x != self.generator.x:
            return False
        mask = other.generator.z ^ self.generator.z
        if len(self.angle_bits.masks) == _MAX_ANGLE_BITS and mask not in self.angle_bits:
            return False
        self.angle_bits.add(mask)
        self.rotations += other.rotations
        return True

    def pair(self, other: "Turn") -> bool:
        """Share a pass with a turn, if both are plain."""
        fits = self.is_plain and other.is_plain and other.generator.x != self.generator.x
        if fits:
            self.second = other
        return fits


def plan_passes(rotations: list[Rotation], support: XorBasis, imaginary: int) -> list[Turn]:
    """`support` is filled with what each bit of an index stands for."""
    turns = []
    for rotation in _schedule(rotations, support, imaginary):
        x, z, negative = rotation.generator
        grows = x not in support
        on_state = Pauli(support.add(x), support.parities(z), negative)
        turns.append(Turn(len(support.masks), grows, [rotation._replace(generator=on_state)]))
    return _packed(_packed(turns, Turn.join), Turn.pair)


def _schedule(pending: list[Rotation], support: XorBasis, imaginary: int) -> Iterator[Rotation]:
    """Yield every rotation that fits `support`, then one that grows it, and so on.

    The caller adds each rotation to `support` before it asks for the next.
    """
    while pending:
        waiting: list[Rotation] = []
        earlier = PauliSet()
        grower = 0
        for rotation in pending:
            generator = rotation.generator
            free = earlier.commutes_with(generator)
            if free and _is_global_phase(generator, support, imaginary):
                continue
            if free and generator.x in support:
                yield rotation
                continue
            # Phases go first: they are the cheaper the smaller the state is.
            if free and generator.x == imaginary and not grower:
                grower = len(waiting)
            earlier.add(generator)
            waiting.append(rotation)
        if waiting:
            yield waiting.pop(grower)
        pending = waiting


def _is_global_phase(generator: Pauli, support: XorBasis, imaginary: int) -> bool:
    return generator.x == imaginary and not support.parities(generator.z ^ imaginary)


def _packed(turns: list[Turn], take: Callable[[Turn, Turn], bool]) -> list[Turn]:
    """Offer each turn to the earlier ones that it can be moved back to."""
    kept: list[Turn] = []
    for turn in turns:
        reachable = []
        for earlier in kept[: -_LOOK_BACK - 1 : -1]:
            if earlier.n_bits != turn.n_bits:
                break
            reachable.append(earlier)
            if not earlier.commutes_with(turn):
                break
        if not any(take(earlier, turn) for earlier in reversed(reachable)):
            kept.append(turn)
    return kept
