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

    exact = train()

    def moved(name, shots=None):
        return exact.from_bytes(exact.to_bytes(), make_backend(name, shots=shots))

    def by_shots(shots):
        models = [train(shots=shots, gradient=rule) for rule in ("parameter-shift", "spsa")]
        runs = [model.usage.circuits for model in models]
        scores = map(accuracy, [moved("native", shots), *models])
        return [shots or "exact", *scores, *(f"{count / 1e6:.1f}" for count in runs)]

    def by_device(device):
        name, sample = f"aer:{device}", rows[-100:]
        error = np.abs(moved(name).expectations(sample) - exact.expectations(sample)).mean()
        return [device, float(error), accuracy(moved(name, 1024)), accuracy(moved(name, 64))]

    print(
        f"Always predicting the commoner class scores {labels[-SCORED:].value_counts().max() / SCORED}."
    )
    trainings = ["Trained exactly", "By parameter shift", "By SPSA"]
    runs = ["Million runs, shift", "Million runs, SPSA"]
    print_table(["Shots", *trainings, *runs], map(by_shots, SHOTS))
    print_table(
        ["Noise of", "Mean error in an expectation", "1,024 shots", "64 shots"],
        map(by_device, DEVICES),
    )


if __name__ == "__main__":
    main()
