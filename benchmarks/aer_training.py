"""Time one training step on Aer, by ketflow and by qiskit-machine-learning. Goal: 2x.

A step is the forward pass and the gradient of the paper's circuit (5 qubits, 3 layers) for a
mini-batch of 32 rows at 1,024 shots, on one thread. qiskit-machine-learning runs on Aer's sampler,
which takes shots, and on Aer's estimator, which adds normal noise of the same size instead.
Each parameter-shift gradient is checked against the exact one.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", RAYON_NUM_THREADS="1")

import logging
from functools import partial

import numpy as np
from qiskit_aer.primitives import EstimatorV2, SamplerV2
from qiskit_machine_learning import gradients, neural_networks

from benchmarks.common import argument_parser, cpu_seconds, print_table
from benchmarks.simulators import Ketflow
from ketflow.backends.qiskit.primitives import PrimitiveBackend
from ketflow.backends.registry import make_backend
from ketflow.circuits.classifier import paper_circuit
from ketflow.circuits.to_qiskit import to_qiskit

N_QUBITS, SHOTS = 5, 1024
CIRCUIT = paper_circuit(N_QUBITS)


def their_step(kind, rule, weights):
    circuit = to_qiskit(CIRCUIT)
    parameters = list(circuit.parameters)
    options = {"input_params": parameters[:N_QUBITS], "weight_params": parameters[N_QUBITS:]}
    if kind == "Sampler":
        primitive, signs = SamplerV2(default_shots=SHOTS), [1, -1]
        options |= {"interpret": lambda state: state.bit_count() % 2, "output_shape": 2}
    else:
        primitive, signs = EstimatorV2(options={"default_precision": SHOTS**-0.5}), [1]
        options["default_precision"] = SHOTS**-0.5
    if rule == "spsa":
        options["gradient"] = getattr(gradients, f"SPSA{kind}Gradient")(primitive, epsilon=0.2)
    options[kind.lower()] = primitive
    network = getattr(neural_networks, f"{kind}QNN")(circuit=circuit, **options)

    def step(features):
        network.forward(features, weights)
        return signs @ network.backward(features, weights)[1].sum(axis=0)

    return step


def compare(rule, features, weights, repeats):
    backends = [make_backend("aer", shots=SHOTS, gradient=rule)] + [
        PrimitiveBackend(primitive, shots=SHOTS, gradient=rule)
        for primitive in (SamplerV2(), EstimatorV2())
    ]
    steps = [Ketflow(CIRCUIT, weights, backend).gradient for backend in backends]
    steps += [their_step(kind, rule, weights) for kind in ("Sampler", "Estimator")]
    if rule == "parameter-shift":
        exact = Ketflow(CIRCUIT, weights).gradient(features)
        for step in steps:
            np.testing.assert_allclose(
                step(features), exact, atol=4 * (len(features) / SHOTS) ** 0.5
            )
    times = [cpu_seconds(partial(step, features), repeats) * 1e3 for step in steps]
    return [rule, *times, f"{min(times[3:]) / times[0]:.1f}x"]


def main():
    quick = argument_parser(__doc__).parse_args().quick
    logging.getLogger("qiskit_machine_learning").setLevel(logging.ERROR)
    rng = np.random.default_rng(0)
    features = rng.uniform(0, 1, (8 if quick else 32, N_QUBITS))
    weights = rng.uniform(-np.pi, np.pi, CIRCUIT.n_slots - N_QUBITS)
    print("CPU milliseconds per step")
    ours = ["ketflow `aer`", "ketflow on Aer's sampler", "ketflow on Aer's estimator"]
    print_table(
        ["Rule", *ours, "`SamplerQNN`", "`EstimatorQNN`", "`aer` against the faster QNN"],
        (
            compare(rule, features, weights, 1 if quick else 3)
            for rule in ("parameter-shift", "spsa")
        ),
    )


if __name__ == "__main__":
    main()
