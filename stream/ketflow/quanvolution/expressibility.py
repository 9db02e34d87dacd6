"""How evenly a filter's states cover their space, as random patches go through it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from ketflow.arrays import Doubles, Floats
from ketflow.backends.registry import make_backend
from ketflow.circuits.circuit import Circuit, Gate
from ketflow.circuits.parametric import ParametricCircuit
from ketflow.circuits.quanvolution import Filter, NamedMapping
from ketflow.quanvolution.bank import FilterBank
from ketflow.quanvolution.decoding import compile_angles, distributions
from ketflow.quanvolution.pixels import dequantize, quantize
from ketflow.quanvolution.spec import BankSpec

N_FIDELITIES = 1024
N_BINS = 50

_EPSILON = 1e-16
# The other fixed gates undo themselves.
_FIXED_TURNS = {
    "s": (["rz"], np.pi / 2),
    "t": (["rz"], np.pi / 4),
    "sqrt_swap": (["rxx", "ryy", "rzz"], np.pi / 4),
}


@dataclass(frozen=True)
class Sweep:
    """For each value of one parameter, -ln(divergence) of each circuit, as the paper plots it."""

    name: str
    parameter: str
    values: list[float]
    scores: list[list[float]]

    def summary(self) -> list[str]:
        return [f"{np.mean(scores):.2f} ± {np.std(scores):.2f}" for scores in self.scores]


def sweep_gates(spec: BankSpec, counts: Sequence[int] | None = None) -> list[Sweep]:
    """A sweep of the integrated circuit for each mapping; by default from the fewest gates."""
    counts = counts or [spec.n_pixels + extra for extra in (0, 3, 6, 9, 16, 24, 32, 48)]
    return [
        _sweep(mapping, replace(spec, mapping=mapping), "n_gates", sorted(set(counts)))
        for mapping in get_args(NamedMapping)
    ]


def sweep_connections(
    spec: BankSpec, probabilities: Sequence[float] = (0, 0.15, 0.3, 0.5, 0.75, 1)
) -> Sweep:
    return _sweep(spec.encoding, spec, "connection_probability", probabilities)


def expressibility(bank: FilterBank, n_fidelities: int = N_FIDELITIES) -> Doubles:
    """Each filter's divergence from Haar-random states. Lower is more expressive.

    Patches are drawn uniformly, then quantized as the bank's spec says.

    >>> shallow, deep = (FilterBank.draw(BankSpec(n_gates=count)) for count in (9, 60))
    >>> bool(expressibility(deep).mean() < expressibility(shallow).mean())
    True
    """
    spec = bank.spec
    divergences = []
    for index, filter_ in enumerate(bank.filters):
        rng = np.random.default_rng([spec.seed, index, 1])
        values = rng.random((2, spec.n_pixels, n_fidelities), np.float32)
        pairs = bank.mapped(dequantize(quantize(values, spec.input_levels), spec.input_levels))
        divergences.append(haar_divergence(fidelities(filter_, *pairs), filter_.circuit.n_qubits))
    return np.array(divergences)


def fidelities(filter_: Filter | ParametricCircuit, first: Floats, second: Floats) -> Floats:
    """The overlap of the states of two sets of (pixels, patches) values, patch by patch.

    It is the chance of measuring all zeros after running one patch and undoing the other.
    """
    circuit = filter_.circuit
    # The fixed gates that follow the last pixel cancel.
    last = max(place for place, gate in enumerate(circuit.gates) if gate.slot is not None)
    forward = circuit.gates[: last + 1]
    backward = tuple(each for gate in reversed(forward) for each in _undo(gate, circuit.n_slots))
    overlap = Circuit(circuit.n_qubits, forward + backward, 2 * circuit.n_slots)
    program = make_backend("native").compile(overlap, [1])
    table = compile_angles(filter_)
    angles = np.hstack([table.of(first), -table.of(second)])
    parts = distributions(program, angles, circuit.n_qubits)
    return np.concatenate([part[:, 0].copy() for part in parts])


def haar_divergence(sample: Floats, n_qubits: int) -> float:
    """The Kullback-Leibler divergence of binned fidelities from those of Haar-random states."""
    counts, edges = np.histogram(sample.astype(float).clip(0, 1), N_BINS, range=(0, 1))
    haar = -np.diff((1 - edges) ** (2**n_qubits - 1))
    seen = counts / counts.sum()
    return float(np.sum(seen[counts > 0] * np.log((seen / (haar + _EPSILON))[counts > 0])))


def _sweep(name: str, spec: BankSpec, parameter: str, values: Sequence[float]) -> Sweep:
    """The paper samples unquantized patches, and draws no gate again."""
    changes: list[dict[str, Any]] = [{parameter: value, "levels": None} for value in values]
    banks = (FilterBank.draw(replace(spec, **each), every_pixel=False) for each in changes)
    divergences = list(map(expressibility, banks))
    return Sweep(name, parameter, list(values), (-np.log(divergences)).tolist())


def _undo(gate: Gate, n_slots: int) -> list[Gate]:
    """A gate with a slot takes its negated angle from a second set of slots."""
    if gate.slot is not None:
        return [replace(gate, slot=gate.slot + n_slots)]
    if gate.name in _FIXED_TURNS:
        names, angle = _FIXED_TURNS[gate.name]
        return [Gate(name, gate.qubits, angle=-angle) for name in names]
    return [replace(gate, angle=-gate.angle)]
