import gzip
import json
from io import BytesIO

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ketflow.errors import InputError
from ketflow_services.files import avro
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches
from tests.support.command import ketflow
from tests.support.events import labelled_events

EVENTS = [event | {"note": "n" * 9000 * (at == 7)} for at, event in enumerate(labelled_events(300))]
FEATURES = {"type": "map", "values": ["double", "string"]}
FIELDS = {"id": "string", "features": FEATURES, "label": "string", "note": "string"}
SCHEMA = {
    "type": "record",
    "name": "E",
    "fields": [{"name": n, "type": t} for n, t in FIELDS.items()],
}


def container(codec="null", events=EVENTS):
    file = BytesIO()
    fastavro.writer(file, SCHEMA, events, codec, sync_interval=2000, sync_marker=bytes(range(16)))
    return file.getvalue()


def events_in(path):
    for batch in read_batches(path, ReadOptions()):
        yield from map(json.loads, batch.raw)


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_every_codec(codec, tmp_path):
    (path := tmp_path / "events").write_bytes(container(codec))
    assert list(events_in(path)) == EVENTS


def test_run_gives_the_predictions_of_json(tmp_path):
    (path := tmp_path / "events.avro.gz").write_bytes(gzip.compress(container("deflate")))
    lines = "".join(json.dumps(event) + "\n" for event in EVENTS)
    found = ketflow("run", path).stdout
    assert found.count("\n") == len(EVENTS) and found == ketflow("run", "-", input=lines).stdout


def test_the_records_before_a_cut_are_read(tmp_path):
    (path := tmp_path / "cut.avro").write_bytes(container()[:-100])
    found = []
    with pytest.raises(InputError, match=r"at record \d+: it is damaged or cut short") as caught:
        found.extend(events_in(path))
    assert len(found) > 250 and f"record {len(found) + 1}:" in str(caught.value)


def test_a_block_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(avro, "MAX_BLOCK_BYTES", 5000)
    (path := tmp_path / "big.avro").write_bytes(container("deflate"))
    with pytest.raises(InputError, match="a block is over the limit"):
        list(events_in(path))


@settings(max_examples=300)
@given(st.sampled_from(["null", "deflate", "snappy"]), st.integers(4, 600), st.binary(max_size=9))
def test_a_damaged_file_gives_events_or_an_error(tmp_path_factory, codec, at, piece):
    data, path = container(codec, EVENTS[:5]), tmp_path_factory.getbasetemp() / "damaged.avro"
    path.write_bytes(data[:at] + piece + data[at + 1 :])
    try:
        assert len(list(events_in(path))) == 5
    except InputError as error:
        assert "the Avro file cannot be read" in str(error)


def test_a_snappy_block_is_refused_by_the_size_that_it_states(tmp_path):
    data, block = container("snappy", []), BytesIO()
    fastavro.schemaless_writer(block, "long", 1)
    fastavro.schemaless_writer(block, "bytes", b"\xff\xff\xff\xff\x0f" + bytes(8))  # 4 GiB
    (path := tmp_path / "big.avro").write_bytes(data + block.getvalue() + data[-16:])
    with pytest.raises(InputError, match="a block is over the limit"):
        list(events_in(path))
