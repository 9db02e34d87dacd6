"""Seeded streams, and the block-by-block protocol, for the classifier's tests."""

import numpy as np
import pandas as pd


def blobs(n_rows, n_classes=2, n_features=5, seed=0, spread=0.5):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(n_classes, n_features)) * 1.5
    labels = rng.integers(n_classes, size=n_rows)
    values = centres[labels] + rng.normal(size=(n_rows, n_features)) * spread
    return pd.DataFrame(values).add_prefix("x"), labels


def noise(n_rows, n_features=5, seed=0):
    values = np.random.default_rng(seed).normal(size=(n_rows, n_features))
    return pd.DataFrame(values).add_prefix("x")


def predict_then_learn(model, rows, labels, size=200):
    """Each row's prediction, made before its chunk was learned."""
    labels, predicted = np.asarray(labels), []
    for at in range(0, len(labels), size):
        predicted += list(model.predict_many(rows[at : at + size]))
        model.learn_many(rows[at : at + size], labels[at : at + size])
    return np.array(predicted, object)


def hits(model, rows, labels, size=200):
    return predict_then_learn(model, rows, labels, size) == np.asarray(labels)
