"""The peers that JAX compiles, with the interface of `benchmarks.simulators`."""

import jax
import numpy as np

from benchmarks import jax_circuits
from benchmarks.jax_circuits import compiled


class Compiled:
    """`jit` and `vmap` over rows. The weights are not mapped, so their gates are built once."""

    def __init__(self, expectation, n_qubits, weights):
        forward = jax.vmap(lambda row, weights: expectation([*row, *weights]), in_axes=(0, None))
        step = jax.value_and_grad(lambda weights, rows: forward(rows, weights).sum())
        forward_job, step_job = compiled(forward), compiled(step)
        weights = jax.numpy.asarray(weights)
        self.forward = lambda features: forward_job(features, weights)
        self.gradient = lambda features: step_job(weights, features)[1]
        # Smaller batches pay for each call, and larger ones leave the cache.
        self.batches = [amplitudes >> n_qubits for amplitudes in (1 << 15, 1 << 18)]


def pennylane(circuit, weights):
    expectation = jax_circuits.on_pennylane(circuit, _signs(circuit))
    return [Compiled(expectation, circuit.n_qubits, weights)]


def tensorcircuit(circuit, weights):
    """The ways to contract that can be the fastest at this width."""
    n, ways = circuit.n_qubits, []
    if n <= 8:
        contractor = "plain" if n <= 2 else "greedy"
        ways.append(jax_circuits.on_tensorcircuit(circuit, _signs(circuit), contractor))
    if n >= 8:
        ways.append(jax_circuits.parity_on_tensorcircuit(circuit))
    return [Compiled(way, n, weights) for way in ways]


def _signs(circuit):
    return np.float32(-1) ** np.bitwise_count(np.arange(2**circuit.n_qubits))


COMPILED_PEERS = {"TensorCircuit-NG, JAX": tensorcircuit, "PennyLane, JAX": pennylane}
"""Each gives the simulators to try."""
