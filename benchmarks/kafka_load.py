"""What the Kafka benchmarks share: Elec2 as endless events, and a view of a service's progress."""

import csv
import gzip
import json
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from confluent_kafka import ConsumerGroupTopicPartitions

from tools.kafka.harness import Topics


def elec2_rows(data: Path | None) -> Iterator[tuple[bytes, bytes]]:
    """Each row's features and label as JSON, over and over."""
    if data is None:
        raise SystemExit("--data must name the folder that holds elec2.csv.gz")
    rows = []
    with gzip.open(data / "elec2.csv.gz", "rt", newline="") as file:
        for row in csv.DictReader(file):
            label = json.dumps(row.pop("label"))
            features = json.dumps({name: float(cell) for name, cell in row.items()})
            rows.append((features.encode(), label.encode()))
    return cycle(rows)


def event(id: int, features: bytes, label: bytes = b"null") -> bytes:
    return b'{"id": %d, "features": %s, "label": %s}' % (id, features, label)


def committed(topics: Topics, group: str, topic: str | None = None) -> int:
    """The sum of a group's committed offsets, in one topic or in all."""
    wanted = [ConsumerGroupTopicPartitions(group)]
    asked = topics.admin.list_consumer_group_offsets(wanted, request_timeout=15)
    offsets = asked[group].result().topic_partitions
    return sum(max(0, each.offset) for each in offsets if topic in (None, each.topic))
