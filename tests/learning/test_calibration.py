"""The temperature and the last label's prior, on logits that the tests choose."""

import numpy as np
import pytest

from ketflow.learning.randomness import Randomness
from ketflow.learning.reuploading.calibration import Calibration

BLOCK = 200


def independent(n_rows, seed=0):
    return np.random.default_rng(seed).standard_normal((n_rows, 4), np.float32)


def walk(n_rows):
    return independent(n_rows).cumsum(axis=0)


def runs(n_rows, length):
    return np.random.default_rng(1).integers(2, size=n_rows // length).repeat(length)


def no_logits(n_rows):
    return np.zeros((n_rows, 2), np.float32)


def fitted(inputs, labels, logits=None, is_sorted=False):
    logits = no_logits(len(labels)) if logits is None else logits
    calibration, rng = Calibration(), Randomness(0)
    for at in range(0, len(labels), BLOCK):
        block = slice(at, at + BLOCK)
        rows = logits[block], inputs[block], labels[block]
        calibration.update(*rows, np.ones(BLOCK), 2, is_sorted, rng.seed())
    return calibration


def log_loss(calibration, inputs, labels):
    """With each label given at once, and a circuit that knows nothing."""
    shares = calibration.probabilities(no_logits(len(labels)), inputs, labels, 2)
    return -np.log(shares[np.arange(len(labels)), labels]).mean()


def logits_and_labels(n_rows, overconfidence):
    margins = 2 * independent(n_rows, seed=2)[:, :1]
    labels = np.random.default_rng(1).random(n_rows) < 1 / (1 + np.exp(-margins[:, 0]))
    return margins * np.float32([0, overconfidence]), labels.astype(np.int64)


def test_the_temperature_undoes_overconfidence():
    logits, labels = logits_and_labels(4000, overconfidence=2)
    calibration = fitted(independent(4000), labels, logits)
    assert calibration.inverse_temperature == pytest.approx(0.5, abs=0.1)


def test_a_few_wild_mistakes_hardly_move_the_temperature():
    logits, labels = logits_and_labels(BLOCK, overconfidence=1)
    logits[-10:], labels[-10:] = [0, 30], 0
    assert fitted(independent(BLOCK), labels, logits).inverse_temperature > 0.8


def test_sorted_labels_teach_nothing():
    logits = no_logits(1000) + np.float32([1, 0])
    calibration = fitted(walk(1000), np.zeros(1000, np.int64), logits, is_sorted=True)
    assert (calibration.inverse_temperature, calibration.has_bonus) == (1, False)


def test_the_bonus_is_for_near_rows_only():
    inputs, labels = walk(2000), runs(2000, 10)
    calibration, order = fitted(inputs, labels), np.random.default_rng(0).permutation(2000)
    assert log_loss(calibration, inputs, labels) < 0.3
    assert log_loss(calibration, inputs[order], labels[order]) < 0.74


def test_the_bonus_is_learned_from_one_block():
    inputs, labels = walk(2000), runs(2000, 10)
    assert log_loss(fitted(inputs[:BLOCK], labels[:BLOCK]), inputs, labels) < 0.3


def test_the_bonus_is_modest_where_distance_cannot_tell_a_stale_label():
    inputs, labels = independent(2000), runs(2000, 10)
    assert log_loss(fitted(inputs, labels), inputs, runs(2000, 1)) < 0.9


def test_the_bonus_settles_near_zero_on_independent_labels():
    assert np.abs(fitted(independent(4000), runs(4000, 1)).bonus[0]).mean() < 0.15


def test_the_bonus_still_moves_late_in_a_stream():
    labels = np.concatenate([runs(100_000, 1), runs(600, 10)])
    inputs = walk(len(labels))
    assert log_loss(fitted(inputs, labels), inputs[-600:], labels[-600:]) < 0.45


def test_one_block_of_repeated_rows_does_not_undo_the_bonus():
    inputs, labels = walk(2000), runs(2000, 10)
    inputs[-BLOCK:] = inputs[-BLOCK]
    assert log_loss(fitted(inputs, labels), inputs[:-BLOCK], labels[:-BLOCK]) < 0.3


def test_a_class_that_the_circuit_lacks_is_unlikely_but_possible():
    shares = Calibration().probabilities(no_logits(1), independent(1), np.array([-1]), 3)
    assert 0.001 < shares[0, 2] < 0.02
