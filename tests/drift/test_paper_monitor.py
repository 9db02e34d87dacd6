import numpy as np
import pytest

from benchmarks.drift_streams import independent
from ketflow.backends.registry import make_backend
from ketflow.drift.paper import PaperMonitor


def readings(stream, shots=None):
    monitor, backend = PaperMonitor(("x004", "x005")), make_backend(shots=shots)
    return [
        monitor.check(rows, backend, labels=labels, classes=("no", "yes"))
        for rows, labels, _ in stream.blocks(200)
    ]


@pytest.fixture
def stream():
    rng = np.random.default_rng(0)
    stream = independent(rng, 2400)
    stream.values = rng.random(stream.values.shape)
    return stream


@pytest.mark.parametrize("shots", [None, 1024])
def test_it_fires_on_a_new_shape_within_a_dozen_blocks_and_takes_new_centroids(stream, shots):
    stream.values[1200:, 5] **= 8
    [alarm] = [reading.alarm for reading in readings(stream, shots) if reading.alarm]
    assert alarm.row in (1400, 1600)
    assert alarm.features == ("x004", "x005")
    assert alarm.classes[0] in ("no", "yes")


def test_scaling_each_block_erases_a_shift_and_other_features_are_not_watched(stream):
    before = [reading.traces[0].value for reading in readings(stream)[1:]]
    stream.values[1200:, 5] += 100
    stream.values[1200:, 6] **= 8
    assert [reading.traces[0].value for reading in readings(stream)[1:]] == pytest.approx(before)
