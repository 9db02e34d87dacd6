"""What each part of the default model is worth: mean macro-F1 with labels a block late.

There is no goal. The table says what helps, and whether the circuit beats a classical network.
"""

from functools import partial
from statistics import mean, stdev

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks import streams
from benchmarks.common import argument_parser, print_table
from ketflow import HybridQuantumClassifier
from ketflow.drift.reading import Alarm, Reading

BLOCK = 200


class HiddenLayer:
    """Stands where the circuit stood: the 18 angles feed 63 ReLU units through fixed weights.

    Like the circuit it has no weights of its own to train, so both models train as many, in the
    same way, on the same inputs.
    """

    def __init__(self, n_slots: int, n_outputs: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.weights = rng.standard_normal((n_slots, n_outputs), np.float32) * 0.5 / n_slots**0.5

    def expectations(self, angles):
        return np.maximum(angles @ self.weights, 0)

    def differentiate(self, angles):
        units = self.expectations(angles)
        return units, lambda slopes: (slopes * (units > 0)) @ self.weights.T


class Timer:
    """Stands where the drift monitor stood, and rings every `period` blocks or never."""

    def __init__(self, period: int | None) -> None:
        self.period, self.n_blocks = period, 0

    def check(self, block, backend, **_) -> Reading:
        self.n_blocks += 1
        rings = self.period and self.n_blocks % self.period == 0
        return Reading(0, alarm=Alarm(0, "sse", 1, 1) if rings else None)


def classical(seed: int) -> HybridQuantumClassifier:
    model = HybridQuantumClassifier(seed=seed)
    model._loop.program = HiddenLayer(model.circuit.n_slots, len(model.observables), seed)
    return model


def timed(period: int | None, seed: int, **parameters) -> HybridQuantumClassifier:
    model = HybridQuantumClassifier(seed=seed, **parameters)
    model._loop.state.learner.monitor = Timer(period)
    return model


VARIANTS = {
    "The defaults": HybridQuantumClassifier,
    "No entangling gates": partial(HybridQuantumClassifier, entangle=False),
    "One layer, so no entangling gates": partial(HybridQuantumClassifier, n_layers=1),
    "A classical network of the same size": classical,
    "No replay, as many training steps": partial(HybridQuantumClassifier, replay=0, epochs=5),
    "No detector": partial(timed, None),
    "Full retrain every 10 blocks, no detector": partial(timed, 10),
    "Train only on drift": partial(HybridQuantumClassifier, retrain="drift"),
    "Train only every 10 blocks": partial(timed, 10, retrain="drift"),
}


def planted_streams() -> dict[str, streams.Stream]:
    """Abrupt drifts, which the real streams mostly lack."""
    rng, era = np.random.default_rng(0), np.arange(12_000) // 1900
    x = rng.normal(size=(len(era), 8))
    curved = [x[:, at] * x[:, at + 1] + x[:, at + 2] / 2 > 0 for at in (0, 4)]
    labels = {
        "swapping": curved[0] ^ (era % 2 == 1),
        "returning": np.where(era % 2, *curved),
        "jumping": (x * rng.normal(size=(7, 8))[era]).sum(axis=1) > 0,
    }
    return {name: (pd.DataFrame(x), pd.Series(each)) for name, each in labels.items()}


def macro_f1(model: HybridQuantumClassifier, stream: streams.Stream) -> float:
    rows, labels, predicted = stream[0], pd.factorize(stream[1])[0], []
    for at in range(0, len(labels), BLOCK):
        predicted += model.predict_many(rows[at : at + BLOCK]).tolist()
        model.learn_many(rows[at : at + BLOCK], labels[at : at + BLOCK])
    return f1_score(labels[BLOCK:], predicted[BLOCK:], average="macro")


def cell(make, group: dict[str, streams.Stream], n_seeds: int) -> str:
    means = [mean(macro_f1(make(seed=s), each) for each in group.values()) for s in range(n_seeds)]
    return f"{mean(means):.3f} ± {stdev(means):.3f}"


def prior_alone(name: str, stream: streams.Stream) -> tuple[str, float, float]:
    """Macro-F1 a block late and at once, where every output of the circuit is zero."""
    late, at_once = classical(0), classical(0)
    late._loop.program.weights[:] = at_once._loop.program.weights[:] = 0
    labels = pd.factorize(stream[1])[0]
    predicted = at_once.process_many(stream[0], labels).probabilities.argmax(axis=1)
    score = f1_score(labels[BLOCK:], predicted[BLOCK:], average="macro")
    return name, macro_f1(late, stream), score


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    groups = {"Scored": streams.scored_streams(arguments.data)} if arguments.data else {}
    held_out = streams.held_out_streams().items()
    groups["Held out"] = {name: (rows[:10_000], y[:10_000]) for name, (rows, y) in held_out}
    groups["Planted drifts"] = planted_streams()
    n_seeds = 2 if arguments.quick else 5
    rows = (
        [name, *(cell(make, group, n_seeds) for group in groups.values())]
        for name, make in VARIANTS.items()
    )
    print_table(["Model", *groups], rows)
    alone = (prior_alone(*each) for each in groups.get("Scored", {}).items())
    print_table(["The prior alone", "A block late", "At once"], alone)


if __name__ == "__main__":
    main()
