"""What kafka-python's consumer makes of batches that the test broker no longer stores."""

import pytest
from kafka import TopicPartition
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder

from ketflow_services.kafka.clients.kafka_python.records import FetchedRecords


@pytest.mark.parametrize("format_version", [0, 1, 2])
def test_each_format_is_read_from_the_middle_of_a_batch(format_version):
    builder = MemoryRecordsBuilder(format_version, compression_type=1, batch_size=10_000)
    for number in range(5):
        builder.append(1000, None, b"%d" % number * 50)
    builder.close()
    data = bytearray(builder.buffer())
    if format_version == 1:
        data[:8] = (4).to_bytes(8)  # A broker gives such a batch the offset of its last record.
    fetched = FetchedRecords(2, TopicPartition("topic", 0), MemoryRecords(data))
    found = fetched.take(2)
    assert [(each.offset, each.value) for each in found] == [(2, b"2" * 50), (3, b"3" * 50)]
    assert fetched.next_fetch_offset == 4
    assert fetched.bytes_read, "or else the client would not let other partitions take their turn"


def test_the_position_stays_before_a_batch_that_could_not_be_unpacked(monkeypatch):
    def run_out_of_memory(_):
        raise MemoryError

    data = bytearray()
    for offset, compression in enumerate([0, 1]):
        builder = MemoryRecordsBuilder(2, compression, batch_size=10_000)
        builder.append(1000, None, b"value" * 50)
        builder.close()
        data += offset.to_bytes(8) + builder.buffer()[8:]
    monkeypatch.setattr("kafka.record.default_records.gzip_decode", run_out_of_memory)
    fetched = FetchedRecords(0, TopicPartition("topic", 0), MemoryRecords(data))
    assert [each.offset for each in fetched.take(10)] == [0]
    assert fetched.next_fetch_offset == 1
    with pytest.raises(MemoryError):
        fetched.take(10)
