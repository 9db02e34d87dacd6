"""Score how much of the accuracy that a device's noise costs is won back by fitting to it.

Goal: half. For each seed a stream is shuffled, and a model learns 1,500 rows and predicts the next
800, always at 1,024 shots. All the columns of a row of the table score the same rows.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", RAYON_NUM_THREADS="1")

import numpy as np
from qiskit.circuit.library import efficient_su2, zz_feature_map

from benchmarks.common import argument_parser, print_table
from benchmarks.streams import DEVELOPMENT, read_stream
from ketflow import HybridQuantumClassifier
from ketflow.backends.registry import make_backend

LEARNED, SCORED = 1500, 800
MODELS = {
    "Default": HybridQuantumClassifier,
    "ZZ, SU2": lambda **options: HybridQuantumClassifier(
        feature_map=zz_feature_map(4), ansatz=efficient_su2(4), **options
    ),
    "Paper": HybridQuantumClassifier.paper,
}
MANY_CLASSES = ("image_segments", "insects_gradual_balanced", "outdoor_objects")
CASES = [
    *(("Default", name, ("fez", "melbourne", "rochester")) for name in MANY_CLASSES),
    *(("ZZ, SU2", name, ("fez", "manila", "melbourne")) for name in MANY_CLASSES),
    ("Default", "spambase", ("rochester",)),
    ("Paper", "spambase", ("manila", "rochester")),
]


def score(make, stream, device, seed):
    """Whether each row is right: without noise, unfitted, fitted afterwards, and trained so."""
    order = np.random.default_rng(seed).permutation(len(stream[1]))
    (rows, labels), (unseen, truths) = (
        [each.iloc[part] for each in stream]
        for part in (order[:LEARNED], order[LEARNED : LEARNED + SCORED])
    )

    def backend(name):
        return make_backend(name, shots=1024, seed=seed, gradient="adjoint")

    def hits(model):
        return (model.predict_many(unseen) == truths).to_numpy(float)

    clean, fitted = (make(backend=backend(name), seed=seed) for name in ("native", device))
    for model in (clean, fitted):
        model.learn_many(rows, labels)
    moved = clean.from_bytes(clean.to_bytes(), backend(device))
    unfitted = hits(moved)
    moved.fit_readout(rows)
    return np.array([hits(clean), unfitted, hits(moved), hits(fitted)])


def summarize(by_seed):
    """Errors are the larger of those between rows and between seeds, which train other models."""

    def error(hits):
        return max(each.std(ddof=1) / each.size**0.5 for each in (hits, hits.mean(axis=1)))

    clean, unfitted, moved, fitted = np.stack(by_seed, axis=1)
    lost = clean - unfitted
    cells = [float(each.mean()) for each in (clean, unfitted, moved, fitted)]
    cells.append(f"{lost.mean():.3f} ± {error(lost):.3f}")
    for won in (moved - unfitted, fitted - unfitted):
        if lost.mean() < 2 * error(lost):
            cells.append("no clear cost")
            continue
        share = won.mean() / lost.mean()
        cells.append(f"{share:.0%} ± {100 * error(won - share * lost) / lost.mean():.0f}")
    return cells


def main():
    arguments = argument_parser(__doc__, needs_data=True).parse_args()

    def results():
        for model, name, devices in CASES[:: 5 if arguments.quick else 1]:
            stream = (
                DEVELOPMENT[name]() if name in DEVELOPMENT else read_stream(arguments.data, name)
            )
            for device in devices:
                seeds = range(2 if arguments.quick else 3)
                hits = [score(MODELS[model], stream, f"aer:fake_{device}", seed) for seed in seeds]
                yield [model, name, device, *summarize(hits)]

    accuracies = ["No noise", "Unfitted", "`fit_readout`", "Learning"]
    shares = ["Cost of noise", "Won back by `fit_readout`", "Won back by learning"]
    print_table(["Circuit", "Stream", "Fake device", *accuracies, *shares], results())


if __name__ == "__main__":
    main()
