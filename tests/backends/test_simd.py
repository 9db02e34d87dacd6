import numpy as np
import pytest

from ketflow.compiled import simd, simd_math, tiles
from ketflow.compiled.jit import kernel
from ketflow.compiled.products import affine


@kernel
def elementary(x, out):
    for at in range(0, x.size, simd.LANES):
        left = x.size - at
        v = simd.load_first(x, at, left)
        sine, cosine = simd_math.sincos(v)
        simd.store_first(out[0], at, sine, left)
        simd.store_first(out[1], at, cosine, left)
        simd.store_first(out[2], at, simd_math.exp(v), left)
        simd.store_first(out[3], at, simd_math.log(v), left)


@kernel
def arithmetic(block, out):
    a, b = simd.load(block, 0), simd.load(simd.pointer(block, 16), 0)
    c = simd.splat(1)
    c += simd.select(a < b, simd.sqrt(abs(a)), -b / 2) * simd.maximum(a, 0.1) - simd.minimum(a, b)
    simd.store(out, 0, simd.fma(c, 3, a))
    simd.transpose(simd.pointer(block, 0), 16, simd.pointer(block, 0), 16)
    return simd.total(a)


@kernel
def move_first(source, loaded, stored, count):
    simd.store(loaded, 0, simd.load_first(source, 0, count))
    simd.store_first(stored, 0, simd.load(source, 0), count)


@kernel
def through_a_tile(rows, lanes, back):
    (n_rows, width), tile = rows.shape, simd.pointer(lanes, 0)
    tiles.rows_to_lanes(simd.pointer(rows, 0), n_rows, width, tile)
    seen = lanes.copy()
    tiles.lanes_to_rows(tile, simd.pointer(back, 0), n_rows, width)
    return seen


def evaluate(x):
    x = np.asarray(x, np.float32)
    out = np.empty((4, x.size), np.float32)
    elementary(x, out)
    return x.astype(float), out


@pytest.mark.parametrize("reach", [4, 8000, 1e8])
def test_sine_and_cosine(reach):
    x, out = evaluate(np.linspace(-reach, reach, 100_003))
    np.testing.assert_allclose(out[:2], [np.sin(x), np.cos(x)], rtol=0, atol=4e-7)


def test_any_finite_angle_stays_on_the_unit_circle():
    _, out = evaluate(np.geomspace(1e-30, 3e38, 1001))
    np.testing.assert_allclose(np.hypot(out[0], out[1]), 1, atol=1e-6)


def test_exp_and_log():
    x, out = evaluate(np.linspace(-87, 88, 100_003))
    np.testing.assert_allclose(out[2], np.exp(x), rtol=4e-7)
    x, out = evaluate(np.geomspace(1e-37, 1e37, 100_003))
    np.testing.assert_allclose(out[3], np.log(x), rtol=4e-7, atol=1e-7)


def test_arithmetic_reductions_and_transpose():
    block = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)
    before, out = block.copy(), np.empty(16, np.float32)
    a, b = before[:2]
    assert arithmetic(block, out) == pytest.approx(a.sum(), abs=1e-5)
    c = 1 + np.where(a < b, np.sqrt(abs(a)), -b / 2) * np.maximum(a, 0.1) - np.minimum(a, b)
    np.testing.assert_allclose(out, c * 3 + a, atol=1e-5)
    np.testing.assert_array_equal(block, before.T)


def test_partial_moves_touch_only_their_lanes():
    source = np.arange(1, 33, dtype=np.float32)
    for count in range(-17, 34):
        loaded, stored = np.full((2, 32), -1, np.float32)
        move_first(source, loaded, stored, count)
        is_moved = np.arange(32) < min(count, 16)
        np.testing.assert_array_equal(loaded[:16], np.where(is_moved, source, 0)[:16])
        np.testing.assert_array_equal(stored, np.where(is_moved, source, -1))


@pytest.mark.parametrize("n_rows", [1, 2, 15, 16])
@pytest.mark.parametrize("width", [1, 16, 17, 40])
def test_rows_go_into_lanes_and_back(n_rows, width):
    rows = np.random.default_rng(0).normal(size=(n_rows, width)).astype(np.float32)
    lanes, back = np.full((48, 16), np.nan, np.float32), np.zeros((17, width), np.float32)
    seen = through_a_tile(rows, lanes, back)
    expected = np.pad(rows, ((0, 17 - n_rows), (0, 0)))
    np.testing.assert_array_equal(seen[:width], expected[:16].T)
    np.testing.assert_array_equal(back, expected)


def test_products_of_every_width_up_to_three_vectors():
    rng = np.random.default_rng(0)
    for width in range(1, 50):
        inputs, weights = (rng.normal(size=(6, n)).astype(np.float32) for n in (5, width))
        expected = inputs @ weights[:-1] + weights[-1]
        np.testing.assert_allclose(affine(inputs, weights), expected, atol=1e-5)
