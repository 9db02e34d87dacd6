"""Each compiled kernel of the default recipe, against plain numpy."""

import datetime

import numpy as np
import pandas as pd
import pytest

from ketflow.compiled.index import random_below
from ketflow.compiled.products import affine
from ketflow.data.rows import read_rows
from ketflow.learning.learner import Block
from ketflow.learning.reuploading import (
    calibration,
    encoder_fit,
    last_label,
    replay,
    token_training,
    tokens,
    training,
)
from ketflow.learning.reuploading.embedding import Embedding
from ketflow.learning.reuploading.encoding import Encoder, Shape
from ketflow.learning.reuploading.minibatch import NOISE_STARTS, Descent, Examples
from ketflow.learning.reuploading.token_training import NO_TOKEN_ROWS, TokenRows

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
    found = affine(inputs, weights)
    np.testing.assert_allclose(found, inputs @ weights[:-1] + weights[-1], atol=1e-5)


class Mixing:
    """Stands for a circuit. Its last two slots are weights."""

    def __init__(self, n_slots, n_outputs):
        self.matrix = normal(n_slots + 2, n_outputs) / 4

    def differentiate(self, angles):
        values = np.tanh(angles @ self.matrix)
        return values, lambda slopes: (slopes * (1 - values**2)) @ self.matrix.T


def adam_step(layer, inputs, upstream, rate, l1, l2):
    gradient = np.vstack([inputs.T @ upstream, upstream.sum(axis=0)])
    layer[1], layer[2] = 0.9 * layer[1] + 0.1 * gradient, 0.99 * layer[2] + 0.01 * gradient**2
    layer[0] -= rate * layer[1] / np.sqrt(layer[2])
    sizes = abs(layer[0, :-1]) * (1 - rate * l2) - rate * l1
    layer[0, :-1] = np.sign(layer[0, :-1]) * sizes.clip(0)


@pytest.mark.parametrize(
    ("n_shown", "n_steps", "width", "n_slots", "n_outputs", "n_classes"),
    [(1, 1, 1, 1, 1, 1), (50, 3, 17, 18, 63, 3), (256, 2, 64, 31, 16, 40), (9, 2, 0, 14, 5, 2)],
)
def test_training_steps(n_shown, n_steps, width, n_slots, n_outputs, n_classes):
    sizes = (width + 1, n_slots), (1, 2), (n_outputs + 1, n_classes)
    layers, circuit = tuple(normal(4, *size) / 4 for size in sizes), Mixing(n_slots, n_outputs)
    for layer in layers:
        layer[2] = layer[2] ** 2 + 0.01
    descents = Descent(0.05, l1=0.4), Descent(0.03), Descent(0.2, l2=0.3)
    inputs, labels, weights = normal(20, width), np.arange(20) % n_classes, abs(normal(20))
    order, noise, jitter = random_below(20, n_shown, 0), normal(2 * NOISE_STARTS), normal(width)
    examples = Examples(inputs, labels, weights, order, n_steps, noise, jitter, 7)

    to_angles, ansatz, readout = expected = [layer.astype(float) for layer in layers]
    starts = random_below(NOISE_STARTS, n_shown, 7)
    shown = inputs[order] + jitter * noise[starts[:, None] + np.arange(width)]
    for step in range(n_steps):
        part = slice(step * n_shown // n_steps, (step + 1) * n_shown // n_steps)
        rows, chosen = shown[part], order[part]
        angles = rows @ to_angles[0, :-1] + to_angles[0, -1]
        values, pullback = circuit.differentiate(
            np.hstack([angles, ansatz[0].repeat(len(rows), 0)])
        )
        by_logit = softmax(values @ readout[0, :-1] + readout[0, -1])
        by_logit -= np.eye(n_classes)[labels[chosen]]
        by_logit *= weights[chosen, None] / len(rows)
        by_angle, by_weight = np.hsplit(pullback(by_logit @ readout[0, :-1].T), [n_slots])
        ends = (rows, by_angle), (rows[:, :0], by_weight), (values, by_logit)
        for layer, end, (rate, l1, l2) in zip(expected, ends, descents, strict=True):
            adam_step(layer, *end, rate * (1 - 0.9 * step / n_steps), l1, l2)
    assert training._train(circuit, layers, descents, examples, NO_TOKEN_ROWS, 0.25)
    for found, layer in zip(layers, expected, strict=True):
        layer[3] += (layer[0] - layer[3]) / 4
        np.testing.assert_allclose(found, layer, atol=1e-4)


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
    rows, lasts = last_label.choose_pairs(200, 0, True, 1).reshape(200, 2, 2).T
    assert (rows == np.arange(200)).all()
    assert lasts[0].tolist() == [1, *range(199)]
    lags = (lasts[1] - rows[1]) % 200
    assert lags.min() > 0 and len(set(lags)) > 100
    assert last_label.choose_pairs(3, 2, False, 1).tolist() == [[3, 0], [4, 1], [3, 2]]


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
    angles, squares, own, shown = token_training._padded(rows, own, np.array([1]), 1, 4)
    trained = TokenRows(starts, positions, heights, angles, squares, own, shown)
    token_training.adagrad_step(np.hstack([slopes, slopes]), 18, chosen, 1, trained)
    assert token_training._unpad(angles, squares, normal(2, 2), rows)
    np.testing.assert_array_equal(shown[1:, :18], slopes)
    np.testing.assert_allclose(rows, expected, atol=1e-5)
    np.testing.assert_allclose(own[:, :18], expected_own, atol=1e-6)


def test_a_thinned_memory_stands_for_every_class_at_every_age():
    labels, memory = (
        np.random.default_rng(0).choice(3, 60_000, p=[0.9, 0.09, 0.01]),
        replay.Replay.empty(1),
    )
    (rows,) = read_rows(pd.DataFrame({"at": np.arange(60_000)}))
    for at in np.arange(60_000).reshape(-1, 200):
        block = Block(rows.take(at), labels[at], np.ones(200), 3)
        memory.add(block, np.empty((0, 1)))
    draw = memory.draw(block, 10, 500, 0)
    shown = draw.order[draw.order >= 200]
    places, weights = draw.rows.compact().values[shown].astype(int), draw.weights[shown]

    runs = pd.Series(labels).groupby(np.diff(labels, prepend=-1).astype(bool).cumsum())
    times = (runs.cumcount().to_numpy() < 15).cumsum()
    masses, cells = 1 / (2500 + times[-1] - times) ** 2, 2 * labels + (np.arange(60_000) < 54_000)
    found = np.bincount(cells[places], weights) / len(shown)
    assert len(memory) <= replay.MAX_ROWS
    assert np.mean(labels[places] == 2) > 0.05
    np.testing.assert_allclose(found, np.bincount(cells, masses) / masses.sum(), rtol=0.08)
