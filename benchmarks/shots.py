"""Score the default classifier against shots, on Spambase.

The model learns the shuffled stream up to its last 1,000 rows, and then predicts those.
Goal: show what a number of shots and a gradient rule each cost in accuracy.
"""

import numpy as np

from benchmarks.common import argument_parser, print_table
from benchmarks.streams import read_stream
from ketflow import HybridQuantumClassifier
from ketflow.backends.registry import make_backend

SCORED = 1000
SHOTS = (4, 16, 64, 256, 1024, None)


def main():
    arguments = argument_parser(__doc__, needs_data=True).parse_args()
    rows, labels = read_stream(arguments.data, "spambase")
    learned = slice(400 if arguments.quick else -SCORED)

    def train(**options):
        model = HybridQuantumClassifier(backend=make_backend(**options))
        model.learn_many(rows[learned], labels[learned])
        return model

    def accuracy(model):
        return float(np.mean(model.predict_many(rows[-SCORED:]) == labels[-SCORED:]))

    exact, prepared = train(), {shots: train(shots=shots, gradient="adjoint") for shots in SHOTS}

    def moved(model, shots):
        return model.from_bytes(model.to_bytes(), make_backend(shots=shots))

    def by_shots(shots):
        models = [train(shots=shots, gradient=rule) for rule in ("parameter-shift", "spsa")]
        runs = [f"{model.usage.circuits / 1e6:.1f}" for model in models]
        scores = map(accuracy, [moved(exact, shots), prepared[shots], *models])
        return [shots or "exact", *scores, *runs]

    commoner = labels[-SCORED:].value_counts(normalize=True).max()
    print(f"Accuracy. Always predicting the commoner class scores {commoner:.3f}.")
    trainings = ["Trained without shots", "Adjoint", "Parameter shift", "SPSA"]
    runs = ["Million runs, shift", "Million runs, SPSA"]
    print_table(["Shots", *trainings, *runs], map(by_shots, SHOTS))


if __name__ == "__main__":
    main()
