"""A ketflow circuit in TensorCircuit-NG and in PennyLane, for JAX to compile in float32.

Each function takes one row's angles, as a sequence, and gives one expectation. `diagonal` holds
the observable's value in each basis state, and must not depend on the order of the qubits.
"""

import os

# One thread. XLA reads these at its first computation, and sizes its thread pools by NPROC.
os.environ.update(NPROC="1", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false", JAX_PLATFORMS="cpu")

import logging
import warnings
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import tensorcircuit as tc

logging.getLogger("tensorcircuit").setLevel(logging.ERROR)  # It asks for an optimizer library.
warnings.filterwarnings("ignore", "Explicitly requested dtype")  # PennyLane asks for 64 bits.
jax.config.update("jax_cpu_enable_async_dispatch", False)
tc.set_backend("jax")
tc.set_dtype("complex64")

_PAULIS = {"x": [[0, 1], [1, 0]], "y": [[0, -1j], [1j, 0]], "z": [[1, 0], [0, -1]]}


def compiled(function):
    """Compiles at the first call with each shape. Every call waits for its result."""
    jitted = jax.jit(function)
    return lambda *arguments: jax.block_until_ready(jitted(*arguments))


def on_pennylane(circuit, diagonal):
    @qml.qnode(qml.device("default.qubit", wires=circuit.n_qubits), interface="jax")
    def probabilities(angles):
        for gate in circuit.gates:
            if len(gate.paulis) == 2:
                qml.QubitUnitary(_rotation(gate, angles[gate.slot]), gate.qubits)
            elif gate.paulis:
                getattr(qml, gate.name.upper())(angles[gate.slot], gate.qubits)
            else:
                {"h": qml.Hadamard, "cx": qml.CNOT}[gate.name](gate.qubits)
        return qml.probs()

    return lambda angles: probabilities(angles) @ diagonal


def on_tensorcircuit(circuit, diagonal, contractor):
    """Contracts the circuit to its state."""

    def expectation(angles):
        with tc.runtime_contractor(contractor, preprocessing=True):
            state = _network(circuit, angles).state()
        return (state.real**2 + state.imag**2) @ diagonal

    return expectation


def parity_on_tensorcircuit(circuit):
    """Contracts the whole expectation by a searched path, and never builds the state."""

    def expectation(angles):
        with tc.runtime_contractor("omeco", preprocessing=True):
            qubits = range(circuit.n_qubits)
            return _network(circuit, angles).expectation_ps(z=qubits, reuse=False).real

    return expectation


def _network(circuit, angles):
    network = tc.Circuit(circuit.n_qubits)
    for gate in circuit.gates:
        if len(gate.paulis) == 2:
            network.unitary(*gate.qubits, unitary=_rotation(gate, angles[gate.slot]))
        elif gate.paulis:
            getattr(network, gate.name)(*gate.qubits, theta=angles[gate.slot])
        else:
            getattr(network, gate.name)(*gate.qubits)
    return network


def _rotation(gate, angle):
    product = reduce(np.kron, [np.array(_PAULIS[axis]) for axis in gate.paulis])
    return jnp.cos(angle / 2) * np.eye(4) - 1j * jnp.sin(angle / 2) * product
