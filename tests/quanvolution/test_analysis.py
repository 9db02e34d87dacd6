import json

import numpy as np
import pytest
from qiskit.quantum_info import random_statevector, state_fidelity

from ketflow import Quanvolution
from ketflow.quanvolution.expressibility import fidelities, haar_divergence
from ketflow.quanvolution.quantization import measure_quantization, suggest_levels
from tests.support.command import ketflow
from tests.support.images import bars, noise, qiskit_state


@pytest.mark.parametrize("size", [2, 4])
def test_error_and_savings_equal_a_plain_count(size):
    images, _ = bars(40)
    for row in measure_quantization(images, [3, 50], size):
        quantized = np.minimum(1, images.astype(int) * row.levels // 255 / (row.levels - 1))
        patches = np.lib.stride_tricks.sliding_window_view(quantized, (size, size), axis=(1, 2))
        patches = patches.reshape(-1, size * size)
        assert row.savings == pytest.approx(1 - len(np.unique(patches, axis=0)) / len(patches))
        error = np.mean((quantized - images / 255) ** 2)
        assert row.mean_squared_error == pytest.approx(error, rel=1e-4)


def test_the_suggestion_follows_the_images():
    images = noise(5, 20, 20)
    black_and_white, full, faint = (
        suggest_levels(measure_quantization(each)) for each in (images > 99, images, images // 8)
    )
    assert black_and_white == 2 < full < faint


@pytest.mark.parametrize("encoding", ["integrated", "rotational", "higher_order"])
def test_fidelities_equal_qiskit(encoding):
    layer = Quanvolution(2, 1, encoding=encoding, connection_probability=0.5)
    first, second = np.random.default_rng(0).random((2, 4, 5), np.float32)
    expected = [
        state_fidelity(qiskit_state(layer, 0, one), qiskit_state(layer, 0, other))
        for one, other in zip(first.T, second.T, strict=True)
    ]
    found = fidelities(layer.filter_bank.filters[0], first, second)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_divergence_is_near_zero_for_haar_states_and_known_for_an_idle_circuit():
    sample = [abs(random_statevector(16, seed).data[0]) ** 2 for seed in range(1024)]
    assert haar_divergence(np.array(sample), 4) < 0.03
    assert haar_divergence(np.ones(1024), 2) == pytest.approx(3 * np.log(50))


def test_the_quantization_command_suggests_levels_and_plots(tmp_path):
    images = noise(5, 20, 20)
    np.save(tmp_path / "images.npy", images)
    plot = tmp_path / "plot.html"
    result = ketflow("quantization", tmp_path / "images.npy", "--plot", plot)
    assert f"--levels {suggest_levels(measure_quantization(images))}," in result.stdout
    page = plot.read_text()
    assert "Mean squared error" in page
    assert "<script src=" not in page


def test_a_plot_never_replaces_the_images(tmp_path):
    np.save(path := tmp_path / "images.npy", noise(2, 5, 5))
    assert "is an input" in ketflow("quantization", path, "--plot", path).stderr
    assert np.load(path).shape == (2, 5, 5)


def test_the_expressibility_command_shows_the_papers_trends(tmp_path):
    plot = tmp_path / "plot.html"
    flags = ["--kernel-size", 2, "--gates", 4, "--gates", 40, "--json", "--plot", plot]
    sweeps = json.loads(ketflow("expressibility", *flags).stdout)
    means = {sweep["name"]: np.mean(sweep["scores"], axis=1) for sweep in sweeps}
    assert all(means[name][0] < means[name][1] for name in ("simple", "rndmul", "rndlin"))
    assert means["rndlin"][1] < means["rndmul"][1]
    assert np.ptp(means["rotational"]) < 1e-3
    assert "Connection probability" in plot.read_text()
