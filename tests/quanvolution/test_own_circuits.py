"""A user's Qiskit circuits as filters, with Qiskit as the oracle."""

import json
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, z_feature_map, zz_feature_map
from qiskit.quantum_info import Statevector, state_fidelity
from sklearn.base import clone

from ketflow import Quanvolution
from ketflow.backends.registry import make_backend
from ketflow.errors import BackendError, FormatError, InputError
from ketflow.quanvolution.bank import FilterBank
from ketflow.quanvolution.expressibility import expressibility, fidelities
from ketflow.saved.filter_bank import FILTER_BANK, SavedBank
from tests.support.command import ketflow
from tests.support.images import bars, chances_of_one, noise, qiskit_state, run_sidecar
from tests.support.qiskit_circuits import random_qiskit_circuit

X = ParameterVector("x", 4)


def on_one_qubit(*angles):
    circuit = QuantumCircuit(1)
    for index, angle in enumerate(angles):
        (circuit.rx if index % 2 else circuit.ry)(angle, 0)
    return circuit


CIRCUITS = [zz_feature_map(4), on_one_qubit(X[0], 2 * X[1] * X[2], X[3].arcsin())]


def random_filter(rng, n_pixels):
    """The generator's formulas have values from 0.1 to 0.9, so each reads 0.1 + 0.8 * a pixel."""
    circuit = random_qiskit_circuit(rng, int(rng.integers(1, 5)), 8, "free")
    pixels = ParameterVector("pixel", n_pixels)
    chosen = rng.integers(n_pixels, size=circuit.num_parameters).tolist()
    circuit = circuit.assign_parameters([0.1 + 0.8 * pixels[at] for at in chosen])
    for pixel in pixels:
        circuit.ry(pixel, int(rng.integers(circuit.num_qubits)))
    return circuit


def by_qiskit(circuits, patch):
    values = np.ravel(patch).astype(float)
    return [Statevector(each.assign_parameters(values)) for each in circuits]


@pytest.mark.parametrize("seed", range(12))
def test_random_circuits_of_mixed_widths_equal_qiskit(seed):
    rng, size, levels = np.random.default_rng(seed), 1 + seed % 4, (50, None, 2)[seed % 3]
    circuits = [random_filter(rng, size**2) for _ in range(3)]
    images = noise(1, size + 1, size, 2, seed=seed)
    layers = {
        name: Quanvolution(circuits=circuits, decoding=name, levels=levels, padding="valid")
        for name in ("mean", "qubits")
    }
    found = {name: layer.transform(images)[0, :, :, 0] for name, layer in layers.items()}
    patches = sliding_window_view(layers["mean"].quantize(images[0]), (size, size), axis=(0, 1))
    for row, colours in enumerate(patches[:, 0]):
        states = [state for patch in colours for state in by_qiskit(circuits, patch)]
        ones = list(map(chances_of_one, states))
        np.testing.assert_allclose(found["qubits"][:, row], np.concatenate(ones), atol=5e-5)
        np.testing.assert_allclose(found["mean"][:, row], list(map(np.mean, ones)), atol=5e-5)
    assert qiskit_state(layers["mean"], 2, colours[-1]).equiv(states[-1], atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_fidelities_of_random_circuits_equal_qiskit(seed):
    rng = np.random.default_rng(seed)
    circuit, (first, second) = random_filter(rng, 4), rng.random((2, 4, 3), np.float32)
    for gate in (circuit.s, circuit.t, circuit.h):
        gate(0)
    circuit.rx(circuit.parameters[0], 0)
    expected = [
        state_fidelity(*by_qiskit([circuit], one), *by_qiskit([circuit], other))
        for one, other in zip(first.T, second.T, strict=True)
    ]
    (filter_,) = Quanvolution(circuits=[circuit]).filter_bank.filters
    np.testing.assert_allclose(fidelities(filter_, first, second), expected, atol=5e-5)


def test_the_likeliest_state_is_decoded_for_each_width():
    patches = noise(5, 2, 2)
    layer = Quanvolution(circuits=CIRCUITS, decoding="mode", padding="valid")
    expected = [
        [int(state.probabilities().argmax()).bit_count() for state in by_qiskit(CIRCUITS, patch)]
        for patch in layer.quantize(patches)
    ]
    assert layer.transform(patches)[:, :, 0, 0].tolist() == expected


def test_a_drawn_layers_circuits_give_its_features():
    images, drawn = noise(2, 5, 5), Quanvolution(4, 2)
    own = Quanvolution(circuits=[drawn.to_qiskit(index) for index in range(2)])
    np.testing.assert_allclose(own.transform(images), drawn.transform(images), atol=1e-5)


@pytest.mark.parametrize("mapping", ["simple", lambda x: np.pi * x])
def test_a_mapping_scales_the_pixels_first(mapping):
    images = noise(1, 4, 4)
    layer = Quanvolution(circuits=on_one_qubit(X[0]), mapping=mapping)
    expected = np.sin(np.pi * layer.quantize(images) / 2) ** 2
    np.testing.assert_allclose(layer.transform(images)[:, 0], expected, atol=1e-5)
    np.testing.assert_allclose(chances_of_one(qiskit_state(layer, 0, [0.5])), 0.5)


def test_a_saved_bank_and_its_memo_table_need_no_circuits_and_no_runs(tmp_path):
    images, _ = bars(6)
    layer = Quanvolution(circuits=CIRCUITS, decoding="qubits", shots=20, mapping=np.sin)
    expected = layer.transform(images)
    assert 0 < layer.tally.circuits == 2 * layer.tally.computed < layer.tally.patches
    layer.save(tmp_path / "bank")
    layer.save_memo(tmp_path / "memo")
    loaded = Quanvolution.load(tmp_path / "bank")
    loaded.load_memo(tmp_path / "memo")
    for copy in (loaded, clone(loaded), clone(layer), pickle.loads(pickle.dumps(layer))):
        assert copy.fingerprint == layer.fingerprint
        np.testing.assert_array_equal(copy.transform(images), expected)
    assert loaded.tally.circuits == 0
    with pytest.raises(FormatError, match="was filled by"):
        clone(layer).set_params(circuits=CIRCUITS[::-1]).load_memo(tmp_path / "memo")
    with pytest.raises(InputError, match="not both"):
        Quanvolution.load(tmp_path / "bank", circuits=CIRCUITS)


def test_a_circuit_that_is_changed_in_place_takes_effect():
    circuit, images = on_one_qubit(X[0]), noise(1, 3, 3)
    layer = Quanvolution(circuits=[circuit])
    before, fingerprint = layer.transform(images), layer.fingerprint
    circuit.x(0)
    np.testing.assert_allclose(layer.transform(images), 1 - before, atol=1e-6)
    assert layer.fingerprint != fingerprint


@pytest.mark.parametrize(("backend", "error"), [("aer", 1e-5), ("aer:fake_manila", 0.2)])
def test_other_backends_give_the_native_features(backend, error):
    pytest.importorskip("qiskit_ibm_runtime")
    images, options = noise(1, 3, 2), {"circuits": CIRCUITS, "padding": "valid"}
    found = Quanvolution(backend=backend, **options).transform(images)
    np.testing.assert_allclose(found, Quanvolution(**options).transform(images), atol=error)


def test_nothing_is_spent_past_the_budget():
    backend = make_backend("native", budget=17)
    with pytest.raises(BackendError, match="needs 18 circuit runs"):
        Quanvolution(circuits=CIRCUITS, backend=backend).transform(noise(1, 3, 3))
    assert backend.usage.circuits == 0


def measured():
    circuit = on_one_qubit(X[0])
    circuit.measure_all()
    return circuit


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"circuits": [zz_feature_map(3)]}, r"circuits\[0\] has 3 parameters.*square patch"),
        ({"circuits": [QuantumCircuit(2)]}, "has 0 parameters"),
        ({"circuits": [*CIRCUITS, efficient_su2(2)]}, r"\[2\] has 16 parameters.* 2x2 patch"),
        ({"circuits": CIRCUITS, "kernel_size": 3}, "4 parameters.* 9 pixels"),
        ({"circuits": [on_one_qubit(X[0], X[1], X[2].log(), X[3])]}, "pixel 2 .* from 0 to 1"),
        ({"circuits": [on_one_qubit(1 / (X[0] - 0.5))]}, "may have no value"),
        ({"circuits": CIRCUITS, "mapping": "simple"}, r"\[1\] turns qubit 0 .* pixel 3"),
        ({"circuits": CIRCUITS, "mapping": lambda x: 2 * x}, "from 0 to 2"),
        ({"circuits": [QuantumCircuit(1, global_phase=X[0])]}, "no gate that depends"),
        ({"circuits": [measured()]}, r"circuits\[0\] .* 'measure'"),
        ({"circuits": [z_feature_map(25)]}, "25 qubits"),
        ({"circuits": []}, "a list of 1 to 256"),
        ({"circuits": CIRCUITS * 129}, "a list of 1 to 256"),
        ({"circuits": ["filter.qasm"]}, "must be a Qiskit QuantumCircuit"),
        ({"circuits": CIRCUITS, "n_filters": 3}, "n_filters=3 cannot be used with your own"),
        ({"circuits": CIRCUITS, "encoding": "threshold"}, "encoding=threshold cannot"),
        ({"circuits": CIRCUITS, "mapping": "rndlin"}, "mapping=rndlin cannot"),
        ({"encoding": "custom"}, "circuits="),
    ],
)
def test_unusable_circuits_are_refused_with_the_cause(parameters, cause):
    with pytest.raises(InputError, match=cause):
        Quanvolution(**parameters).fit(noise(1, 5, 5))


@pytest.mark.parametrize("change", [{"kernel_size": 3}, {"n_qubits": 1}, {"encoding": "threshold"}])
def test_a_bank_whose_circuits_do_not_fit_its_recipe_is_refused(change):
    record = FILTER_BANK.loads(Quanvolution(circuits=CIRCUITS).filter_bank.to_bytes(), SavedBank)
    setattr(record.recipe, *change.popitem())
    with pytest.raises(FormatError, match="not a valid filter bank"):
        FilterBank.from_bytes(FILTER_BANK.dumps(record))


@pytest.fixture
def files(tmp_path):
    """Of 16 pixels, so that pixel 10 must come after pixel 9."""
    circuits = [Quanvolution(4, n_qubits=width).to_qiskit(0) for width in (2, 3)]
    paths = [tmp_path / "a.qasm", tmp_path / "b.qasm"]
    for path, circuit in zip(paths, circuits, strict=True):
        path.write_text(qasm3.dumps(circuit))
    return circuits, paths


def test_the_sidecar_takes_openqasm_files_and_then_their_bank(files, tmp_path):
    (circuits, paths), images, source = files, noise(4, 5, 5), tmp_path / "in.npy"
    np.save(source, images)
    flags = ["--circuit", paths[0], "--circuit", paths[1], "--save-bank", tmp_path / "bank"]
    result = ketflow("quanvolve", source, "--out", tmp_path / "a.npz", *flags)
    assert "2x5x5 features" in result.stderr
    with np.load(tmp_path / "a.npz") as output:
        expected = Quanvolution(circuits=circuits).transform(images)
        np.testing.assert_allclose(output["features"], expected, atol=1e-5)
        options = {"bank": tmp_path / "bank", "workers": 2, "chunk_images": 1}
        _, again = run_sidecar(source, tmp_path / "b.npz", **options)
        np.testing.assert_array_equal(again["features"], output["features"])
    with pytest.raises(InputError, match=r"a\.qasm has 16 parameters"):
        run_sidecar(source, tmp_path / "c.npz", circuit=[str(paths[0])], kernel_size=3)
    with pytest.raises(InputError, match="is a circuit; --memo needs another name"):
        run_sidecar(source, tmp_path / "c.npz", circuit=[str(paths[0])], memo=paths[0])


def test_the_expressibility_command_scores_openqasm_files(files):
    circuits, paths = files
    result = ketflow("expressibility", "--circuit", paths[0], "--circuit", paths[1], "--json")
    expected = expressibility(Quanvolution(circuits=circuits, levels=None).filter_bank)
    scores = json.loads(result.stdout)
    np.testing.assert_allclose([scores[str(path)] for path in paths], -np.log(expected), atol=0.05)
