"""Each compiled kernel of the default recipe, against plain numpy."""

import datetime

import numpy as np
import pandas as pd
import pytest

from ketflow.data.rows import read_rows
from ketflow.learning.learner import Block
from ketflow.learning.reuploading import (
    calibration,
    encoder_fit,
    kernels,
    last_label,
    replay,
    token_training,
    tokens,
)
from ketflow.learning.reuploading.embedding import Embedding
from ketflow.learning.reuploading.encoding import Encoder, Shape

SHAPES = pytest.mark.parametrize(
    ("n_rows", "width", "n_classes"), [(1, 1, 1), (7, 17, 3), (64, 63, 40)]
)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def margins(logits, n_classes):
    known = (logits - logits.max(axis=1, keepdims=True)).astype(float).clip(-30)
    return np.pad(known, [(0, 0), (0, n_classes - logits.shape[1])], constant_values=-4)


def position(row, other, neighbour_distance):
    return np.clip(np.log2(np.square(row - other).sum() / neighbour_distance + 1e-9) + 6, 0, 10.999)


def with_bonus(shares, label, at, bonus):
    logits = np.log(shares)
    logits[label] += np.interp(at, np.arange(12), bonus[0])
    return softmax(logits)


@SHAPES
def test_affine(n_rows, width, n_classes):
    inputs, weights = normal(n_rows, width), normal(width + 1, n_classes) / 4
    found = kernels.affine(inputs, weights)
    np.testing.assert_allclose(found, inputs @ weights[:-1] + weights[-1], atol=1e-5)


def test_noisy_rows():
    inputs, noise, scale = normal(5, 19), normal(100), normal(19)
    rows, starts = np.array([4, 0, 4]), np.array([0, 81, 7])
    expected = inputs[rows] + scale * noise[starts[:, None] + np.arange(19)]
    found = kernels.noisy_rows(inputs, rows, noise, starts, scale)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@SHAPES
def test_cross_entropy_gradients(n_rows, width, n_classes):
    inputs, weights = normal(n_rows, width), normal(width + 1, n_classes) / 4
    labels = np.arange(n_rows) % n_classes
    expected = (softmax(inputs @ weights[:-1] + weights[-1]) - np.eye(n_classes)[labels]) / n_rows
    expected *= (importance := abs(normal(n_rows)))[:, None]
    by_logit, by_input = kernels.cross_entropy_gradients(inputs, labels, importance, weights)
    np.testing.assert_allclose(by_logit, expected, atol=1e-6)
    np.testing.assert_allclose(by_input, expected @ weights[:-1].T, atol=1e-6)


@SHAPES
@pytest.mark.parametrize(("l1", "l2"), [(0.0, 0.0), (0.4, 0.0), (0.0, 0.3)])
def test_adam_step(n_rows, width, n_classes, l1, l2):
    inputs, upstream = normal(n_rows, width), normal(n_rows, n_classes)
    layer = normal(3, width + 1, n_classes)
    layer[2] = layer[2] ** 2 + 0.1
    gradient = np.vstack([inputs.T @ upstream, upstream.sum(axis=0)])
    momentum, variance = 0.9 * layer[1] + 0.1 * gradient, 0.99 * layer[2] + 0.01 * gradient**2
    weights = layer[0] - 0.5 * momentum / np.sqrt(variance)
    weights[:-1] = np.sign(weights[:-1]) * (abs(weights[:-1]) * (1 - 0.5 * l2) - 0.5 * l1).clip(0)
    kernels.adam_step(layer, inputs, upstream, 0.5, l1, l2)
    np.testing.assert_allclose(layer, [weights, momentum, variance], atol=1e-4)


def test_softmax():
    logits = normal(50, 3) * 20
    found = calibration._softmax(logits, 4, 0.7)
    np.testing.assert_allclose(found, softmax(0.7 * margins(logits, 4)), rtol=1e-6)


def test_fit_temperature():
    logits, labels, inverse = normal(100, 3) * 3, np.arange(100) % 4, 1.5
    for row, label in zip(margins(logits, 4), labels, strict=True):
        gradient = softmax(inverse * row) @ row - row[label]
        inverse = np.clip(inverse - 0.002 * 2 * min(gradient, 8), 0.2, 4)
    found = calibration._fit_temperature(logits, labels, np.full(100, 2.0), 4, 1.5)
    assert found == pytest.approx(inverse)


def test_add_bonus():
    inputs, bonus = normal(31, 19).cumsum(axis=0), normal(2, 12).astype(float)
    shares, labels = softmax(normal(30, 3).astype(float)), np.resize([0, -1, -1, 2, 1], 29)
    expected, last, newest = [], inputs[30], 1
    for row, before, label in zip(inputs, shares, [*labels, -1], strict=False):
        expected.append(with_bonus(before, newest, position(row, last, 9.0), bonus))
        last, newest = (row, label) if label >= 0 else (last, newest)
    last_label.add_bonus(shares, inputs[:30], labels, inputs[30:], 1, 9.0, bonus)
    np.testing.assert_allclose(shares, expected, rtol=1e-4)


def test_pairs():
    within = [[0, 1], [0, 2], [1, 0], [1, 0], [2, 1], [2, 0]]
    assert last_label.choose_pairs(np.array([2, 2, 1]), 0, True).tolist() == within
    assert last_label.choose_pairs(np.array([2, 2, 1]), 2, False).tolist() == [
        [3, 0],
        [4, 1],
        [3, 2],
    ]


def test_fit_bonus():
    inputs, shares = normal(30, 19).cumsum(axis=0), softmax(normal(30, 3).astype(float))
    labels, pairs = np.arange(30) // 10, np.random.default_rng(0).integers(30, size=(100, 2))
    expected, found = calibration.Calibration().bonus, calibration.Calibration().bonus
    for row, last in pairs:
        at = position(inputs[row], inputs[last], 40.0)
        share = with_bonus(shares[row], labels[last], at, expected)[labels[last]]
        weights = (1 - abs(np.arange(12) - at) / 2).clip(0)
        gradient = (share - (labels[last] == labels[row])) * weights
        expected[1] += gradient**2 - 0.001 * weights * (expected[1] - 0.5)
        expected[0] -= 0.15 * gradient / np.sqrt(expected[1])
    last_label.fit_bonus(shares, inputs, labels, pairs, 40.0, found)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_describe():
    ordered = np.sort(normal(2, 300).astype(float) * 3 + 1e6)
    ordered[1, 200:] = np.nan
    clipped = [ordered[0].clip(*ordered[0, [3, -4]]), ordered[1, :200].clip(*ordered[1, [2, 197]])]
    expected = [[function(each) for each in clipped] for function in (len, np.mean, np.std)]
    np.testing.assert_allclose(encoder_fit._describe(ordered), expected, rtol=1e-9)


def test_encode():
    frame = pd.DataFrame(normal(90, 19)).assign(city=["Bari", "Pisa", None] * 30)
    frame.loc[::7, 0], frame.loc[5, 1] = np.nan, -1e30
    (rows,) = read_rows(frame)
    encoder = encoder_fit.refit(Encoder(), rows)
    assert {each.shape for each in encoder.inputs} == set(Shape) - {Shape.CATEGORY}
    for each, found in zip(encoder.inputs, encoder.encode(rows).inputs.T, strict=True):
        cells = rows.select((each.column,))[:, 0]
        scaled = np.nan_to_num((cells - each.centre) * each.gain)
        expected = {
            Shape.NUMBER: np.arcsinh(scaled.clip(-1e3, 1e3)),
            Shape.RAMP: 0.6 * scaled.clip(-1, 1),
            Shape.PRESENCE: 1.5 * ~np.isnan(cells),
        }
        np.testing.assert_allclose(found, expected[each.shape], atol=1e-5)


def test_the_parts_of_a_time():
    days = np.random.default_rng(0).integers(700_000, 800_000, 2000).tolist()
    times = [
        datetime.datetime.fromordinal(day) + datetime.timedelta(hours=day % 24) for day in days
    ]
    ids = Encoder().encode(*read_rows(pd.DataFrame({"at": times}))).tokens.ids
    found = ids[ids & tokens.ALIAS == 0].reshape(len(times), -1).T
    expected = [(at.hour, at.weekday(), at.day, at.month, at.toordinal()) for at in times]
    for own, part in zip(found, np.transpose(expected), strict=True):
        assert np.array_equal(pd.factorize(own)[0], pd.factorize(part)[0])


@pytest.mark.parametrize("width", [1, 18, 40])
def test_tokens_add_their_rows(width):
    rows, ids, heights = abs(normal(5, width + 2)), np.array([48, 16, 99 << 4, 48, 0]), normal(5)
    found = tokens.Tokens(np.array([0, 3, 3, 5]), ids, heights, np.array([0, 1, 1, -1, 0]))
    angles, gains = normal(3, width), np.float32([[2, 3], [5, 7]])
    terms = (heights * [2, 3, 0, 7, 2])[:, None] * rows[[3, 1, 0, 3, 0], :width]
    expected = angles + np.array([terms[:3].sum(axis=0), 0 * terms[0], terms[3:].sum(axis=0)])
    Embedding(np.arange(5) << 4, rows).add_to(angles, found, gains)
    np.testing.assert_allclose(angles, expected, atol=1e-5)


def test_adagrad_step():
    starts, positions, heights = np.array([0, 2, 5]), np.array([1, 0, 2, -1, 1]), normal(5)
    slopes, chosen, rows = normal(3, 18), np.array([1, 0, 1]), abs(normal(3, 20))
    expected, own, expected_own = (
        rows.astype(float),
        np.zeros((2, 18), np.float32),
        np.zeros((2, 18)),
    )
    for gradient, row in zip(3 * slopes, chosen, strict=True):
        for token in np.setdiff1d(np.arange(starts[row], starts[row + 1]), [3]):
            target, slope = expected[positions[token]], gradient * heights[token]
            target[18] = 0.9992 * target[18] + np.mean(slope**2)
            target[:18] -= (step := 0.01 * slope / np.sqrt(target[18] + 0.1))
            expected_own[row] -= step * heights[token]
    token_training._adagrad_step(slopes, chosen, starts, positions, heights, rows, own)
    np.testing.assert_allclose(rows, expected, atol=1e-5)
    np.testing.assert_allclose(own, expected_own, atol=1e-6)


def test_a_thinned_memory_stands_for_every_class_at_every_age():
    labels, memory = (
        np.random.default_rng(0).choice(3, 60_000, p=[0.9, 0.09, 0.01]),
        replay.Replay.empty(1),
    )
    (rows,) = read_rows(pd.DataFrame({"at": np.arange(60_000)}))
    for at in np.arange(60_000).reshape(-1, 200):
        block = Block(rows.take(at), labels[at], np.ones(200), 3)
        memory.add(block, np.empty((0, 1)))
    draw = memory.draw(block, 10, 500, np.random.default_rng(0))
    shown = draw.order[draw.order >= 200]
    places, weights = draw.rows.compact().values[shown].astype(int), draw.weights[shown]

    runs = pd.Series(labels).groupby(np.diff(labels, prepend=-1).astype(bool).cumsum())
    times = (runs.cumcount().to_numpy() < 15).cumsum()
    masses, cells = 1 / (2500 + times[-1] - times) ** 2, 2 * labels + (np.arange(60_000) < 54_000)
    found = np.bincount(cells[places], weights) / len(shown)
    assert len(memory) <= replay.MAX_ROWS
    assert np.mean(labels[places] == 2) > 0.05
    np.testing.assert_allclose(found, np.bincount(cells, masses) / masses.sum(), rtol=0.08)
