"""The streams that the learning benchmarks score."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from river import datasets
from river.datasets import synth
from sklearn import datasets as sklearn_datasets

Stream = tuple[pd.DataFrame, pd.Series]

SCORED = (
    "spambase",
    "ozone_eighthr",
    "elec2",
    "noaa_weather",
    "insects_gradual_balanced",
    "keystroke",
    "outdoor_objects",
)


def read_stream(folder: Path, name: str) -> Stream:
    """The numeric columns and the labels. Spambase is sorted by class, so it is shuffled."""
    frame = pd.read_csv(folder / f"{name}.csv.gz", na_values="?")
    if name == "spambase":
        frame = frame.sample(frac=1, random_state=0).reset_index(drop=True)
    return frame.drop(columns="label").select_dtypes("number"), frame["label"]


def as_dicts(frame: pd.DataFrame) -> list[dict]:
    """Rows without their missing values, which is how River takes them."""
    return [
        {str(name): cell for name, cell in row.items() if not pd.isna(cell)}
        for row in frame.to_dict("records")
    ]


def _take(source: Iterable, n_rows: int = 10_000) -> Stream:
    rows, labels = zip(*islice(source, n_rows), strict=True)
    return pd.DataFrame(rows), pd.Series(labels)


def _shuffled(load: Callable) -> Stream:
    rows, labels = load(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return pd.DataFrame(rows[order]), pd.Series(labels[order])


def _yeast() -> Stream:
    return _take((row, labels["Class1"]) for row, labels in datasets.Yeast())


def _flares() -> Stream:
    return _take((row, flares["c-class-flares"] > 0) for row, flares in datasets.SolarFlare())


def scored_streams(folder: Path) -> dict[str, Stream]:
    return {name: read_stream(folder, name) for name in SCORED}


# Consulted while the defaults were chosen, beside the scored streams.
DEVELOPMENT: dict[str, Callable[[], Stream]] = {
    "phishing": lambda: _take(datasets.Phishing()),
    "bananas": lambda: _take(datasets.Bananas()),
    "image_segments": lambda: _take(datasets.ImageSegments()),
    "digits": partial(_shuffled, sklearn_datasets.load_digits),
    "agrawal_2": lambda: _take(synth.Agrawal(classification_function=2, seed=0)),
    "random_rbf": lambda: _take(synth.RandomRBF(0, 0, n_classes=4)),
    "random_tree": lambda: _take(synth.RandomTree(0, 0)),
    "hyperplane": lambda: _take(synth.Hyperplane(0, n_drift_features=5, mag_change=0.002)),
    "led": lambda: _take(synth.LED(0, noise_percentage=0.1, irrelevant_features=True)),
}
# Large and stationary. `benchmarks.public_sets` writes these, shuffled.
LARGE_DEVELOPMENT = ("letter", "magic", "protein")
LARGE_HELD_OUT = ("pen_digits", "grid_stability", "sylva", "diamonds", "films", "labour_supply")


def held_out_streams() -> dict[str, Stream]:
    """Real streams on which no default was chosen. River and scikit-learn bring them."""
    return {
        "breast_cancer": _shuffled(sklearn_datasets.load_breast_cancer),
        "shuttle": _take(datasets.Shuttle(), 20_000),
        "yeast_class_1": _yeast(),
        "solar_flare": _flares(),
    }
