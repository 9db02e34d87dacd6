"""The drawn circuits follow the paper, and their features equal Qiskit's."""

from collections import Counter
from functools import reduce

import numpy as np
import pytest
from qiskit.transpiler import CouplingMap
from scipy.linalg import expm

from ketflow import Quanvolution
from ketflow.errors import InputError
from tests.support.images import chances_of_one, noise, qiskit_state

PAULIS = {"i": np.eye(2), "x": [[0, 1], [1, 0]], "y": [[0, -1j], [1j, 0]], "z": [[1, 0], [0, -1]]}
DESIGNS = [
    {"mapping": "simple"},
    {"mapping": "rndmul", "kernel_size": 2, "n_qubits": 1},
    {"mapping": "rndlin", "kernel_size": 5, "n_qubits": 6, "n_gates": 30},
    {"mapping": lambda x: 3 * np.sin(x) ** 2 + 1},
    {"mapping": np.exp, "levels": None},
    {"coupling_map": [(0, 1), (1, 2), (2, 3)], "levels": 256},
    {"encoding": "rotational", "kernel_size": 2, "levels": None},
    {"encoding": "rotational"},
    {"encoding": "threshold"},
    {"encoding": "higher_order"},
    {"encoding": "rotational", "kernel_size": 4},
    {"encoding": "threshold", "kernel_size": 4},
    {"encoding": "higher_order", "kernel_size": 4},
]


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: "-".join(design))
def test_every_decoding_equals_qiskit(design):
    size = design.get("kernel_size", 3)
    patches = noise(1 if size == 4 else 3, size, size)
    layers = {
        decoding: Quanvolution(n_filters=2, padding="valid", decoding=decoding, **design)
        for decoding in ("mean", "qubits", "mode")
    }
    found = {name: layer.transform(patches)[:, :, 0, 0] for name, layer in layers.items()}
    for row, patch in enumerate(layers["mean"].quantize(patches)):
        states = [qiskit_state(layers["mean"], index, patch) for index in range(2)]
        ones = np.array([chances_of_one(state) for state in states])
        np.testing.assert_allclose(found["qubits"][row], ones.ravel(), atol=2e-5)
        np.testing.assert_allclose(found["mean"][row], ones.mean(axis=1), atol=2e-5)
        likeliest = [int(state.probabilities().round(9).argmax()) for state in states]
        assert found["mode"][row].tolist() == [each.bit_count() for each in likeliest]


def test_an_integrated_gate_is_half_the_angle_about_the_true_pauli_product():
    layer = Quanvolution(2, 1, 3, mapping="simple", n_gates=30, levels=None)
    patch, state = np.array([0.1, 0.5, 0.7, 1.0]), np.eye(8)[0]
    (filter_,) = layer.filter_bank.filters
    for gate, angle in zip(filter_.circuit.gates, filter_.angles, strict=True):
        axes = dict(zip(gate.qubits, gate.paulis, strict=True))
        product = reduce(np.kron, [np.array(PAULIS[axes.get(qubit, "i")]) for qubit in (2, 1, 0)])
        state = expm(-0.5j * np.pi * patch[angle.pixels[0]] * product) @ state
    np.testing.assert_allclose(qiskit_state(layer, 0, patch).data, state, atol=1e-9)


def reach_of_each_pixel(size=3, **design):
    """(pixels, filters): the most that changing one pixel alone moves a filter's output."""
    layer = Quanvolution(size, levels=None, padding="valid", **design)
    before, after = np.random.default_rng(1).random((2, 32, size, size))
    alone = np.eye(size**2, dtype=bool).reshape(-1, size, size)
    moved = [layer.transform(np.where(pixel, after, before)) for pixel in alone]
    return abs(np.array(moved) - layer.transform(before)).max(axis=(1, 3, 4))


@pytest.mark.parametrize(
    "design",
    [
        {"n_filters": 100},
        {"mapping": "simple"},
        {"mapping": "rndlin"},
        {"size": 1, "n_qubits": 1, "n_gates": 1},
        {"size": 5, "n_qubits": 10, "n_gates": 25},
        {"size": 2, "coupling_map": [(0, 1), (2, 3)]},
    ],
)
def test_every_pixel_can_change_an_integrated_filters_output(design):
    assert reach_of_each_pixel(**design).min() > 2e-5
    assert reach_of_each_pixel(every_pixel=False, **design).min() < 2e-6


def test_one_seed_gives_the_same_gates_under_every_mapping():
    banks = [Quanvolution(mapping=each).filter_bank for each in ("simple", "rndlin", np.sqrt)]
    assert len({tuple(each.circuit for each in bank.filters) for bank in banks}) == 1


def test_integrated_filters_use_every_pixel_and_all_fifteen_pauli_pairs_evenly():
    filters = Quanvolution(n_filters=200).filter_bank.filters
    for filter_ in filters:
        assert len(filter_.circuit.gates) == 18
        assert {angle.pixels for angle in filter_.angles} == {(pixel,) for pixel in range(9)}
    names = Counter(gate.name for filter_ in filters for gate in filter_.circuit.gates)
    assert len(names) == 12
    for name, count in names.items():
        assert count == pytest.approx(3600 / 15 * (2 if len(name) == 2 else 1), rel=0.2)


@pytest.mark.parametrize(
    ("mapping", "scales", "offsets"),
    [("simple", (1, 1), (0, 0)), ("rndmul", (0, 2), (0, 0)), ("rndlin", (0, 1), (0, 1))],
)
def test_mappings_span_their_ranges(mapping, scales, offsets):
    filters = Quanvolution(n_filters=50, mapping=mapping).filter_bank.filters
    terms = np.array([(a.scale, a.offset) for each in filters for a in each.angles]) / np.pi
    ends = np.array([terms.min(axis=0), terms.max(axis=0)]).T
    np.testing.assert_allclose(ends, [scales, offsets], atol=0.02)


def test_the_processing_circuit_draws_gates_as_the_paper_says():
    filters = Quanvolution(n_filters=200, encoding="rotational").filter_bank.filters
    drawn = [filter_.circuit.gates[9:] for filter_ in filters]
    singles = [sum(len(gate.qubits) == 1 for gate in gates) for gates in drawn]
    assert (min(singles), max(singles)) == (0, 18)
    assert np.mean(list(map(len, drawn))) - np.mean(singles) == pytest.approx(72 * 0.15, rel=0.06)
    names = {gate.name for gates in drawn for gate in gates}
    assert names == {"rx", "ry", "rz", "s", "t", "h", "cx", "swap", "sqrt_swap"}


def test_higher_order_adds_a_product_of_pixels_on_every_pair():
    patch = [0.2, 0.3, 0.5, 0.7]
    circuit = Quanvolution(2, encoding="higher_order").to_qiskit(0).assign_parameters(patch)
    angles = [float(each.params[0]) for each in circuit.data if each.name == "rzz"]
    np.testing.assert_allclose(angles[:6], [0.06, 0.1, 0.14, 0.15, 0.21, 0.35])


def test_threshold_is_rotational_on_black_and_white():
    images = noise(2, 6, 6)
    expected = Quanvolution(encoding="rotational").transform(images >= 128)
    np.testing.assert_array_equal(Quanvolution(encoding="threshold").transform(images), expected)


@pytest.mark.parametrize("encoding", ["integrated", "rotational"])
def test_gates_keep_to_a_devices_coupling_map(encoding):
    layer = Quanvolution(2, 40, encoding=encoding, coupling_map=CouplingMap.from_line(20))
    gates = [gate for each in layer.filter_bank.filters for gate in each.circuit.gates]
    pairs = {tuple(sorted(gate.qubits)) for gate in gates if len(gate.qubits) == 2}
    assert pairs == {(0, 1), (1, 2), (2, 3)}


def test_qiskit_parameters_are_the_pixels_in_order_beyond_ten():
    names = [parameter.name for parameter in Quanvolution(4).to_qiskit(0).parameters]
    assert names == [f"pixel[{index}]" for index in range(16)]


def test_a_mapping_that_qiskit_cannot_express_still_transforms():
    layer = Quanvolution(mapping=lambda x: 3.0 if x > 0.5 else 0.0)
    assert layer.transform(noise(1, 4, 4)).std() > 0
    with pytest.raises(InputError, match="to_qiskit needs"):
        layer.to_qiskit(0)


@pytest.mark.parametrize("design", [{}, {"encoding": "higher_order", "decoding": "mode"}])
def test_aer_gives_the_native_features(design):
    pytest.importorskip("qiskit_aer")
    images = noise(1, 3, 3)
    on_aer = Quanvolution(2, 2, backend="aer", **design).transform(images)
    np.testing.assert_allclose(on_aer, Quanvolution(2, 2, **design).transform(images), atol=1e-5)
