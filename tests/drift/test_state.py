"""What the block monitors keep: it is bounded, it survives saving, and a failure leaves it be."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.drift_streams import independent
from ketflow.backends.registry import make_backend
from ketflow.data.columns import MAX_FEATURES, Column, Kind
from ketflow.data.rows import read_rows
from ketflow.data.table import Table, empty_table
from ketflow.drift.block_monitor import BlockMonitor
from ketflow.drift.paper import PaperMonitor
from ketflow.errors import BackendError, FormatError
from ketflow.saved.container import Format
from ketflow.saved.drift import SavedBlockMonitor, SavedPaperMonitor

NATIVE = make_backend()
MONITORS = [BlockMonitor, lambda: PaperMonitor(("x000", "x001"))]


RECORDS = {BlockMonitor: SavedBlockMonitor, PaperMonitor: SavedPaperMonitor}


def dumps(monitor):
    return Format("monitor", 1, RECORDS[type(monitor)]).dumps(monitor)


def reloaded(monitor):
    return Format("monitor", 1, RECORDS[type(monitor)]).loads(dumps(monitor), type(monitor))


CELLS = st.sampled_from(
    [None, 0.0, 1.0, -3.5, 1e-320, 1.7e308, -1.7e308, 7, "a", "b c", "c d e", "2026-01-31"]
)
BLOCKS = st.tuples(
    st.dictionaries(st.sampled_from(["x000", "x001", "c", "d"]), st.lists(CELLS, min_size=1)),
    st.sampled_from([1, 10, 64, 150]),
    st.sampled_from([0, 1, 2, 50]),
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", MONITORS)
@settings(max_examples=60)
@given(st.lists(BLOCKS, max_size=8), st.integers(1, 4))
def test_any_blocks_give_finite_readings_that_saving_does_not_change(make, blocks, repeats):
    rng, monitor, twin = np.random.default_rng(0), make(), make()
    for pools, n_rows, n_classes in (block for block in blocks for _ in range(repeats)):
        [table] = read_rows(
            [
                {name: pool[rng.integers(len(pool))] for name, pool in pools.items()}
                for _ in range(n_rows)
            ]
        )
        known = {}
        if n_classes:
            losses = rng.choice([0.0, 0.7, np.inf, np.nan], n_rows)
            known = {"labels": rng.integers(n_classes, size=n_rows), "losses": losses}
        reading = monitor.check(table, NATIVE, **known)
        twin = reloaded(twin)
        assert twin.check(table, NATIVE, **known) == reading
        assert np.isfinite([(t.value, t.statistic, t.threshold) for t in reading.traces]).all()


@pytest.mark.parametrize("make", MONITORS)
def test_an_empty_block_is_not_tested(make):
    monitor = make()
    assert monitor.check(empty_table(), NATIVE, labels=np.zeros(0, np.int64)).traces == ()


@pytest.mark.parametrize("make", MONITORS)
def test_a_failed_job_changes_nothing(make):
    first, second = independent(np.random.default_rng(0), 400).blocks(200)
    monitor = make()
    monitor.check(first[0], NATIVE, labels=first[1])
    before = dumps(monitor)
    with pytest.raises(BackendError):
        monitor.check(second[0], make_backend("aer", shots=64, budget=10), labels=second[1])
    assert dumps(monitor) == before


def test_moving_to_a_noisy_backend_is_no_drift():
    monitor, noisy = BlockMonitor(), make_backend(shots=8)
    blocks = independent(np.random.default_rng(0), 1024 * 40).blocks(1024)
    for number, (rows, labels, _) in enumerate(blocks):
        assert not monitor.check(rows, NATIVE if number < 20 else noisy, labels=labels).alarm
    assert noisy.usage.circuits == 64


def test_size_is_flat_while_new_columns_keep_coming():
    rng, monitor, sizes = np.random.default_rng(0), BlockMonitor(), []
    for number in range(400):
        columns = (Column("steady", Kind.NUMBER), Column(f"today_{number:03}", Kind.NUMBER))
        rows = Table.of_columns(columns, rng.normal(size=(64, 2)))
        monitor.check(rows, NATIVE, labels=rng.integers(3, size=64))
        sizes.append(len(dumps(monitor)))
    assert sizes[-1] < 1.01 * sizes[150]


def test_the_widest_rows_with_the_most_classes_stay_bounded_and_watched():
    rng, monitor = np.random.default_rng(0), BlockMonitor()
    columns = tuple(Column(f"x{index:04}", Kind.NUMBER) for index in range(MAX_FEATURES))
    for number in range(7):
        values = rng.normal(size=(200, MAX_FEATURES))
        values[:, 77] += 3 * (number == 6)
        rows = Table.of_columns(columns, values)
        alarm = monitor.check(rows, NATIVE, labels=rng.integers(1000, size=200)).alarm
        assert len(dumps(monitor)) < 25e6
        assert (alarm and alarm.features) == (("x0077",) if number == 6 else None)


def arrays_in(owner):
    for name, value in vars(owner).items():
        if isinstance(value, np.ndarray):
            yield owner, name
        for part in value if isinstance(value, list) else [value]:
            if hasattr(part, "__dataclass_fields__"):
                yield from arrays_in(part)


@pytest.mark.parametrize("make", MONITORS)
def test_a_saved_array_of_the_wrong_shape_is_refused(make):
    monitor = make()
    for rows, labels, losses in independent(np.random.default_rng(0), 600).blocks(200):
        monitor.check(rows, NATIVE, labels=labels, losses=losses)
    places = list(arrays_in(monitor))
    assert places
    for owner, name in places:
        good = getattr(owner, name)
        wider = [np.insert(good, 0, 1, axis) for axis in range(good.ndim)]
        for bad in (good[..., None], *wider):
            setattr(owner, name, bad)
            with pytest.raises(FormatError):
                reloaded(monitor)
        setattr(owner, name, good)
