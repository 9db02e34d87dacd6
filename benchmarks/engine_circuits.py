"""Time gradients of `zz_feature_map` with `efficient_su2`, as the classifier needs them.

Goal: 20x the faster of TensorCircuit-NG and PennyLane under JAX, on one thread. A gradient is the
forward pass, from the circuits' own parameters, and the slope of the summed default observables in
each row's inputs and in every weight. Every peer's numbers are checked against ketflow's. Each
simulator gets the better of two batch sizes, and compile time is left out.
"""

import os

os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"))

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from qiskit.circuit.library import efficient_su2, zz_feature_map

from benchmarks import jax_circuits
from benchmarks.common import argument_parser, cpu_seconds, print_table
from ketflow import HybridQuantumClassifier
from ketflow.backends.parametric import compile_parametric
from ketflow.backends.registry import make_backend
from ketflow.circuits.circuit import Gate

QUBITS = (4, 8, 12)
GOAL = 20


def on_ketflow(whole):
    program = compile_parametric(make_backend(), whole.parametric, whole.observables)

    def gradient(inputs, weights):
        rows = np.empty((len(inputs), whole.parametric.n_parameters), np.float32)
        rows[:, : whole.n_inputs], rows[:, whole.n_inputs :] = inputs, weights
        values, pullback = program.differentiate(rows)
        slopes = pullback(np.ones_like(values))
        by_weight = np.ones(len(rows), np.float32) @ slopes[:, whole.n_inputs :]
        return slopes[:, : whole.n_inputs], by_weight

    return gradient


def on_jax(whole, simulate):
    """The weights are not mapped over rows, so their gates are built once."""
    parametric = whole.parametric
    states = np.arange(2**parametric.n_qubits)[:, None]
    odd = np.bitwise_count(states & [each.mask for each in whole.observables]) % 2
    diagonal = (1 - 2 * odd.astype(np.float32)).sum(axis=1)
    expectation = simulate(with_zz_gates(parametric.circuit), diagonal)

    def of_row(inputs, weights):
        return expectation(parametric.formulas.fold([*inputs, *weights], _affine, _apply))

    def total(inputs, weights):
        return jax.vmap(of_row, in_axes=(0, None))(inputs, weights).sum()

    return jax_circuits.compiled(jax.grad(total, argnums=(0, 1)))


def with_zz_gates(circuit):
    """CX, RZ, CX as one gate, as someone who wrote this circuit for the peers would have it."""
    gates = []
    for gate in circuit.gates:
        gates.append(gate)
        match gates[-3:]:
            case [Gate("cx", pair), Gate("rz", target, slot), last] if (
                last == gates[-3] and target == pair[1:]
            ):
                gates[-3:] = [Gate("rzz", pair, slot)]
    return replace(circuit, gates=tuple(gates))


def _affine(value, scale, offset):
    return value if (scale, offset) == (1, 0) else value * scale + offset


def _apply(operation, *operands):
    return getattr(jax.numpy, operation)(*operands)


def microseconds_per_row(gradient, batches, reference, whole, repeats):
    rng, times = np.random.default_rng(0), []
    weights = rng.uniform(-np.pi, np.pi, whole.n_weights).astype(np.float32)
    for n_rows in batches:
        inputs = rng.uniform(0, np.pi, (n_rows, whole.n_inputs)).astype(np.float32)
        for found, expected in zip(
            gradient(inputs, weights), reference(inputs, weights), strict=True
        ):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3 * abs(expected).max())
        times.append(cpu_seconds(partial(gradient, inputs, weights), repeats) / n_rows * 1e6)
    return min(times)


def compare(n_qubits, repeats):
    circuits = {"feature_map": zz_feature_map(n_qubits), "ansatz": efficient_su2(n_qubits)}
    whole = HybridQuantumClassifier(**circuits).model_circuit
    ours = on_ketflow(whole)
    time = partial(microseconds_per_row, reference=ours, whole=whole, repeats=repeats)
    # Smaller batches pay for each call, and larger ones leave the cache.
    batches = [amplitudes >> n_qubits for amplitudes in (1 << 14, 1 << 17)]
    peers = [partial(jax_circuits.on_tensorcircuit, contractor="greedy"), jax_circuits.on_pennylane]
    theirs = [time(on_jax(whole, simulate), batches) for simulate in peers]
    own = time(ours, (32, 512))
    return [n_qubits, own, *theirs, f"{min(theirs) / own:.1f}x"]


def main():
    quick = argument_parser(__doc__).parse_args().quick
    print(f"\nCPU microseconds per row (goal: {GOAL}x)")
    rows = (compare(n, 1 if quick else 5) for n in QUBITS[: 1 if quick else None])
    header = ["Qubits", "ketflow", "TensorCircuit-NG, JAX", "PennyLane, JAX", "Against the faster"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
