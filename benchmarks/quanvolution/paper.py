"""The paper's Table II and its expressibility trends (Section VI-C), measured again.

Goal: MiraBest's row of Table II within 0.05.
"""

import numpy as np

from benchmarks.common import argument_parser, print_table
from benchmarks.quanvolution.images import load
from ketflow.quanvolution.expressibility import sweep_connections, sweep_gates
from ketflow.quanvolution.quantization import measure_quantization
from ketflow.quanvolution.spec import BankSpec

TABLE_II = {5: 99.79, 10: 99.08, 15: 98.48, 20: 98.03, 30: 97.39, 50: 96.61, 100: 95.56}
GATES = (4, 9, 12, 14, 16, 20, 25, 32, 48)


def table_ii(images: np.ndarray) -> None:
    measured = measure_quantization(images, TABLE_II)
    rows = [
        ["Runs saved, %", *(f"{100 * row.savings:.2f}" for row in measured)],
        ["Paper", *(f"{value:.2f}" for value in TABLE_II.values())],
        ["Mean squared error", *(f"{row.mean_squared_error:.1e}" for row in measured)],
    ]
    print_table(["MiraBest, levels", *map(str, TABLE_II)], rows)


def integrated_rows(kernel_sizes):
    for size in kernel_sizes:
        counts = [count for count in GATES if count >= size**2]
        for sweep in sweep_gates(BankSpec(size, n_filters=10), counts):
            means = [f"{np.mean(scores):.1f}" for scores in sweep.scores]
            spread = f"{np.std(sweep.scores, axis=1).mean():.1f}"
            yield [f"{sweep.name}, k = {size}", *[""] * (len(GATES) - len(counts)), *means, spread]


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    if arguments.data:
        table_ii(load(arguments.data, "mirabest_30")["images"])
    sizes = (2, 3) if arguments.quick else (2, 3, 4)
    header = ["Expr' at this many gates", *map(str, GATES), "Typical deviation"]
    print_table(header, integrated_rows(sizes))
    probabilities = (0, 0.15, 1)
    specs = {size: BankSpec(size, n_filters=10, encoding="rotational") for size in sizes}
    rows = (
        [f"rotational, k = {size}", *sweep_connections(spec, probabilities).summary()]
        for size, spec in specs.items()
    )
    print_table(["Expr' at this connection probability", *map(str, probabilities)], rows)


if __name__ == "__main__":
    main()
