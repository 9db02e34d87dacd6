"""No record that a broker accepts stops the service."""

import gzip
import json
import os
import random
import shutil
import subprocess
from contextlib import closing

import kafka
import lz4.frame
import pytest
from confluent_kafka import Producer
from kafka.record import default_records

from ketflow import HybridQuantumClassifier
from ketflow_services.kafka.clients.connection import connect
from ketflow_services.kafka.consuming import read_until
from ketflow_services.kafka.port import FatalError, Partition
from ketflow_services.kafka.transaction import commit
from tests.support.service import logged


def event(id, **more):
    return json.dumps({"id": id, "x": 1, **more}).encode()


def write(app, values, compression=None, **record):
    """In one batch, with the client that checks least."""
    options = {"compression_type": compression, "linger_ms": 10_000, "max_request_size": 1 << 28}
    servers = app.settings.bootstrap_servers
    with closing(kafka.KafkaProducer(bootstrap_servers=servers, **options)) as producer:
        sent = [producer.send(app.names.events, value, **record) for value in values]
        producer.flush()
        for each in sent:
            each.get()


def with_wrong_checksum(data):
    """The broker stops reading after the last record. Both clients read to the end."""
    return lz4.frame.compress(data, block_linked=False, content_checksum=True)[:-4] + bytes(4)


def test_odd_headers_keys_and_timestamps(app):
    if not shutil.which("kcat"):
        pytest.skip("kcat is not installed")
    app.topics.create(app.names.events, message_timestamp_after_max_ms=str(2**63 - 1))
    kcat = ["kcat", "-P", "-b", app.settings.bootstrap_servers, "-t", app.names.events]
    many = b"\n".join([event(0)] * 100)  # Enough for Python to optimise the loop that reads them.
    subprocess.run([*kcat, "-H", b"\xff\xfe=1", "-H", "ok=1"], input=many, check=True)
    odd = [
        {"headers": [("", b""), ("a\0b", b"\0"), ("ketflow-source", b"\xff")]},
        {"headers": [("a", b"")] * 110_000},
        {"key": b""},
        {"key": b"\xff\0"},
        {"key": os.urandom(900_000)},
        *({"timestamp_ms": stamp} for stamp in (-5, -1, 0, 2**62, 1)),
    ]
    for id, record in enumerate(odd, 1):
        write(app, [event(id)], **record)
    app.send([{"id": id, "label": id % 2} for id in range(len(odd) + 1)])
    app.send([event("last")])
    service = app.serve()
    expected = [*[0] * 100, *range(1, len(odd) + 1), "last"]
    assert [each["id"] for each in app.predictions(len(expected))] == expected
    service.stop()
    assert app.pipeline().counts["label", "joined"] == len(odd) + 1


def test_a_record_that_is_huge_once_decompressed(app):
    app.create_topics()
    write(app, [b" " * 110_000_000], "zstd")
    for compression in ("gzip", "snappy", "lz4"):
        write(app, [b" " * 3_000_000], compression)
    app.send([event("last")])
    app.serve()
    assert [each["id"] for each in app.predictions(1)] == ["last"]
    assert [each["reason"] for each in app.topics.read_json(app.names.dead_letters)] == [
        "too_large"
    ] * 4


def test_a_batch_that_cannot_be_decompressed_becomes_dead_letters(app, monkeypatch):
    app.create_topics(partitions=2)
    with monkeypatch.context() as patch:
        patch.setattr(default_records, "lz4_encode", with_wrong_checksum)
        for partition in (0, 1):
            for turn in range(2):
                write(app, [event(f"{partition}/{turn}")], partition=partition)
                write(app, [event("lost", pad=" " * 500)] * 3, "lz4", partition=partition)
            write(app, [event(f"{partition}/2")], partition=partition)
    app.serve()
    assert sorted(each["id"] for each in app.predictions(6)) == [
        f"{partition}/{turn}" for partition in (0, 1) for turn in range(3)
    ]
    letters = app.topics.read_json(app.names.dead_letters, 12)
    assert sorted((each["partition"], each["offset"], each["reason"]) for each in letters) == [
        (partition, offset, "unreadable") for partition in (0, 1) for offset in (1, 2, 3, 5, 6, 7)
    ]
    with closing(app.cluster.consumer()) as consumer:  # As after a commit in mid-batch.
        consumer.assign({(partition := Partition(app.names.events, 0)): 2})
        found = read_until(app.cluster, consumer, {partition: 9})
        assert [each.offset for each in found] == [*range(2, 9)]


def in_members(monkeypatch, app, ids, cut):
    """One gzip batch of two members, the second from the position that `cut` finds."""

    def compress(data):
        at = cut(bytes(data))
        return gzip.compress(data[:at]) + gzip.compress(data[at:])

    with monkeypatch.context() as patch:
        patch.setattr(default_records, "gzip_encode", compress)
        write(app, [event(id, pad=" " * 500) for id in ids], "gzip", partition=0)


CUTS = {
    "in a record": lambda data: len(data) // 2,
    "between records": lambda data: len(data) // 3,
}


@pytest.mark.parametrize(
    ("client", "cut", "is_last"),
    [
        ("kafka-python", "in a record", False),
        ("confluent", "in a record", False),
        ("confluent", "between records", False),
        ("confluent", "between records", True),
    ],
)
def test_a_gzip_batch_of_several_members_is_answered(app, monkeypatch, caplog, cut, is_last):
    app.create_topics(partitions=2)
    write(app, [event(0)], partition=0)
    write(app, [event("other")], partition=1)
    in_members(monkeypatch, app, (1, 2, 3), CUTS[cut])
    expected = [0, 1, 2, 3] if is_last else [0, 1, 2, 3, 4]
    write(app, map(event, expected[4:]), partition=0)
    service = app.serve()
    ids = [each["id"] for each in app.predictions(len(expected) + 1)]
    ids.remove("other")
    assert sorted(ids) == expected
    service.stop()
    assert not app.topics.read(app.names.dead_letters)
    assert bool(logged(caplog, "reading on with")) == (app.settings.client == "confluent")


def test_a_stall_is_named_where_kafka_python_could_not_log_in(default_app, monkeypatch):
    app = default_app
    app.create_topics()
    in_members(monkeypatch, app, (1, 2, 3), CUTS["in a record"])
    settings = app.with_settings(client="confluent", client_option={"sasl.mechanism": "PLAIN"})
    with closing(connect(settings)) as cluster, closing(cluster.consumer()) as consumer:
        consumer.assign({(partition := Partition(app.names.events, 0)): 0})
        with pytest.raises(FatalError, match=r"\[0\] at offset 1; pass --client kafka-python"):
            list(read_until(cluster, consumer, {partition: 3}))


def test_transactions_and_a_backlog_are_left_to_confluent_kafka(default_app, caplog):
    """Markers leave gaps, an open transaction holds readers up, and full fetches cut batches."""
    app, topic = default_app, default_app.names.events
    app.create_topics()
    options = {"max.partition.fetch.bytes": "3000"}
    with (
        closing(connect(app.with_settings(client="confluent", client_option=options))) as cluster,
        closing(cluster.producer(topic)) as producer,
        closing(cluster.consumer()) as consumer,
    ):
        values = [os.urandom(2000) for _ in range(40)]
        for value in values[:-1]:
            commit(producer, {topic: [(None, value, ())]})
        producer.begin_transaction()
        producer.send(topic, [(None, values[-1], ())])
        producer.flush()
        consumer.assign({(partition := Partition(topic, 0)): 0})
        found = [each for _ in range(7) for each in consumer.poll(100, 0.5)]
        producer.commit_transaction()
        found += read_until(cluster, consumer, cluster.end_offsets([partition]))
    assert [each.value for each in found] == values
    assert not logged(caplog, "reading on with")


def test_what_one_client_cannot_read_the_other_can_send_again(default_app, monkeypatch):
    app = default_app
    app.create_topics()
    monkeypatch.setattr(default_records, "gzip_encode", lambda data: gzip.compress(data) + b"end")
    write(app, [event(1, pad=" " * 500)], "gzip", key=b"k")
    app.serve()
    app.topics.read(app.names.dead_letters, 1)
    app.flags[-1] = "confluent"
    assert "1 sent again" in app.command("resend").stderr
    assert [each.key() for each in app.topics.read(app.names.predictions, 1)] == [b"k"]


def test_an_event_without_a_key_is_answered_on_a_compacted_topic(app):
    for topic in (app.names.predictions, app.names.dead_letters):
        app.topics.create(topic, cleanup_policy="compact")
    app.send([event(1), b"not JSON"])
    app.serve()
    assert [each.key() for each in app.topics.read(app.names.predictions, 1)] == [b"0:0"]
    assert [each.key() for each in app.topics.read(app.names.dead_letters, 1)] == [b"0:1"]


@pytest.mark.parametrize("exists", [False, True], ids=["a new topic", "a topic of 1 MiB"])
def test_a_thousand_long_class_names(app, exists):
    draw = random.Random(0)
    letters = [chr(code) for code in range(0x20000, 0x2A000)]  # four bytes each
    names = ["".join(draw.choices(letters, k=256)) for _ in range(1000)]
    saved = app.folder / "model"
    model = HybridQuantumClassifier(n_qubits=2, n_layers=1)
    model.learn_many([{"x": x} for x in range(1000)], names)
    model.save(saved)
    if exists:
        app.topics.create(app.names.predictions)
    app.send([event(id) for id in range(3)], key=draw.randbytes(200_000))
    app.serve(model=saved)
    expected = model.predict_proba_one({"x": 1})
    for answer in app.predictions(3):
        listed = answer["probabilities"]
        assert 700 < len(listed) < 1000 if exists else len(listed) == 1000
        left_out = [expected[name] for name in expected.keys() - listed.keys()]
        assert answer["prediction"] in listed and max(left_out, default=0) <= min(listed.values())


def test_resend_of_events_over_1_mib(app):
    """The second fits its topic only as its producer compressed it."""
    app.topics.create(app.names.events, max_message_bytes=str(3 << 20))
    draw = random.Random(0)
    texts = [draw.randbytes(size).hex() for size in (1_000_000, 2_200_000, 20_000)]
    config = {"compression.type": "gzip", "message.max.bytes": 1 << 24, "batch.num.messages": 1}
    producer = Producer({"bootstrap.servers": app.settings.bootstrap_servers, **config})
    for id, text in enumerate(texts):
        producer.produce(app.names.events, event(id, text=text))
    producer.flush()
    service = app.serve(max_event_bytes=1000)
    app.topics.read(app.names.dead_letters, 3)
    service.stop()
    said = app.command("resend").stderr
    assert "2 sent again; 1 skipped, over the max.message.bytes" in said
    app.serve(max_event_bytes=8 << 20, ignore=("text",))
    assert [each["id"] for each in app.predictions(2)] == [0, 2]
