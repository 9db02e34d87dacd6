"""Turns a circuit into the plan that the kernels interpret.

The state starts as one number and doubles only when a rotation reaches outside it. Rotations
that commute are ordered to delay that. So a first layer costs what a product state does, a
real circuit never holds imaginary parts, and a chain runs most of its gates on a few qubits.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ketflow.arrays import Ints
from ketflow.backends.native import layout
from ketflow.circuits.circuit import Circuit
from ketflow.circuits.rotations import Pauli, PauliSet, RealCircuit, Rotation, XorBasis, bit_parity
from ketflow.compiled.simd import LANES

Plan: TypeAlias = np.ndarray[Any, np.dtype[np.int32]]


@functools.lru_cache(maxsize=64)
def plan_expectations(circuit: Circuit, masks: tuple[int, ...]) -> Plan:
    """Outputs are the observables: a Walsh-Hadamard transform of the bins."""
    measured = XorBasis()
    products = np.array([measured.add(mask) for mask in masks], np.int64)
    records, members, bin_bits, start = _prepare(circuit, measured.masks)
    bins = _combinations(bin_bits.of_each)[products]
    signs = 1 - 2 * _parities(products & start)
    butterflies = _butterflies(bins, len(members))
    return _assemble(circuit, records, members, butterflies, np.stack([bins * LANES, signs], 1))


@functools.lru_cache(maxsize=16)
def plan_probabilities(circuit: Circuit) -> Plan:
    """Outputs are the bins themselves. A basis state that cannot occur gets the sign 0."""
    qubits = [1 << qubit for qubit in range(circuit.n_qubits)]
    records, members, bin_bits, start = _prepare(circuit, qubits)
    bins = np.arange(len(members))
    states = start ^ sum(_parities(bins & mask) << i for i, mask in enumerate(bin_bits.of_each))
    outputs = np.zeros((1 << circuit.n_qubits, 2), np.int64)
    outputs[states] = np.stack([bins * LANES, np.ones_like(bins)], 1)
    return _assemble(circuit, records, members, np.empty((0, 2), np.int64), outputs)


class _BinBits(XorBasis):
    """The independent parities of a state index that a measurement reveals: a bin's bits."""

    def __init__(self, masks: Iterable[int]) -> None:
        super().__init__()
        self.of_each = [self.add(mask) for mask in masks]


def _prepare(circuit: Circuit, masks: Sequence[int]) -> tuple[list[list[int]], Ints, _BinBits, int]:
    """Rotation records; state indices by bin; each mask's bin bits; the masks' bits at index 0."""
    real = RealCircuit(circuit)
    support = XorBasis()
    records = [
        _record(rotation, support)
        for rotation in _schedule(real.affecting(masks), support, real.imaginary)
    ]
    observables = [real.observable(mask) for mask in masks]
    bin_bits = _BinBits(support.parities(observable.z) for observable in observables)
    indices = np.arange(1 << len(support.masks))
    bins = np.zeros_like(indices)
    for bit, mask in enumerate(bin_bits.masks):
        bins |= _parities(indices & mask) << bit
    members = np.argsort(bins, kind="stable").reshape(1 << len(bin_bits.masks), -1)
    start = sum(observable.negative << i for i, observable in enumerate(observables))
    return records, members, bin_bits, start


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


def _record(rotation: Rotation, support: XorBasis) -> list[int]:
    generator = rotation.generator
    grows = generator.x not in support
    partner = support.add(generator.x)
    signs = support.parities(generator.z)
    # A pair's leading index is the one with a plus sign. Count through every bit but one, and
    # let that one keep the sign right.
    pivot = partner if grows else signs & -signs
    bits = [1 << i for i in range(len(support.masks)) if 1 << i != pivot]
    steps = itertools.accumulate(
        (bit | pivot * bit_parity(bit & signs) for bit in bits), operator.xor
    )
    half = rotation.angle / 2
    record = [0] * layout.RECORD
    record[layout.SLOT] = -1 if rotation.slot is None else rotation.slot * LANES
    trig = np.array([math.cos(half), math.sin(half)], np.float32)
    record[layout.COSINE], record[layout.SINE] = trig.view(np.int32).tolist()
    record[layout.GROWS] = grows
    record[layout.N_PAIRS] = 1 << len(bits)
    record[layout.PARTNER] = partner * LANES
    record[layout.FIRST] = pivot * generator.negative * LANES
    record[layout.STEPS : layout.STEPS + len(bits)] = [step * LANES for step in steps]
    return record


def _parities(values: Ints) -> Ints:
    return np.bitwise_count(values).astype(np.int64) & 1


def _combinations(masks: Sequence[int]) -> Ints:
    """The exclusive or of every subset of the masks, indexed by the subset's bits."""
    table = np.zeros(1, np.int64)
    for mask in masks:
        table = np.concatenate([table, table ^ mask])
    return table


def _butterflies(wanted: Ints, size: int) -> Ints:
    """The steps of a Walsh-Hadamard transform that the wanted outputs depend on."""
    stages = [np.empty((0, 2), np.int64)]
    while size := size // 2:
        blocks = np.unique(wanted & -2 * size)
        low = (blocks[:, None] + np.arange(size)).ravel()
        stages.append(np.stack([low, low + size], 1))
    return np.concatenate(stages)


def _assemble(
    circuit: Circuit, records: list[list[int]], members: Ints, butterflies: Ints, outputs: Ints
) -> Plan:
    header = np.zeros(layout.HEADER, np.int64)
    parts = [header, np.array(records, np.int64), members * LANES, butterflies * LANES, outputs]
    ends = np.cumsum([part.size for part in parts])
    header[[layout.MEMBERS, layout.BUTTERFLIES, layout.OUTPUTS]] = ends[1:4]
    header[layout.N_ROTATIONS] = len(records)
    header[layout.STATE_SIZE] = members.size
    header[layout.N_BINS] = len(members)
    header[layout.N_BUTTERFLIES] = len(butterflies)
    header[layout.N_OUTPUTS] = len(outputs)
    header[layout.N_SLOTS] = circuit.n_slots
    return np.concatenate([part.ravel() for part in parts]).astype(np.int32)
