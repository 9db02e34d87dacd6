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
