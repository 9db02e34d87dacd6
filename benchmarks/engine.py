"""Time the paper's circuit (3 layers, one thread) on ketflow and on other simulators.

Goal, per gradient: 100x the fastest compiled simulator. A gradient is the forward pass and the
slope of the summed parity in every weight. Every peer's numbers are checked against ketflow's.
ketflow and the compiled peers each get the better of two batch sizes, and compile time is left
out. Peers that run one row at a time get as many rows as take about half a second.
"""

import os

os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"))
os.environ.update(QULACS_NUM_THREADS="1", RAYON_NUM_THREADS="1")

import time
from functools import partial

import numpy as np

from benchmarks.common import argument_parser, cpu_seconds, print_table
from benchmarks.jax_simulators import COMPILED_PEERS
from benchmarks.simulators import PEERS, ROWS, Ketflow
from ketflow.circuits.classifier import paper_circuit

QUBITS = (2, 5, 8, 12)
GOAL = 100


def microseconds_per_row(simulators, task, reference, n_qubits, repeats):
    """The best over the simulators and their batch sizes."""
    times = []
    for simulator in simulators:
        job = getattr(simulator, task)
        for rows in simulator.batches or [rows_in_half_a_second(job, n_qubits)]:
            features = np.random.default_rng(0).random((rows, n_qubits), np.float32)
            tolerance = 1e-5 * (rows if task == "gradient" else 1)
            expected = getattr(reference, task)(features)
            np.testing.assert_allclose(job(features), expected, rtol=0, atol=tolerance)
            times.append(cpu_seconds(partial(job, features), repeats) / rows * 1e6)
    return min(times)


def rows_in_half_a_second(job, n_qubits):
    row = np.ones((1, n_qubits), np.float32)
    job(row)
    start = time.process_time()
    job(row)
    return int(np.clip(0.5 / (time.process_time() - start), 1, ROWS))


def compare(task, n_qubits, repeats):
    circuit = paper_circuit(n_qubits)
    weights = np.random.default_rng(n_qubits).uniform(-np.pi, np.pi, circuit.n_slots - n_qubits)
    ketflow = Ketflow(circuit, weights)
    contenders = [[ketflow], *(make(circuit, weights) for make in COMPILED_PEERS.values())]
    contenders += [[kind(circuit, weights)] for kind in PEERS.values()]
    ours, *peers = (
        microseconds_per_row(each, task, ketflow, n_qubits, repeats) for each in contenders
    )
    return [n_qubits, ours, *peers, f"{min(peers) / ours:.1f}x"]


def main():
    quick = argument_parser(__doc__).parse_args().quick
    for task in ("gradient", "forward"):
        goal = f" (goal: {GOAL}x)" if task == "gradient" else ""
        print(f"\nCPU microseconds per row: {task}{goal}")
        rows = (compare(task, n, 1 if quick else 3) for n in QUBITS[: 2 if quick else None])
        print_table(["Qubits", "ketflow", *COMPILED_PEERS, *PEERS, "Against the fastest"], rows)


if __name__ == "__main__":
    main()
