"""One layer after another."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ketflow import Quanvolution
from ketflow.errors import InputError
from tests.support.images import bars, chances_of_one, noise, qiskit_state, run_sidecar


def map_by_map(layer, maps):
    """Each map as a gray image of its own."""
    alone = layer.transform(maps.reshape(-1, *maps.shape[2:], 1).astype(float))
    return alone.reshape(len(maps), -1, *alone.shape[2:])


def test_a_second_layer_reads_the_maps_of_the_first_as_its_channels():
    first, second = Quanvolution(stride=2), Quanvolution(stride=2, seed=1)
    maps = first.transform(noise(2, 28, 28))
    found = second.transform(maps)
    assert type(maps) is np.ndarray
    assert found.shape == (2, 64, 7, 7)
    state = qiskit_state(second, 5, second.quantize(maps[1, 3, 3:6, 7:10]))
    assert found[1, 3 * 8 + 5, 2, 4] == pytest.approx(chances_of_one(state).mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("shape", "first"),
    [
        ((8, 8), {}),  # as many maps as rows and columns
        ((9, 3, 1), {"n_filters": 9}),
        ((6, 5, 3), {}),
        ((12, 12), {"pool": 3}),
        ((12, 12), {"pool": 1}),
        ((7, 9), {"n_filters": 1}),
        ((7, 9), {"decoding": "qubits", "flatten": True}),
    ],
)
def test_stacked_layers_equal_each_map_run_alone(shape, first):
    images, second = noise(3, *shape), Quanvolution(2, 2, seed=1, pool=2, max_value=1)
    maps = Quanvolution(**first | {"flatten": False}).transform(images)
    expected = map_by_map(second, maps)
    pipeline = make_pipeline(Quanvolution(**first), second)
    np.testing.assert_array_equal(pipeline.fit_transform(images), expected)
    np.testing.assert_array_equal(second.transform(maps[1:]), expected[1:])
    np.testing.assert_array_equal(second.transform(np.moveaxis(maps, 1, -1)), expected)
    np.testing.assert_array_equal(second.transform(maps[:, 0, :, :, None]), expected[:, :2])
    told = second.set_params(channels="first").transform(maps.copy())
    np.testing.assert_array_equal(told, expected)


@pytest.mark.parametrize("shape", [(8, 14, 14), (8, 10, 14), (8, 8, 8), (8, 4, 4), (8, 28, 28)])
def test_a_copy_of_maps_is_refused_until_its_axis_is_named(shape):
    maps = Quanvolution().transform(noise(2, *shape[1:])).copy()
    with pytest.raises(InputError, match="channels='first'"):
        Quanvolution().transform(maps)
    assert Quanvolution(channels="last").transform(maps).shape[2:] == shape[:2]


def test_a_pipeline_of_two_layers_learns():
    images, labels = bars(90)
    layers = Quanvolution(n_filters=4, pool=6), Quanvolution(seed=1, pool=1, flatten=True)
    model = make_pipeline(*layers, StandardScaler(), LogisticRegression())
    assert model.fit(images[:60], labels[:60]).score(images[60:], labels[60:]) > 0.9
    assert len(layers[1].get_feature_names_out()) == 32


def test_the_sidecar_reads_its_own_output(tmp_path):
    images, labels = bars(3, side=8)
    np.savez(tmp_path / "in.npz", images=images, labels=labels)
    _, first = run_sidecar(tmp_path / "in.npz", tmp_path / "a.npz")
    _, second = run_sidecar(tmp_path / "a.npz", tmp_path / "b.npz", seed=1)
    expected = map_by_map(Quanvolution(seed=1), first["features"])
    np.testing.assert_array_equal(second["features"], expected)
    np.testing.assert_array_equal(second["labels"], labels)
    np.save(tmp_path / "a.npy", first["features"])
    with pytest.raises(InputError, match="--channels first"):
        run_sidecar(tmp_path / "a.npy", tmp_path / "c.npz")
    _, told = run_sidecar(tmp_path / "a.npy", tmp_path / "c.npz", seed=1, channels="first")
    np.testing.assert_array_equal(told["features"], expected)
