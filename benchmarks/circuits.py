"""Well-known circuits from Qiskit's library beside the built-in one, with labels a block late.

There is no goal. Every circuit gets the same defaults, and the same readout of products of Z.
"""

import time
from functools import partial

from qiskit.circuit.library import (
    efficient_su2,
    pauli_feature_map,
    real_amplitudes,
    z_feature_map,
    zz_feature_map,
)

from benchmarks import streams
from benchmarks.ablation import cell, macro_f1
from benchmarks.common import argument_parser, print_table
from ketflow import HybridQuantumClassifier


def own(feature_map, ansatz, n_qubits=4, **parameters):
    circuits = {"feature_map": feature_map(n_qubits), "ansatz": ansatz(n_qubits)}
    return partial(HybridQuantumClassifier, **circuits, **parameters)


CIRCUITS = {
    "Built in, 6 qubits": HybridQuantumClassifier,
    "Built in, 4 qubits": partial(HybridQuantumClassifier, n_qubits=4),
    "`z_feature_map(4)`, `real_amplitudes(4)`": own(z_feature_map, real_amplitudes),
    "`pauli_feature_map(4)` with Y and YZ, `real_amplitudes(4)`": own(
        partial(pauli_feature_map, paulis=["Y", "YZ"]), real_amplitudes
    ),
    "`zz_feature_map(4)`, `efficient_su2(4)`": own(zz_feature_map, efficient_su2),
    "The same, with `n_layers=3`": own(zz_feature_map, efficient_su2, n_layers=3),
    "`zz_feature_map(8)`, `efficient_su2(8)`": own(zz_feature_map, efficient_su2, 8),
}


def measure(make, groups, n_seeds):
    macro_f1(make(), next(iter(groups[-1].values())))  # loads the kernels
    start = time.process_time()
    cells = [cell(make, group, n_seeds) for group in groups]
    n_rows = n_seeds * sum(len(labels) for group in groups for _, labels in group.values())
    return [*cells, f"{(time.process_time() - start) / n_rows * 1e6:.0f}"]


def main():
    arguments = argument_parser(__doc__).parse_args()
    groups = {"Scored": streams.scored_streams(arguments.data)} if arguments.data else {}
    groups["Held out"] = streams.held_out_streams()
    n_seeds = 2 if arguments.quick else 3
    rows = ([name, *measure(make, [*groups.values()], n_seeds)] for name, make in CIRCUITS.items())
    print_table(["Circuit", *groups, "CPU microseconds a row"], rows)


if __name__ == "__main__":
    main()
