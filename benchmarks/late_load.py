"""What the benchmarks of late labels share: Elec2 events under random ids, and their labels."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from confluent_kafka import Producer

from benchmarks.kafka_load import committed, elec2_rows
from tools.kafka.harness import Topics

Keyed = tuple[bytes, bytes]


class LateStream:
    """Labels come in the order of their events, each when it is asked for."""

    def __init__(self, servers: str, application_id: str, data: Path | None) -> None:
        self.topics, self.name = Topics(servers), application_id
        self.n_events = self.n_labels = self.end = 0
        """`end` is the offset after the last record."""
        self._rows = list(islice(elec2_rows(data), 45_312))
        self.topics.create(f"{application_id}-events")
        self.topics.create(f"{application_id}-predictions")
        config = {"transactional.id": f"{application_id}-load", "transaction.timeout.ms": 900_000}
        config |= {"bootstrap.servers": servers, "compression.type": "lz4", "linger.ms": 50}
        self._producer = Producer(config)
        self._producer.init_transactions()

    def warm_up(self, count: int = 4000) -> None:
        """Have the service answer labelled events, so that its model is a trained one."""
        self.backlog(
            (b"w%d" % at, b'{"id": "w%d", "features": %s, "label": %s}' % (at, *row))
            for at, row in enumerate(self._rows[-count:])
        )
        self.topics.read(f"{self.name}-predictions", count)

    def events(self, count: int, *, labels: bool = False) -> Iterator[Keyed]:
        """With `labels`, each is followed by the label of the oldest event that waits."""
        for _ in range(count):
            id, (features, _) = self._row(self.n_events)
            self.n_events += 1
            yield id, b'{"id": "%s", "features": %s}' % (id, features)
            if labels:
                id, (_, label) = self._row(self.n_labels)
                self.n_labels += 1
                yield id, b'{"id": "%s", "label": %s}' % (id, label)

    def backlog(self, records: Iterable[Keyed]) -> None:
        """Write them in one transaction, so that all appear at one moment."""
        producer, count = self._producer, 0
        producer.begin_transaction()
        for count, (key, value) in enumerate(records, 1):
            producer.produce(f"{self.name}-events", value, key)
            if count % 50_000 == 0:
                producer.flush()
        producer.commit_transaction()
        self.end += count + 1  # The transaction's marker takes an offset.

    def wait_until_read(self) -> None:
        done, since = 0, time.monotonic()
        while (now := committed(self.topics, self.name)) < self.end - 1:
            if now > done:
                done, since = now, time.monotonic()
            elif time.monotonic() - since > 300:
                raise TimeoutError(f"{self.name} is stuck at offset {done}")
            time.sleep(0.05)

    def _row(self, number: int) -> tuple[bytes, tuple[bytes, bytes]]:
        id = b"%016x" % (number * 0x9E3779B97F4A7C15 % 2**64)
        return id, self._rows[number % len(self._rows)]
