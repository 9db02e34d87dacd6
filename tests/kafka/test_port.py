"""One suite that both clients pass."""

import gc
import logging
import os
import time
from contextlib import closing
from dataclasses import replace
from itertools import product

import psutil
import pytest
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
    pkcs12,
)
from kafka.errors import KafkaConnectionError, NotEnoughReplicasError
from kafka.net.compat import KafkaNetClient
from kafka.producer.sender import Sender

from ketflow.errors import FormatError, InputError
from ketflow_services.kafka.clients.connection import connect
from ketflow_services.kafka.compacted import Blob, read_blob, read_compacted
from ketflow_services.kafka.consuming import read_until
from ketflow_services.kafka.port import FatalError, Partition, RetriableError, TooLargeError
from ketflow_services.kafka.topics import COMPACTED, ensure_compacted, ensure_topic
from ketflow_services.kafka.transaction import commit
from ketflow_services.settings import Settings
from tools.kafka.broker import HOST, PASSWORD, USERNAME, free_port
from tools.kafka.harness import Topics, wait_until


@pytest.fixture
def settings(broker, client):
    return Settings(bootstrap_servers=broker.bootstrap_servers, client=client)


@pytest.fixture
def cluster(settings):
    with closing(connect(settings)) as connected:
        yield connected


@pytest.fixture
def topic(cluster, application_id):
    ensure_topic(cluster, application_id)
    return application_id


def read_all(cluster, topic):
    ends = cluster.end_offsets([Partition(topic, 0)])
    with closing(cluster.consumer()) as consumer:
        consumer.assign(cluster.first_offsets(ends))
        return list(read_until(cluster, consumer, ends))


def round_trip(settings, topic):
    messages = [(b"key", b"value %d " % i * 50, [("trace", b"7")]) for i in range(20)]
    with closing(connect(settings)) as cluster, closing(cluster.producer(topic)) as producer:
        commit(producer, {topic: messages})
        assert [(r.key, r.value, list(r.headers)) for r in read_all(cluster, topic)] == messages


def secured(broker, settings, protocol, **changes):
    chosen = {"bootstrap_servers": broker.address(protocol), "security_protocol": protocol}
    if "SASL" in protocol:
        chosen |= {"sasl_username": USERNAME, "sasl_password": PASSWORD}
    if "SSL" in protocol:
        chosen["ssl_ca_file"] = broker.certificate
    return replace(settings, **chosen | changes)


def test_a_second_writer_fences_the_first_and_aborts_its_transaction(cluster, topic):
    with closing(cluster.producer(topic)) as zombie:
        zombie.begin_transaction()
        zombie.send(topic, [(None, b"zombie", ())])
        zombie.flush()
        with closing(cluster.producer(topic)) as successor:
            commit(successor, {topic: [(None, b"successor", ())]})
        with pytest.raises(RetriableError):
            zombie.commit_transaction()
    assert [record.value for record in read_all(cluster, topic)] == [b"successor"]


def test_a_fenced_writer_cannot_start_another_transaction(cluster, topic):
    with closing(cluster.producer(topic)) as zombie:
        cluster.producer(topic).close()
        with pytest.raises(RetriableError):
            commit(zombie, {topic: [(None, b"zombie", ())] * 1000})
    assert read_all(cluster, topic) == []


@pytest.mark.parametrize(
    "sizes",
    [[5_000], [2_000_000], [100] * 100],
    ids=["by the broker", "by the client", "a batch"],
)
def test_a_refused_record_fails_its_transaction(cluster, application_id, sizes):
    topic = application_id
    ensure_topic(cluster, topic, config={"max.message.bytes": "2000"})
    with closing(cluster.producer(topic)) as producer, pytest.raises(FatalError, match=topic):
        commit(producer, {topic: [(None, os.urandom(size), ()) for size in sizes]})
    cluster.producer(topic).close()
    assert read_all(cluster, topic) == []


@pytest.mark.parametrize("goes_on", [False, True], ids=["the last", "with more to send"])
def test_so_does_one_among_good_records(cluster, application_id, goes_on):
    def messages():
        yield from [(None, os.urandom(size), ()) for size in (100, 5000)]
        if goes_on:
            time.sleep(0.5)  # The refusal arrives.
            yield None, b"more", ()

    topic = application_id
    ensure_topic(cluster, topic, config={"max.message.bytes": "2000"})
    with closing(cluster.producer(topic, 1000)) as producer, pytest.raises(TooLargeError) as error:
        commit(producer, {topic: messages()})
    assert topic in str(error.value)
    cluster.producer(topic).close()
    assert read_all(cluster, topic) == []


def test_an_invalid_record_is_named_though_it_is_not_the_first(cluster, application_id):
    topic = application_id
    ensure_compacted(cluster, topic)
    with closing(cluster.producer(topic)) as producer, pytest.raises(FatalError, match=topic):
        commit(producer, {topic: [(b"key", b"good", ()), (None, b"without a key", ())]})


def test_kafka_python_does_not_flood_a_broker_that_lacks_replicas(
    broker, application_id, monkeypatch
):
    """One broker never lacks any, so its answers are changed. Slowness only lowers the count."""
    complete, attempts = Sender._complete_batch, []

    def refuse(sender, batch, response):
        attempts.append(batch)
        response.error_code = NotEnoughReplicasError.errno
        complete(sender, batch, response)

    monkeypatch.setattr(Sender, "_complete_batch", refuse)
    servers, topic = broker.bootstrap_servers, application_id
    with closing(connect(Settings(bootstrap_servers=servers, client="kafka-python"))) as cluster:
        ensure_topic(cluster, topic)
        with closing(cluster.producer()) as producer:
            started = time.monotonic()
            producer.send(topic, [(None, b"again", ())])
            wait_until(lambda: len(attempts) > 50)
            assert len(attempts) <= 1 + (time.monotonic() - started) / 0.02


def test_kafka_python_looks_for_a_coordinator_that_has_gone(broker, application_id, monkeypatch):
    await_ready, outages = KafkaNetClient.await_ready, []

    def fail_in_an_outage(*arguments, **keywords):
        if outages:
            raise outages.pop()
        return await_ready(*arguments, **keywords)

    monkeypatch.setattr(KafkaNetClient, "await_ready", fail_in_an_outage)
    servers, topic = broker.bootstrap_servers, application_id
    with closing(connect(Settings(bootstrap_servers=servers, client="kafka-python"))) as cluster:
        ensure_topic(cluster, topic)
        with closing(cluster.producer(topic)) as producer:
            outages.append(KafkaConnectionError("the node is not ready"))
            commit(producer, {topic: [(None, b"answer", ())]})
        assert not outages and [each.value for each in read_all(cluster, topic)] == [b"answer"]


def test_a_member_sends_its_offsets_only_once_a_successor_would_find_its_records(cluster, topic):
    partition, ends = Partition(topic, 0), []
    with closing(cluster.producer(topic)) as producer:
        producer.send_offsets = lambda *_: ends.append(cluster.end_offsets([partition]))
        commit(producer, {topic: [(None, b"answer", ())]}, {partition: 1})
    assert ends == [{partition: 1}]


@pytest.mark.parametrize("stamps", ["CreateTime", "LogAppendTime"])
def test_records_are_written_and_read_as_another_client_reads_them(
    settings, cluster, application_id, stamps
):
    """Lengths and numbers cross each width of a varint, and the records fill several batches."""
    topic, topics = application_id, Topics(settings.bootstrap_servers)
    topics.create(topic, message_timestamp_type=stamps)
    contents = [None, *(os.urandom(size) for size in (0, 63, 64, 8191, 8192))]
    headers = [[], [("é", b"1"), ("", b"")], [("n" * 70, b"c" * 70)] * 70]
    messages = [each for each in product(contents, contents, headers) if each[:2] != (None, None)]
    messages += [(None, b"%d" % number, []) for number in range(9000)]
    with closing(cluster.producer()) as producer:
        producer.send(topic, messages)
        producer.flush()
    for stamp in (10**12, 10**12 + 2**33, 10**12 - 70, 10**12 + 1):
        topics.producer.produce(topic, b"stamped", timestamp=stamp)
    topics.flush()
    theirs = [
        (each.key(), each.value(), each.headers() or [], each.offset(), each.timestamp()[1])
        for each in topics.read(topic)
    ]
    assert [each[:3] for each in theirs] == [*messages, *[(None, b"stamped", [])] * 4]
    ours = read_all(cluster, topic)
    assert [(r.key, r.value, list(r.headers), r.offset, r.timestamp) for r in ours] == theirs


@pytest.mark.parametrize("compression", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_compression(settings, topic, compression):
    round_trip(replace(settings, compression=compression), topic)


@pytest.mark.parametrize("compression", ["gzip", "snappy", "lz4", "zstd"])
def test_topics_that_the_broker_compresses(settings, cluster, application_id, compression):
    ensure_topic(cluster, application_id, config={"compression.type": compression})
    round_trip(replace(settings, compression="none"), application_id)


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [
        ("SASL_SSL", "PLAIN"),
        ("SASL_SSL", "SCRAM-SHA-512"),
        ("SASL_PLAINTEXT", "SCRAM-SHA-256"),
    ],
)
def test_tls_and_sasl(broker, settings, topic, protocol, mechanism):
    round_trip(secured(broker, settings, protocol, sasl_mechanism=mechanism), topic)


def test_a_client_certificate(broker, settings, topic, tmp_path):
    key, *_ = pkcs12.load_key_and_certificates(broker.keys.read_bytes(), PASSWORD.encode())
    locked = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(b"open"))
    (key_file := tmp_path / "key.pem").write_bytes(locked)
    identity = {"ssl_cert_file": broker.certificate, "ssl_key_file": key_file}
    round_trip(secured(broker, settings, "SSL", **identity, ssl_key_password="open"), topic)
    with pytest.raises(InputError, match="KETFLOW_SSL_KEY_PASSWORD"):
        connect(secured(broker, settings, "SSL", **identity, ssl_key_password="mistyped"))


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_a_wrong_password_is_named_and_not_shown(broker, settings, mechanism):
    wrong = {"sasl_mechanism": mechanism, "sasl_password": "mistyped", "request_timeout": 6}
    with pytest.raises(FatalError, match="password") as refusal:
        connect(secured(broker, settings, "SASL_PLAINTEXT", **wrong))
    assert "mistyped" not in str(refusal.value)


def test_an_untrusted_certificate_is_named(broker, settings):
    with pytest.raises(FatalError, match="--ssl-ca-file"):
        connect(secured(broker, settings, "SSL", ssl_ca_file=None, request_timeout=6))


def test_a_broker_that_is_down_is_named(client):
    address = f"{HOST}:{free_port()}"
    with pytest.raises(RetriableError, match=f"cannot reach Kafka at {address}"):
        connect(Settings(bootstrap_servers=address, client=client, request_timeout=1))


def test_retries_leave_no_sockets_behind(client, monkeypatch):
    # pytest would keep the client's log records, whose tracebacks refer to the sockets.
    monkeypatch.setattr(logging.getLogger("kafka"), "propagate", False)
    down = Settings(bootstrap_servers=f"{HOST}:{free_port()}", client=client, request_timeout=0.1)
    gc.collect()
    before = psutil.Process().num_fds()
    for _ in range(10):
        with pytest.raises(RetriableError):
            connect(down)
    gc.collect()
    assert psutil.Process().num_fds() < before + 10


def test_options_reach_the_client(settings, topic):
    name = "message.max.bytes" if settings.client == "confluent" else "max_request_size"
    with pytest.raises(FatalError, match="too large"):
        small = replace(settings, client_option={name: "1000"})
        with closing(connect(small)) as cluster, closing(cluster.producer(topic)) as producer:
            commit(producer, {topic: [(None, b"x" * 2000, ())]})


@pytest.mark.parametrize("name", ["no.such.option", "isolation.level", "enable_auto_commit"])
def test_unknown_and_unsafe_options_are_refused(settings, name):
    with pytest.raises(InputError, match=name):
        connect(replace(settings, client_option={name: "1"}))


def test_a_key_goes_to_one_partition_with_either_client(settings, cluster, application_id):
    ensure_topic(cluster, application_id, partitions=5)
    with closing(cluster.producer()) as producer:
        # Where Kafka's murmur2 partitioner puts them.
        producer.send(application_id, [(b"21", b"", ()), (b"foobar", b"", ())])
        producer.flush()
    ends = cluster.end_offsets([Partition(application_id, i) for i in range(5)])
    assert list(map(ends.get, sorted(ends))) == [1, 1, 0, 0, 0]


def test_a_topic_that_cannot_be_created_comes_with_the_command(cluster, application_id):
    with pytest.raises(FatalError, match=r"kafka-topics\.sh --create .* --config segment\.bytes=1"):
        ensure_topic(cluster, application_id, config={"segment.bytes": "1"})


def test_state_is_not_kept_where_kafka_would_delete_it(cluster, topic):
    with pytest.raises(FatalError, match=r"set cleanup\.policy=compact"):
        ensure_compacted(cluster, topic)


def test_a_blob_replaces_its_predecessor_and_notices_damage(cluster, application_id):
    topic = application_id
    ensure_compacted(cluster, topic)
    old, new = os.urandom(3_000_000), os.urandom(1_200_000)
    with closing(cluster.producer(topic)) as producer:
        for data in (old, new):
            blob = Blob("blob", read_compacted(cluster, topic))
            commit(producer, {topic: blob.replace(data)})
    values = read_compacted(cluster, topic)
    assert read_blob("blob", values, topic) == new
    assert sum(map(len, values.values())) < len(new) + 1000
    del values[max(values)]
    with pytest.raises(FormatError, match="damaged"):
        read_blob("blob", values, topic)


def test_compaction_leaves_the_latest_blob(cluster, application_id):
    topic = application_id
    ensure_compacted(cluster, topic)
    blob = Blob("blob", {})
    with closing(cluster.producer(topic)) as producer:
        for _ in range(6):
            commit(producer, {topic: blob.replace(data := os.urandom(4_000_000))})
    wait_until(lambda: sum(len(r.value or b"") for r in read_all(cluster, topic)) < 17_000_000)
    assert read_blob("blob", read_compacted(cluster, topic), topic) == data


def test_a_marker_that_compaction_has_emptied_is_passed(cluster, application_id):
    """A broker keeps the marker's header while it remembers a writer that was fenced."""
    topic = application_id
    at_once = {"segment.ms": "1", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0"}
    ensure_topic(cluster, topic, config=COMPACTED | at_once)
    with closing(cluster.producer(topic)) as fenced:
        fenced.begin_transaction()
        fenced.send(topic, [(b"key", b"aborted", ())])
        fenced.flush()
        cluster.producer(topic).close()

    def compact_once():
        value = os.urandom(8)
        for each in (value, b"newer", b"newest"):
            time.sleep(0.01)  # Each closes the segment of the one before.
            producer.send(topic, [(b"key", each, ())])
            producer.flush()
        wait_until(lambda: value not in [each.value for each in read_all(cluster, topic)])

    with closing(cluster.producer()) as producer:
        for _ in range(3):  # The records go, the marker is given a deadline, and it is emptied.
            compact_once()
    assert read_compacted(cluster, topic) == {b"key": b"newest"}


def test_a_consumer_that_is_moved_back_reads_from_there(cluster, topic):
    partition = Partition(topic, 0)
    with closing(cluster.producer()) as producer:
        producer.send(topic, [(None, b"value", ())] * 3)
        producer.flush()
    with closing(cluster.consumer()) as consumer:
        for offset in [0, 2, 1] * 3:
            consumer.assign({partition: offset})
            assert next(read_until(cluster, consumer, {partition: offset + 1})).offset == offset
