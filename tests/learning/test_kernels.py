"""Each compiled kernel of the default recipe, against plain numpy."""

import numpy as np
import pandas as pd
import pytest

from ketflow.data.rows import read_rows
from ketflow.learning.reuploading import calibration, encoding, kernels, replay
from ketflow.learning.reuploading.encoding import Encoder, Kind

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
    by_logit, by_input = kernels.cross_entropy_gradients(inputs, labels, weights)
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
        inverse = np.clip(inverse - 0.002 * min(gradient, 3), 0.2, 4)
    assert calibration._fit_temperature(logits, labels, 4, 1.5) == pytest.approx(inverse)


def test_add_bonus():
    inputs, bonus = normal(31, 19).cumsum(axis=0), normal(2, 12).astype(float)
    shares, labels = softmax(normal(30, 3).astype(float)), np.resize([0, -1, -1, 2, 1], 29)
    expected, last, last_label = [], inputs[30], 1
    for row, before, label in zip(inputs, shares, [*labels, -1], strict=False):
        expected.append(with_bonus(before, last_label, position(row, last, 9.0), bonus))
        last, last_label = (row, label) if label >= 0 else (last, last_label)
    calibration._add_bonus(shares, inputs[:30], labels, inputs[30:], 1, 9.0, bonus)
    np.testing.assert_allclose(shares, expected, rtol=1e-4)


def test_pairs():
    within = [[0, 1], [0, 2], [1, 0], [1, 0], [2, 1], [2, 0]]
    assert calibration._pairs(np.array([2, 2, 1]), 0, True).tolist() == within
    assert calibration._pairs(np.array([2, 2, 1]), 2, False).tolist() == [[3, 0], [4, 1], [3, 2]]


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
    calibration._fit_bonus(shares, inputs, labels, pairs, 40.0, found)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_describe():
    ordered = np.sort(normal(2, 300).astype(float) * 3 + 1e6)
    ordered[1, 200:] = np.nan
    clipped = [ordered[0].clip(*ordered[0, [3, -4]]), ordered[1, :200].clip(*ordered[1, [2, 197]])]
    expected = [[function(each) for each in clipped] for function in (len, np.mean, np.std)]
    np.testing.assert_allclose(encoding._describe(ordered), expected, rtol=1e-9)


def test_encode():
    frame = pd.DataFrame(normal(90, 19)).assign(city=["Bari", "Pisa", None] * 30)
    frame.loc[::7, 0], frame.loc[5, 1] = np.nan, -1e30
    (rows,) = read_rows(frame)
    encoder = Encoder().refit(rows, rows)
    assert {each.kind for each in encoder.inputs} == set(Kind)
    for each, found in zip(encoder.inputs, encoder.encode(rows).T, strict=True):
        cells = rows.select((each.column,))[:, 0]
        scaled = np.nan_to_num((cells - each.centre) * each.gain)
        expected = {
            Kind.NUMBER: np.arcsinh(scaled.clip(-1e3, 1e3)),
            Kind.RAMP: 0.6 * scaled.clip(-1, 1),
            Kind.CATEGORY: 1.5 * (cells == each.variant),
            Kind.PRESENCE: 1.5 * ~np.isnan(cells),
        }
        np.testing.assert_allclose(found, expected[each.kind], atol=1e-5)


def test_expendability():
    labels, arrivals = (np.arange(500) < 20).astype(np.int64), np.arange(500) * 3
    lots = (arrivals + 1) * (5**0.5 - 1) / 2 % 1 + 1e-9
    expected = (2000 - arrivals) ** 2 * lots * np.where(labels, 1e-40, 1)
    np.testing.assert_allclose(replay._expendability(labels, arrivals, 2000, 400), expected, 1e-6)


def test_draw():
    ages, trust = np.arange(500)[::-1] * 40, np.resize([1, 0.5, 0], 500)
    labels, weights = (ages > 15_000).astype(np.int64), trust / (1 + ages / 1500) ** 2
    floors = 0.5 * weights.sum() * np.bincount(labels, trust) / trust.sum()
    weights *= np.maximum(1, floors / np.bincount(labels, weights))[labels]
    expected = np.diff((0.3 + 900 * weights.cumsum() / weights.sum()).astype(int), prepend=0)
    rows, times = replay._draw(labels, ages, trust, 900, 0.3)
    np.testing.assert_array_equal(np.bincount(rows, times, 500), expected)
