"""Turns a circuit into the plan that the kernels interpret."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ketflow.arrays import Ints
from ketflow.backends.native import layout
from ketflow.backends.native.passes import Turn, plan_passes
from ketflow.circuits.circuit import Circuit
from ketflow.circuits.rotations import RealCircuit, XorBasis, bit_parity
from ketflow.compiled.simd import LANES

Plan: TypeAlias = np.ndarray[Any, np.dtype[np.int32]]

_NO_BUTTERFLIES = np.empty((0, 3), np.int64)


@functools.lru_cache(maxsize=64)
def plan_expectations(circuit: Circuit, masks: tuple[int, ...]) -> Plan:
    """Outputs are the observables: a Walsh-Hadamard transform of the bins."""
    measured = XorBasis()
    products = np.array([measured.add(mask) for mask in masks], np.int64)
    passes, members, bin_bits, start = _prepare(circuit, measured.masks)
    bins = _combinations(bin_bits.of_each)[products]
    terms = np.stack([np.arange(len(masks)), bins, 1 - 2 * _parities(products & start)], 1)
    outputs = _transform(_butterflies(bins, len(members)), terms)
    return _assemble(circuit, passes, members, outputs, len(masks))


@functools.lru_cache(maxsize=16)
def plan_probabilities(circuit: Circuit) -> Plan:
    """Outputs are the bins themselves. A basis state that cannot occur has none."""
    qubits = [1 << qubit for qubit in range(circuit.n_qubits)]
    passes, members, bin_bits, start = _prepare(circuit, qubits)
    bins = np.arange(len(members))
    states = start ^ sum(_parities(bins & mask) << i for i, mask in enumerate(bin_bits.of_each))
    outputs = _transform(_NO_BUTTERFLIES, np.stack([states, bins, np.ones_like(bins)], 1))
    return _assemble(circuit, passes, members, outputs, 1 << circuit.n_qubits)


class _BinBits(XorBasis):
    """The independent parities of a state index that a measurement reveals: a bin's bits."""

    def __init__(self, masks: Iterable[int]) -> None:
        super().__init__()
        self.of_each = [self.add(mask) for mask in masks]


def _prepare(circuit: Circuit, masks: Sequence[int]) -> tuple[list[Turn], Ints, _BinBits, int]:
    """The passes; state indices by bin; each mask's bin bits; the masks' bits at index 0."""
    real = RealCircuit(circuit)
    support = XorBasis()
    passes = plan_passes(real.affecting(masks), support, real.imaginary)
    observables = [real.observable(mask) for mask in masks]
    bin_bits = _BinBits(support.parities(observable.z) for observable in observables)
    indices = np.arange(1 << len(support.masks))
    bins = np.zeros_like(indices)
    for bit, mask in enumerate(bin_bits.masks):
        bins |= _parities(indices & mask) << bit
    members = np.argsort(bins, kind="stable").reshape(1 << len(bin_bits.masks), -1)
    start = sum(observable.negative << i for i, observable in enumerate(observables))
    return passes, members, bin_bits, start


class _Angles(NamedTuple):
    """Every turn's angles, each a signed sum of slots and a constant."""

    starts: dict[Turn, int]
    """The position of each turn's first angle."""
    n_variable: int
    constants: Ints
    of_slots: Ints


def _angles(passes: list[Turn]) -> _Angles:
    turns = [turn for first in passes for turn in (first, first.second) if turn]
    turns.sort(key=lambda turn: all(each.slot is None for each in turn.rotations))
    starts, n_variable = {}, 0
    offsets: list[float] = []
    factors: Counter[tuple[int, int]] = Counter()
    butterflies = [_NO_BUTTERFLIES]
    for turn in turns:
        start = starts[turn] = len(offsets)
        own, cells = [0.0] * (1 << len(turn.angle_bits.masks)), []
        for (_, z, negative), slot, angle, _ in turn.rotations:
            cell = turn.angle_bits.add(z ^ turn.generator.z)
            if slot is None:
                for at in range(len(own)):
                    own[at] += -angle if negative ^ bit_parity(at & cell) else angle
            else:
                factors[slot, start + cell] += -1 if negative else 1
                cells.append(cell)
        offsets += own
        if cells:
            n_variable = len(offsets)
        if cells and len(own) > 1:
            butterflies.append(_butterflies(np.array(cells), len(own), start))
    halves = np.array(offsets) / 2
    constants = np.stack([np.cos(halves), np.sin(halves)], 1)
    constants[:n_variable, 0] = np.arctan2(*constants[:n_variable].T[::-1])
    terms = np.array([(*key, factor) for key, factor in factors.items()], np.int64).reshape(-1, 3)
    of_slots = _transform(np.concatenate(butterflies), terms)
    return _Angles(starts, n_variable, _float_bits(constants), of_slots)


def _record(turn: Turn, starts: dict[Turn, int]) -> list[int]:
    """A place is named by its index on which the first turn's sign is plus."""
    x, z, _ = turn.generator
    record = [0] * layout.RECORD
    record[layout.KIND] = layout.GROWS if turn.grows else layout.TURNS
    record[layout.ANGLE], record[layout.PARTNER] = starts[turn] * LANES, x * LANES
    even, by_group = [z], turn.angle_bits.masks
    if turn.second:
        second_x, second_z, _ = turn.second.generator
        record[layout.KIND] = layout.TURNS_TWICE
        record[layout.SECOND_ANGLE] = starts[turn.second] * LANES
        record[layout.SECOND_PARTNER] = second_x * LANES
        crossed = [bit_parity(z & second_x), bit_parity(second_z & x)]
        signs = _float_bits([1 - 2 * each for each in crossed]).tolist()
        record[layout.FIRST_SIGN], record[layout.SECOND_SIGN] = signs
        if all(crossed):
            # Both signs change at once within a place, so the second cannot be made plus too.
            even.append((x ^ second_x) & -(x ^ second_x))
            by_group = [second_z ^ z] if second_z != z else []
        else:
            even.append(second_z)
    moves = _moves(turn.n_bits, even, by_group)
    record[layout.N_GROUPS] = 1 << len(by_group)
    record[layout.N_PLACES] = 1 << len(moves) - len(by_group)
    steps = itertools.accumulate((move * LANES for move in moves), operator.xor)
    record[layout.STEPS : layout.STEPS + len(moves)] = steps
    return record


def _moves(n_bits: int, even: list[int], by_group: list[int]) -> list[int]:
    """A basis of the indices whose parity on each of `even` is even.

    The last ones each change one parity of `by_group`, and the others change none.
    """
    parities = XorBasis([*even, *by_group])
    of_bits = [parities.add(1 << bit) for bit in range(n_bits)]
    duals = [
        sum((used >> at & 1) << bit for bit, used in enumerate(of_bits))
        for at in range(len(even), n_bits)
    ]
    return duals[len(by_group) :] + duals[: len(by_group)]


def _parities(values: Ints) -> Ints:
    return np.bitwise_count(values).astype(np.int64) & 1


def _float_bits(values: ArrayLike) -> Ints:
    return np.array(values, np.float32).view(np.int32).astype(np.int64)


def _combinations(masks: Sequence[int]) -> Ints:
    """The exclusive or of every subset of the masks, indexed by the subset's bits."""
    table = np.zeros(1, np.int64)
    for mask in masks:
        table = np.concatenate([table, table ^ mask])
    return table


def _butterflies(wanted: Ints, size: int, start: int = 0) -> Ints:
    """The steps of a Walsh-Hadamard transform that the wanted outputs depend on."""
    stages = [_NO_BUTTERFLIES]
    while size > 1:
        step = max(1, size // 8)
        firsts = start + (np.unique(wanted & -size)[:, None] + np.arange(step)).ravel()
        stages.append(np.stack(np.broadcast_arrays(firsts, step, size // step), 1))
        size = step
    return np.concatenate(stages)


def _transform(butterflies: Ints, terms: Ints) -> Ints:
    """Each term is a column, a cell, and a factor."""
    terms = np.column_stack([terms[:, :2] * LANES, _float_bits(terms[:, 2])])
    sizes, scaled = [len(butterflies), len(terms)], butterflies * [LANES, LANES, 1]
    return np.concatenate([sizes, scaled.ravel(), terms.ravel()])


def _assemble(
    circuit: Circuit, passes: list[Turn], members: Ints, of_outputs: Ints, n_outputs: int
) -> Plan:
    angles = _angles(passes)
    header = np.zeros(layout.HEADER, np.int64)
    records = np.array([_record(turn, angles.starts) for turn in passes], np.int64)
    parts = [header, records, members * LANES, angles.constants, angles.of_slots, of_outputs]
    tables = [layout.MEMBERS, layout.CONSTANTS, layout.OF_SLOTS, layout.OF_OUTPUTS]
    header[tables] = np.cumsum([part.size for part in parts])[1:-1]
    header[layout.N_PASSES] = len(passes)
    header[layout.STATE_SIZE] = members.size
    header[layout.N_BINS] = len(members)
    header[layout.N_OUTPUTS] = n_outputs
    header[layout.N_SLOTS] = circuit.n_slots
    header[layout.N_ANGLES] = len(angles.constants)
    header[layout.N_VARIABLE] = angles.n_variable
    return np.concatenate([part.ravel() for part in parts]).astype(np.int32)
