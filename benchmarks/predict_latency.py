"""The latency of `POST /predict` while `ketflow serve` learns 2,000 events a second from Kafka.

Goal: a p99 under 5 ms. Requests are sent on a schedule, and each is timed from when it was due, so
a pause counts against every request that it delays.
"""

import http.client
import multiprocessing
import tempfile
import time
import uuid
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import argument_parser, print_table
from benchmarks.kafka_load import committed, elec2_rows, event
from tools.kafka.broker import HOST, Broker
from tools.kafka.harness import Instance, Topics, wait_until

WARM_UP, SETTLE_SECONDS = 20_000, 3
DECIDING = ["--positive", "UP", "--flag-share", "0.1", "--explain", "3"]
SETUPS = {
    "kafka-python": ["--client", "kafka-python"],
    "kafka-python, with a share and reasons": ["--client", "kafka-python", *DECIDING],
    "confluent": ["--client", "confluent"],
}


def feed(servers: str, topic: str, data: Path, rate: int, seconds: float) -> None:
    topics, rows, begun = Topics(servers), elec2_rows(data), time.perf_counter()
    for tick in range(int(100 * seconds)):
        time.sleep(max(0, begun + tick / 100 - time.perf_counter()))
        for id, row in enumerate(islice(rows, rate // 100), WARM_UP + tick * rate // 100):
            topics.producer.produce(topic, event(id, *row))
        topics.producer.poll(0)  # Unread delivery reports would fill its queue.
    topics.flush()


def ask(port: int, data: Path, rate: int, seconds: int) -> np.ndarray:
    """Milliseconds for each request, over one connection, with arrivals at random."""
    bodies = [event(id, row[0]) for id, row in enumerate(islice(elec2_rows(data), rate * seconds))]
    connection, taken = http.client.HTTPConnection(HOST, port), []
    gaps = np.random.default_rng(0).uniform(0.5 / rate, 1.5 / rate, len(bodies))
    for body, due in zip(bodies, (time.perf_counter() + gaps.cumsum()).tolist(), strict=True):
        if (early := due - time.perf_counter()) > 0:
            time.sleep(early)
            due = time.perf_counter()  # This process's own lateness is not the service's.
        connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        if b'"prediction"' not in (answer := reply.read()):
            raise RuntimeError(f"{reply.status}: {answer!r}")
        taken.append(time.perf_counter() - due)
    return 1000 * np.array(taken)


def measure(
    servers: str, flags: list[str], data: Path, folder: Path, rates: tuple[int, int], seconds: int
) -> Iterator[object]:
    name, topics = f"predict-{uuid.uuid4().hex[:8]}", Topics(servers)
    topics.create(topic := f"{name}-events")
    first = enumerate(islice(elec2_rows(data), WARM_UP))
    topics.write(topic, [event(id, *row) for id, row in first])
    flags = [*flags, "--bootstrap-servers", servers, "--application-id", name, "--predict"]
    with Instance(flags, folder) as service:
        service.wait_for("active")
        wait_until(lambda: committed(topics, name) >= WARM_UP)
        quiet = ask(service.port, data, rates[1], SETTLE_SECONDS)
        load = servers, topic, data, rates[0], seconds + 2 * SETTLE_SECONDS
        feeder = multiprocessing.get_context("spawn").Process(target=feed, args=load)
        feeder.start()
        before = wait_until(lambda: (n := committed(topics, name)) > WARM_UP + 2 * rates[0] and n)
        processes = [stream := psutil.Process(service.process.pid), *stream.children()]
        started = time.perf_counter()
        for each in processes:
            each.cpu_percent()
        taken = ask(service.port, data, rates[1], seconds)
        handled = (committed(topics, name) - before) / (time.perf_counter() - started)
        cpu = sum(each.cpu_percent() for each in processes)
        feeder.join()
    yield from (round(handled), f"{cpu:.0f}%")
    yield from (f"{each:.1f}" for each in np.percentile(taken, [50, 90, 99, 100]))
    yield f"{np.percentile(quiet, 99):.1f}"


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rate", type=int, default=2000, help="events a second on the topic")
    parser.add_argument("--requests", type=int, default=100, help="requests a second")
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    arguments = parser.parse_args()
    rates, seconds = (arguments.rate, arguments.requests), 8 if arguments.quick else 45
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "k"), quick=False) as broker:
        common = arguments.data, Path(folder), rates, seconds
        print_table(
            ["Service", "Events/s", "CPU", "p50 ms", "p90", "p99", "Most", "p99 with no events"],
            (
                (name, *measure(broker.bootstrap_servers, SETUPS[name], *common))
                for name in arguments.setups
            ),
        )


if __name__ == "__main__":
    main()
