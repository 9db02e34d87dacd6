import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ketflow import Quanvolution
from ketflow.backends.registry import make_backend
from ketflow.errors import BackendError, FormatError, InputError
from ketflow.quanvolution.memo import MemoTable
from ketflow.saved.memo_table import MEMO_TABLE, SavedMemoTable
from tests.support.images import bars, noise


def test_each_distinct_patch_runs_once_per_filter():
    images, _ = bars(300)
    layer = Quanvolution(levels=4, padding="valid")
    layer.transform(images[:100])
    layer.transform(images)
    patches = np.lib.stride_tricks.sliding_window_view(layer.quantize(images), (3, 3), axis=(1, 2))
    distinct = len(np.unique(patches.reshape(-1, 9), axis=0))
    assert layer.tally.circuits == 8 * distinct
    assert layer.tally.memo_hits == 400 * 100 - distinct


@given(
    batches=st.lists(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=10)),
    capacity=st.integers(21, 60),
)
def test_a_table_of_any_size_stays_bounded_and_right(batches, capacity):
    table = MemoTable("", 2, 1, MemoTable.megabytes_for(capacity, 2, 1))

    def compute(keys, values):
        assert len(np.unique(keys, axis=0)) == len(keys)
        values[:, 0] = keys[:, 0] * 10 + keys[:, 1]

    for batch in batches:
        entries = table.look_up(np.array(batch, np.uint64).reshape(-1, 2), compute)
        assert table.values[entries, 0].tolist() == [10 * a + b for a, b in batch]
        assert len(table) <= capacity


@pytest.mark.parametrize("memo_mb", [0.001, 0.1, 64])
def test_memoization_never_changes_a_bit(memo_mb):
    images = np.concatenate([bars(20, 28)[0], noise(30, 28, 28)])
    expected = Quanvolution(memoize=False).transform(images)
    np.testing.assert_array_equal(Quanvolution(memo_mb=memo_mb).transform(images), expected)


def test_the_table_is_skipped_on_noise_and_returns_when_patches_repeat():
    layer, blank = Quanvolution(n_filters=1), np.zeros((600, 28, 28))
    layer.transform(noise(30, 28, 28))
    layer.transform(blank[:1])
    assert layer.tally.memo_hits < 100
    layer.transform(blank)
    before = layer.tally.computed
    layer.transform(blank)
    assert layer.tally.computed == before


def test_the_table_is_never_skipped_where_shots_are_spent():
    layer, images = Quanvolution(n_filters=1, shots=8), noise(30, 28, 28)
    layer.transform(images)
    before = layer.tally.circuits
    layer.transform(images)
    assert layer.tally.circuits == before


def test_a_batch_over_the_budget_spends_nothing_and_leaves_no_entries(tmp_path):
    images = noise(2, 10, 10)
    layer = Quanvolution(backend=make_backend("native", budget=1000))
    layer.transform(images[:1])
    with pytest.raises(BackendError):
        layer.transform(images)
    assert layer.backend.usage.circuits == 800
    layer.save_memo(tmp_path / "memo")
    resumed = Quanvolution()
    resumed.load_memo(tmp_path / "memo")
    np.testing.assert_array_equal(resumed.transform(images), Quanvolution().transform(images))
    assert resumed.tally.computed == 100


def test_a_saved_table_serves_its_own_filters_only(tmp_path):
    images, path = noise(3, 8, 8), tmp_path / "memo"
    first = Quanvolution(shots=50)
    expected = first.transform(images)
    first.save_memo(path)
    second = Quanvolution(shots=50, stride=2)
    second.load_memo(path)
    np.testing.assert_array_equal(second.transform(images), expected[:, :, ::2, ::2])
    assert second.tally.circuits == 0
    for other in ({"shots": 51}, {"shots": 50, "seed": 1}, {"shots": 50, "levels": 49}):
        with pytest.raises(FormatError, match="its own memo file"):
            Quanvolution(**other).load_memo(path)


@pytest.mark.parametrize(
    ("keys", "values", "cause"),
    [
        ((2, 1), (3, 4), "size"),
        ((2,), (2, 4), "size"),
        ((), (), "size"),
        ((2, 1), (2, 4), "repeats"),
    ],
)
def test_a_malformed_table_is_refused(tmp_path, keys, values, cause):
    record = SavedMemoTable("mine", np.zeros(keys, np.uint64), np.zeros(values, np.float32))
    MEMO_TABLE.save(record, tmp_path / "memo")
    with pytest.raises(FormatError, match=cause):
        MemoTable("mine", 1, 4, 1).load(tmp_path / "memo")


def test_a_file_too_large_to_open_does_not_replace_the_last_one(tmp_path, monkeypatch):
    layer, path = Quanvolution(), tmp_path / "memo"
    layer.transform(noise(1, 8, 8))
    layer.save_memo(path)
    monkeypatch.setattr("ketflow.saved.container.MAX_FILE_BYTES", path.stat().st_size)
    layer.save_memo(path)
    layer.transform(noise(1, 8, 8, seed=1))
    with pytest.raises(InputError, match="could not be opened again"):
        layer.save_memo(path)
    layer.load_memo(path)
