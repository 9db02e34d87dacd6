"""Score the default classifier against shots and against device noise, on Spambase.

The model learns the shuffled stream up to its last 1,000 rows, and then predicts those.
Goal: show what a number of shots, a gradient rule and a device each cost in accuracy.
"""

import numpy as np

from benchmarks.common import argument_parser, print_table
from benchmarks.streams import read_stream
from ketflow import HybridQuantumClassifier
from ketflow.backends.registry import make_backend

SCORED = 1000
SHOTS = (4, 16, 64, 256, 1024, None)
DEVICES = ("fake_fez", "fake_sherbrooke", "fake_guadalupe", "fake_melbourne", "fake_rochester")


def main():
    parser = argument_parser(__doc__)
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("--data is required")
    rows, labels = read_stream(arguments.data, "spambase")
    learned = slice(400 if arguments.quick else -SCORED)

    def train(**options):
        model = HybridQuantumClassifier(backend=make_backend(**options))
        model.learn_many(rows[learned], labels[learned])
        return model

    def accuracy(model):
        return float(np.mean(model.predict_many(rows[-SCORED:]) == labels[-SCORED:]))

    exact, prepared = train(), {shots: train(shots=shots, gradient="adjoint") for shots in SHOTS}

    def moved(model, name, shots=None):
        return model.from_bytes(model.to_bytes(), make_backend(name, shots=shots))

    def by_shots(shots):
        models = [train(shots=shots, gradient=rule) for rule in ("parameter-shift", "spsa")]
        runs = [f"{model.usage.circuits / 1e6:.1f}" for model in models]
        scores = map(accuracy, [moved(exact, "native", shots), prepared[shots], *models])
        return [shots or "exact", *scores, *runs]

    def by_device(device):
        name, sample, model = f"aer:{device}", rows[-100:], prepared[1024]
        noisy, ideal = (moved(model, each).expectations(sample) for each in (name, "native"))
        scores = (accuracy(moved(prepared[shots], name, shots)) for shots in (1024, 64))
        return [device, float(np.abs(noisy - ideal).mean()), *scores]

    commoner = labels[-SCORED:].value_counts(normalize=True).max()
    print(f"Accuracy. Always predicting the commoner class scores {commoner:.3f}.")
    trainings = ["Trained without shots", "Adjoint", "Parameter shift", "SPSA"]
    runs = ["Million runs, shift", "Million runs, SPSA"]
    print_table(["Shots", *trainings, *runs], map(by_shots, SHOTS))
    print_table(
        ["Noise of", "Mean error in an expectation", "1,024 shots", "64 shots"],
        map(by_device, DEVICES),
    )


if __name__ == "__main__":
    main()
