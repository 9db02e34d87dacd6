"""Time the paper's circuit (3 layers, 260 rows, one thread) on ketflow and on other simulators.

Goal, per gradient and against the fastest peer: 100x at 2 and 5 qubits, 20x at 8 and 3x at 12.
A gradient is the forward pass and the slope of the summed parity in every weight. Every peer's
numbers are checked against ketflow's. Peers that run one row at a time get as many of the 260
rows as they finish in about a second.
"""

import os

os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"))
os.environ.update(QULACS_NUM_THREADS="1", RAYON_NUM_THREADS="1")

import time
from functools import partial

import numpy as np

from benchmarks.common import argument_parser, cpu_seconds, print_table
from benchmarks.simulators import PEERS, Ketflow
from ketflow.circuits.classifier import paper_circuit

ROWS = 260
GOALS = {2: 100, 5: 100, 8: 20, 12: 3}


def microseconds_per_row(job, reference, features, batched, repeats):
    if not batched:
        job(features[:1])
        start = time.process_time()
        job(features[:1])
        features = features[: max(1, int(1 / (time.process_time() - start)))]
    np.testing.assert_allclose(job(features), reference(features), atol=2e-3)
    return cpu_seconds(partial(job, features), repeats) / len(features) * 1e6


def main():
    quick = argument_parser(__doc__).parse_args().quick
    rng = np.random.default_rng(0)
    tables = {"forward": [], "gradient": []}
    for n_qubits in list(GOALS)[: 2 if quick else None]:
        circuit = paper_circuit(n_qubits)
        features = rng.uniform(0, 1, (ROWS, n_qubits))
        weights = rng.uniform(-np.pi, np.pi, circuit.n_slots - n_qubits)
        simulators = [kind(circuit, weights) for kind in (Ketflow, *PEERS.values())]
        for task, rows in tables.items():
            reference = getattr(simulators[0], task)
            ours, *peers = (
                microseconds_per_row(
                    getattr(each, task), reference, features, each.batched, 1 if quick else 3
                )
                for each in simulators
            )
            goal = [f"{GOALS[n_qubits]}x"] if task == "gradient" else []
            rows.append([n_qubits, ours, *peers, f"{min(peers) / ours:,.0f}x", *goal])
    for task, rows in tables.items():
        print(f"\nCPU microseconds per row: {task}")
        header = ["Qubits", "ketflow", *PEERS, "Against the fastest", "Goal"]
        print_table(header[: len(rows[0])], rows)


if __name__ == "__main__":
    main()
