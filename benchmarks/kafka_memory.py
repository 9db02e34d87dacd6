"""Resident memory of `ketflow serve` over 5 million events, on a local Kafka.

Goal: under 500 MB, and flat. The service starts behind the whole backlog. Of every four events,
two carry their label, one gets it late and one never does, so ever more events wait on disk.
"""

import tempfile
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import psutil

from benchmarks.common import argument_parser, print_table
from benchmarks.kafka_load import committed, elec2_rows, event
from tools.kafka.broker import Broker
from tools.kafka.harness import Instance, Topics

PARTS = 10


def records(data: Path | None, count: int) -> Iterator[bytes]:
    late: deque[bytes] = deque()
    for id, (features, label) in enumerate(islice(elec2_rows(data), count)):
        yield event(id, features, label) if id % 2 else event(id, features)
        if id % 4 == 0:
            late.append(b'{"id": %d, "label": %s}' % (id, label))
            if len(late) > 250:
                yield late.popleft()
    yield from late


def peaks(topics: Topics, server: Instance, group: str, total: int) -> list[float]:
    """The highest resident memory, in MB, in each tenth of the records."""
    process, highest = psutil.Process(server.process.pid), [0.0] * PARTS
    server.wait_for("active")
    deadline = time.monotonic() + 3600
    while (done := committed(topics, group)) < total:
        if time.monotonic() > deadline or server.process.poll() is not None:
            raise RuntimeError(f"stuck at record {done}:\n{server.log.read_text()[-2000:]}")
        part = done * PARTS // total
        highest[part] = max(highest[part], process.memory_info().rss / 1e6)
        time.sleep(0.05)
    return highest


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--client", action="append", choices=["kafka-python", "confluent"])
    arguments = parser.parse_args()
    count = 1_000_000 if arguments.quick else 5_000_000

    def rows(broker: Broker, folder: Path):
        topics = Topics(broker.bootstrap_servers)
        topics.create("events")
        topics.write("events", records(arguments.data, count))
        for client in arguments.client or ["confluent", "kafka-python"]:
            flags = ["--bootstrap-servers", broker.bootstrap_servers, "--input-topic", "events"]
            flags += ["--application-id", client, "--client", client]
            with Instance(flags, folder) as server:
                yield client, *peaks(topics, server, client, count + count // 4)

    header = [f"to {count * (part + 1) / PARTS / 1e6:g} M" for part in range(PARTS)]
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        print_table(["Peak MB by events served", *header], rows(broker, Path(folder)))


if __name__ == "__main__":
    main()
