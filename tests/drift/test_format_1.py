"""Monitors saved in format 1 open whole. Never write these fixtures again.

Both were given `rows(...)` as below.

- short_blocks: blocks of 20, with a third of the rows unlabelled. `size` rose by 3 at row 1,500,
  and it was saved at row 4,040, with both blocks and both windows part full.
- labelled: blocks of 64, saved at row 3,000. It has seen no unlabelled row.

A third, events, was given `events(3100, 0)` in blocks of 200. Format 1 took its times and its
texts for plain categories.
"""

import hashlib
from pathlib import Path

import msgspec
import numpy as np
import pytest

from ketflow import DriftMonitor
from ketflow.errors import FormatError

FOLDER = Path(__file__).parent / "fixtures"
SIZE = {"short_blocks": 3.0, "labelled": 0.0}


def rows(n, seed, size=0.0, rome=0.3, fraud=0.4, confidence=0.8, labelled=1.0):
    rng = np.random.default_rng(seed)
    events = [
        {"city": "Rome" if rng.random() < rome else "Udine", "size": rng.normal(size)}
        for _ in range(n)
    ]
    labels = np.where(rng.random(n) < fraud, "fraud", "ok").tolist()
    chances = np.clip(rng.normal(confidence, 0.1, n), 0, 1).tolist()
    predictions = [{label: chance} for label, chance in zip(labels, chances, strict=True)]
    return events, [label if rng.random() < labelled else None for label in labels], predictions


def events(n, seed, odd=0):
    rng = np.random.default_rng(seed)
    start = np.datetime64("2026-01-01T00:00") + 4000 * seed
    return [
        {
            "at": str(start + row),
            "note": " ".join(f"w{word}" for word in rng.zipf(1.5, 5)),
            "shop": f"s{2 * rng.integers(300) + odd}",
        }
        for row in range(n)
    ], rng.integers(2, size=n).tolist()


def load(name):
    return DriftMonitor.load(FOLDER / f"{name}-v1.ketflow")


def test_the_counts_and_the_open_blocks_and_windows_are_kept():
    monitor = load("short_blocks")
    assert (monitor.block_size, monitor.n_drifts_detected()) == (20, 2)
    monitor.update_many(*rows(38, 1, size=3.0))
    assert [trace.signal for trace in monitor.reading.traces] == ["sse", "loss"]
    monitor.update_many(rows(2, 2, size=3.0)[0])
    assert [trace.signal for trace in monitor.reading.traces] == ["unlabelled_sse"]
    assert monitor.reading.row == 4040 + 38 + 2


@pytest.mark.parametrize("name", SIZE)
def test_it_stays_quiet_and_catches_a_later_drift_after_being_saved_again(name, tmp_path):
    monitor = load(name)
    assert not monitor.update_many(*rows(4000, 1, size=SIZE[name], labelled=0.7))
    monitor.save(tmp_path / "monitor")
    alarms = DriftMonitor.load(tmp_path / "monitor").update_many(*rows(300, 2, SIZE[name] + 2))
    assert [alarm.features for alarm in alarms] == [("size",)]


@pytest.mark.parametrize("name", SIZE)
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"rome": 0.95}, ("sse", ("city",))),
        ({"rome": 0.95, "labelled": 0.0}, ("unlabelled_sse", ("city",))),
        ({"fraud": 0.85}, ("sse", ())),
        ({"confidence": 0.2}, ("loss", ())),
    ],
)
def test_a_change_right_after_loading_shows_against_each_old_baseline(name, change, expected):
    alarms = load(name).update_many(*rows(300, 1, size=SIZE[name], **change))
    assert [(alarm.signal, alarm.features) for alarm in alarms] == [expected]


def test_times_and_words_that_are_now_read_as_such_are_no_drift():
    monitor = load("events")
    assert not monitor.update_many(*events(3900, 1))
    assert not monitor.update_many(events(1000, 2)[0])
    assert [alarm.features for alarm in monitor.update_many(*events(200, 3, odd=1))] == [("shop",)]


def arrays_in(value):
    if isinstance(value, list) and len(value) == 3 and isinstance(value[2], bytes):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(each)


def test_a_forged_array_is_refused(tmp_path):
    data = (FOLDER / "short_blocks-v1.ketflow").read_bytes()
    header, body = data[:28], msgspec.msgpack.decode(data[60:])
    for unused in ("caution", "wary_for"):
        del body["monitor"]["loss"]["noise"][unused]
    arrays = list(arrays_in(body["monitor"]))
    assert len(arrays) > 40
    for array in arrays:
        dtype, shape, cells = array
        shorter = np.frombuffer(cells, dtype).reshape(shape)[..., 1:]
        array[1:] = shorter.shape, shorter.tobytes()
        forged = msgspec.msgpack.encode(body)
        (tmp_path / "forged").write_bytes(header + hashlib.sha256(forged).digest() + forged)
        with pytest.raises(FormatError, match="not a valid drift monitor"):
            DriftMonitor.load(tmp_path / "forged")
        array[1:] = shape, cells
