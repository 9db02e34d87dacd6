import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from river import linear_model, preprocessing
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ketflow import Quanvolution
from ketflow.backends.registry import make_backend
from ketflow.errors import InputError
from ketflow.quanvolution.online import QuanvolutionFeatures
from tests.support.images import bars, noise


@settings(max_examples=40)
@given(
    size=st.integers(1, 5),
    stride=st.integers(1, 4),
    padding=st.sampled_from(["same", "valid", 2]),
    levels=st.sampled_from([None, 2, 50, 1000]),
    shape=st.tuples(st.integers(1, 3), st.integers(5, 9), st.integers(5, 9), st.integers(1, 3)),
)
def test_each_feature_is_its_own_patch_run_alone(size, stride, padding, levels, shape):
    images = noise(*shape)
    found = Quanvolution(size, 2, levels=levels, stride=stride, padding=padding).transform(images)
    margins = {"same": (size // 2, (size - 1) // 2), "valid": (0, 0), 2: (2, 2)}[padding]
    padded = np.pad(np.moveaxis(images, 3, 1), ((0, 0), (0, 0), margins, margins))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(2, 3))
    patches = windows[:, :, ::stride, ::stride]
    alone = Quanvolution(size, 2, levels=levels, padding="valid", memoize=False)
    values = alone.transform(patches.reshape(-1, size, size)).reshape(*patches.shape[:4], 2)
    expected = np.moveaxis(values, 4, 2).reshape(shape[0], -1, *patches.shape[2:4])
    np.testing.assert_array_equal(found, expected)


def test_an_even_kernel_pads_on_top_and_left():
    image = np.zeros((1, 4, 4))
    image[0, 1, 1] = 0.6
    touched = Quanvolution(2).transform(image)[0].max(axis=0) > 0
    assert np.argwhere(touched).tolist() == [[1, 1], [1, 2], [2, 1], [2, 2]]


@pytest.mark.parametrize("levels", [2, 5, 15, 50, 51, 85, 100, 255, 256, 1000])
def test_quantization_is_exact_however_a_pixel_is_stored(levels):
    pixels = np.arange(256)
    expected = np.minimum(1, pixels * levels // 255 / (levels - 1))
    forms = [
        pixels,
        pixels.astype(np.uint8),
        (pixels * 257).astype(">u2"),
        pixels / 255,
        pixels.astype(np.float32) / 255,
        pixels.astype(np.float32) * np.float32(1 / 255),
    ]
    for form in forms:
        np.testing.assert_allclose(Quanvolution(levels=levels).quantize(form), expected, atol=1e-7)
    scaled = Quanvolution(levels=levels, max_value=255).quantize(pixels.astype(float))
    np.testing.assert_allclose(scaled, expected, atol=1e-7)


def test_pooling_averages_cells_that_cover_an_uneven_map():
    images = noise(3, 7, 5)
    maps, pooled = Quanvolution().transform(images), Quanvolution(pool=2).transform(images)
    np.testing.assert_allclose(pooled[..., 0, 1], maps[..., :4, 2:].mean(axis=(2, 3)), rtol=1e-5)
    np.testing.assert_allclose(pooled[..., 1, 0], maps[..., 3:, :3].mean(axis=(2, 3)), rtol=1e-5)


@pytest.mark.parametrize("memoize", [True, False])
@pytest.mark.parametrize("backend", ["native", "aer"])
def test_shot_noise_ignores_order_and_chunking(backend, memoize):
    if backend == "aer":
        pytest.importorskip("qiskit_aer")
    images = noise(4, 3, 3)

    def run(chunk):
        layer = Quanvolution(2, 2, shots=100, backend=backend, memoize=memoize)
        return layer.transform(chunk)

    whole = run(images)
    np.testing.assert_array_equal(run(images[::-1])[::-1], whole)
    np.testing.assert_array_equal(np.concatenate([run(images[:1]), run(images[1:])]), whole)
    assert not np.allclose(whole, Quanvolution(2, 2).transform(images), atol=1e-3)


def test_shot_noise_is_unbiased_and_of_the_right_size():
    images = noise(20, 16, 16)
    exact = Quanvolution(decoding="qubits").transform(images)
    errors = Quanvolution(decoding="qubits", shots=1000).transform(images) - exact
    assert abs(errors.mean()) < 2e-4
    assert errors.var() == pytest.approx(np.mean(exact * (1 - exact)) / 1000, rel=0.05)


def test_the_shots_of_a_ready_backend_show_in_the_fingerprint():
    backend = make_backend("native", shots=100)
    assert Quanvolution(backend=backend).fingerprint == Quanvolution(shots=100).fingerprint
    with pytest.raises(InputError, match="the backend takes 100"):
        Quanvolution(backend=backend, shots=5).transform(noise(1, 3, 3))


def test_threads_may_share_a_layer():
    layer, chunks = Quanvolution(memo_mb=0.05), noise(8, 10, 20, 20)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(layer.transform, chunks))
    np.testing.assert_array_equal(found, [Quanvolution().transform(chunk) for chunk in chunks])


def test_a_column_of_images_is_read_as_their_stack():
    images = noise(3, 5, 6)
    found = Quanvolution().transform(pd.Series(list(images)))
    np.testing.assert_array_equal(found, Quanvolution().transform(images))


def test_narrow_gray_images_pass_with_a_channel_axis_or_as_rows():
    images = noise(9, 9, 3)
    rows = Quanvolution(image_shape=(9, 3)).transform(images.reshape(9, -1))
    np.testing.assert_array_equal(rows, Quanvolution().transform(images[..., None]))


def test_quantize_takes_one_number_or_one_palette_image():
    layer, palette = Quanvolution(levels=3), Image.fromarray(noise(4, 4, 3)).quantize(4)
    assert layer.quantize(0.5) == 0.5
    np.testing.assert_array_equal(layer.quantize(palette), layer.quantize(palette.convert("RGB")))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dtype", "white"), [("i8", 1), ("u2", 255)])
def test_images_that_would_all_count_as_black_bring_a_warning(dtype, white):
    images = (noise(2, 4, 4) > 99).astype(dtype) * white
    with pytest.warns(UserWarning, match="set max_value") as caught:
        Quanvolution().transform(images)
    assert caught[0].filename == __file__
    assert Quanvolution(max_value=white).transform(images).any()
    Quanvolution().transform(images * 0)


def test_no_images_give_no_features():
    assert Quanvolution(flatten=True).transform(np.zeros((0, 4, 4))).shape == (0, 128)


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (np.zeros((28, 28)), "N = 1 for one image"),
        (np.zeros((2, 3, 28, 28)), "channels go on the last axis"),
        (np.zeros((5, 1, 8, 8)), "channels first"),
        (np.zeros((2, 17, 17, 17)), "17 channels"),
        (np.zeros((32, 32, 3)), "one colour image"),
        (Image.new("RGBA", (9, 9)), "one colour image"),
        ([noise(4, 4), noise(4, 4).astype("u2")], "mix uint16 and uint8"),
        (["cat.png"], "list of arrays or of Pillow images"),
        ([np.zeros((4, 4)), np.zeros((5, 5))], "differ in size"),
        (np.full((1, 4, 4), 255.0), "set max_value"),
        (np.full((1, 4, 4), -0.5), "one is -0.5"),
        (np.full((1, 4, 4), 300), "one is 300"),
        (np.full((1, 4, 4), np.nan), "NaN"),
        (np.full((1, 4, 4), "a"), "real numbers"),
        (np.broadcast_to(np.uint8(0), (1, 30_000, 30_000)), "over the limit of 512 MiB"),
    ],
)
def test_unusable_images_are_refused_with_the_cause(images, cause):
    with pytest.raises(InputError, match=cause):
        Quanvolution().transform(images)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"kernel_size": 0}, "kernel_size must be .* 1 to 32, got 0"),
        ({"n_qubits": 17}, "n_qubits must be .* got 17"),
        ({"n_filters": 2.5}, "n_filters must be a whole number"),
        ({"stride": None}, "stride must be"),
        ({"padding": -1}, "padding must be"),
        ({"max_value": 0}, "max_value must be"),
        ({"connection_probability": np.nan}, "a number from 0 to 1, got nan"),
        ({"coupling_map": [(0, 1, 2)]}, "pairs of qubits"),
        ({"mapping": "sine"}, "mapping must be one of simple"),
        ({"levels": 1}, "levels must be .* from 2"),
        ({"encoding": "amplitude"}, "higher_order, got 'amplitude'"),
        ({"mapping": "custom"}, "or a function"),
        ({"mapping": lambda x: np.inf * (x + 1)}, "no finite angle"),
        ({"mapping": np.sin, "encoding": "rotational"}, "only the integrated"),
        ({"encoding": "rotational", "kernel_size": 5}, "a qubit per pixel"),
        ({"encoding": "rotational", "n_qubits": 6}, "n_qubits=6 cannot .* a qubit for each pixel"),
        ({"encoding": "higher_order", "n_gates": 20}, "n_gates=20 cannot"),
        ({"encoding": "rotational", "mapping": "rndlin"}, "mapping=rndlin cannot"),
        ({"encoding": "threshold", "levels": 20}, "levels=20 cannot"),
        ({"channels": "middle"}, "channels must be one of first, last"),
        ({"n_gates": 8}, "9 pixels"),
        ({"coupling_map": [(0, 1), (1, 2)]}, "qubit 3"),
        ({"kernel_size": 5, "padding": "valid"}, "smaller than"),
        ({"coupling_map": iter([(0, 1), (1, 2), (2, 3)])}, "not an iterator"),
        ({"memo_mb": 0}, "memo_mb"),
    ],
)
def test_unusable_parameters_are_refused_with_the_cause(parameters, cause):
    with pytest.raises(InputError, match=cause):
        Quanvolution(**parameters).transform(noise(1, 4, 4))


def test_it_works_in_a_scikit_learn_search_over_flat_rows():
    images, labels = bars(90)
    layer = Quanvolution(pool=1, flatten=True, image_shape=(12, 12))
    pipeline = make_pipeline(layer, StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {"quanvolution__kernel_size": np.array([1, 3])}, cv=3)
    search.fit(images.reshape(90, -1), labels)
    # Only a kernel that sees neighbours can tell a bar's direction from one average.
    blind, seeing = search.cv_results_["mean_test_score"]
    assert blind < 0.7 < 0.9 < seeing
    assert len(search.best_estimator_[0].get_feature_names_out()) == 8


def test_changed_parameters_take_effect_and_copies_agree():
    images, layer = noise(2, 5, 5), Quanvolution()
    before = layer.transform(images)
    after = layer.set_params(seed=1).transform(images)
    assert not np.allclose(before, after)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(layer)).transform(images), after)


def test_a_river_pipeline_learns_from_images():
    images, labels = bars(200)
    step = QuanvolutionFeatures(Quanvolution(pool=1))
    model = (step | preprocessing.StandardScaler() | linear_model.LogisticRegression()).clone()
    right = []
    for image, label in zip(images, labels.astype(bool).tolist(), strict=True):
        right.append(model.predict_one({"image": image}) == label)
        model.learn_one({"image": image}, label)
    assert np.mean(right[100:]) > 0.9


def test_the_river_step_keeps_other_fields_and_reads_any_form_of_image():
    image, step = noise(8, 8), QuanvolutionFeatures()
    row = step.transform_one({"image": image, "camera": "a"})
    assert row.pop("camera") == "a"
    assert list(row.values()) == step.layer.transform(image[None]).ravel().tolist()
    for form in (image.tolist(), Image.fromarray(image)):
        assert step.transform_one({"image": form}) == row
    palette = Image.fromarray(noise(8, 8, 3)).quantize(16)
    in_colour = step.transform_one({"image": np.asarray(palette.convert("RGB"))})
    assert step.transform_one({"image": palette}) == in_colour
    with pytest.raises(InputError, match="no image in field 'image'"):
        step.transform_one({"picture": image})
