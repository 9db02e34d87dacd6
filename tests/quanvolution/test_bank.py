from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from ketflow import Quanvolution
from ketflow.errors import FormatError, InputError
from ketflow.quanvolution.bank import FilterBank
from ketflow.saved.filter_bank import FILTER_BANK, SavedBank
from tests.support.images import noise

FIXTURES = Path(__file__).with_name("fixtures")
RAMP = (np.arange(9, dtype=np.uint8) * 31).reshape(1, 3, 3)


def test_a_bank_and_a_memo_table_of_format_1_still_open():
    layer = Quanvolution.load(FIXTURES / "bank-v1.ketflow")
    expected = [0.144228, 0.300911, 0.453727, 0.484726]
    assert layer.fingerprint == "4097486d71bc"
    np.testing.assert_allclose(layer.transform(RAMP).ravel(), expected, atol=1e-5)
    remembering = Quanvolution.load(FIXTURES / "bank-v1.ketflow")
    remembering.load_memo(FIXTURES / "memo-v1.ketflow")
    np.testing.assert_allclose(remembering.transform(RAMP).ravel(), expected, atol=1e-5)
    assert remembering.tally.circuits == 0


def test_a_bank_of_format_1_keeps_its_memo_table_when_it_is_saved_again(tmp_path):
    Quanvolution.load(FIXTURES / "bank-v1.ketflow").save(tmp_path / "bank")
    layer = Quanvolution.load(tmp_path / "bank")
    layer.load_memo(FIXTURES / "memo-v1.ketflow")
    layer.save_memo(tmp_path / "memo")
    assert (tmp_path / "memo").read_bytes() == (FIXTURES / "memo-v1.ketflow").read_bytes()


def test_a_seed_draws_the_same_bank_on_another_day():
    assert Quanvolution(seed=0).fingerprint == "62985ddab0e2"
    assert Quanvolution(seed=0, every_pixel=False).fingerprint == "1b7e02079a67"


def test_a_memo_table_of_filters_as_first_drawn_brings_them_back(tmp_path):
    first, layer = Quanvolution(every_pixel=False), Quanvolution()
    expected = first.transform(RAMP)
    first.save_memo(tmp_path / "memo")
    with pytest.warns(UserWarning, match="every_pixel=False"):
        layer.load_memo(tmp_path / "memo")
    np.testing.assert_array_equal(layer.transform(RAMP), expected)
    assert layer.tally.circuits == 0


def test_a_saved_bank_opens_with_a_parameter_that_it_never_used(tmp_path):
    drawn = Quanvolution(encoding="rotational")
    bank = drawn.filter_bank
    replace(bank, spec=replace(bank.spec, n_qubits=6)).save(tmp_path / "bank")
    loaded = Quanvolution.load(tmp_path / "bank")
    np.testing.assert_array_equal(loaded.transform(RAMP), drawn.transform(RAMP))


def test_the_circuits_come_from_the_file_and_not_from_the_seed(tmp_path):
    images, drawn = noise(2, 5, 5), Quanvolution(seed=7)
    replace(drawn.filter_bank, spec=Quanvolution(seed=0).filter_bank.spec).save(tmp_path / "b")
    loaded = clone(Quanvolution.load(tmp_path / "b"))
    assert loaded.seed == 0
    assert loaded.fingerprint != Quanvolution(seed=0).fingerprint
    np.testing.assert_array_equal(loaded.transform(images), drawn.transform(images))


@pytest.mark.parametrize(
    "design",
    [
        {"mapping": np.sqrt, "levels": None},
        {"encoding": "higher_order", "decoding": "qubits", "shots": 10, "stride": 2},
        {"coupling_map": [[0, 1], [2, 3]], "padding": 2, "pool": 2, "max_value": 255},
    ],
)
def test_a_saved_bank_gives_the_same_features(tmp_path, design):
    images, layer = noise(2, 5, 5), Quanvolution(**design)
    layer.save(tmp_path / "bank")
    loaded = Quanvolution.load(tmp_path / "bank")
    assert loaded.fingerprint == layer.fingerprint
    np.testing.assert_array_equal(loaded.transform(images), layer.transform(images))


def test_a_loaded_bank_may_run_another_way_but_keeps_its_circuits(tmp_path):
    Quanvolution().save(tmp_path / "bank")
    assert Quanvolution.load(tmp_path / "bank", shots=9).fingerprint == (
        Quanvolution(shots=9).fingerprint
    )
    with pytest.raises(InputError, match="drawn with kernel_size=3"):
        Quanvolution.load(tmp_path / "bank", kernel_size=2)


def test_whatever_changes_the_features_changes_the_fingerprint():
    changes = [
        *({}, {"seed": 1}, {"levels": 20}, {"shots": 5}, {"stride": 2}, {"pool": 2}),
        *({"decoding": "mode"}, {"mapping": np.sin}, {"mapping": np.cos}),
    ]
    assert len({Quanvolution(**change).fingerprint for change in changes}) == len(changes)
    assert Quanvolution(memoize=False).fingerprint == Quanvolution().fingerprint


def test_a_truncated_bank_is_refused():
    with pytest.raises(FormatError, match="truncated"):
        FilterBank.from_bytes(Quanvolution().filter_bank.to_bytes()[:-9])


@pytest.mark.parametrize("field", ["kernel_size", "n_filters", "n_qubits"])
def test_a_bank_whose_circuits_do_not_fit_its_recipe_is_refused(field):
    record = FILTER_BANK.loads(Quanvolution().filter_bank.to_bytes(), SavedBank)
    setattr(record.recipe, field, 2)
    with pytest.raises(FormatError, match="not a valid filter bank"):
        FilterBank.from_bytes(FILTER_BANK.dumps(record))


def test_a_loaded_bank_takes_back_only_its_own_mapping_function():
    path = FIXTURES / "bank-v1.ketflow"
    with pytest.raises(InputError, match="the function itself"):
        Quanvolution.load(path).to_qiskit(0)
    with pytest.raises(InputError, match="another mapping function"):
        Quanvolution.load(path, mapping=np.sin)
    assert Quanvolution.load(path, mapping=lambda x: x**0.5).to_qiskit(0).num_parameters == 4
