"""`ketflow serve` beside Quix Streams with River's ARF, both exactly once, on a local Kafka.

Goal: at least 10x the labelled events per second with confluent-kafka and 4x with kafka-python,
and a third of the p99 latency at a load that both can hold.
"""

import json
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from confluent_kafka import Producer

from benchmarks.common import argument_parser, print_table
from benchmarks.kafka_load import committed, elec2_rows, event
from tools.kafka.broker import CACHE, POM, Broker
from tools.kafka.harness import Instance, Topics, wait_until

PEER_INTERVAL = "0.1"
PEER = "Quix Streams + ARF"
PEER_PACKAGES = ["quixstreams[avro,protobuf]==3.28.1", "river==0.28.0"]
CLIENTS = ["confluent", "kafka-python"]
WARM_UP = 4000

Start = Callable[[str], AbstractContextManager[list[int]]]
"""Starts a service under an application id, and gives the ids of its processes."""


class Bench:
    def __init__(self, servers: str, data: Path | None, folder: Path, peer_python: Path) -> None:
        self._servers, self._data, self._folder = servers, data, folder
        self._peer_python = peer_python
        self._topics = Topics(servers)
        self.recode: Callable[[bytes], bytes] = bytes
        """Turns an event's JSON into the format of a backlog."""

    @contextmanager
    def peer(self, name: str, mode: Sequence[str] = ()) -> Iterator[list[int]]:
        script = POM.with_name("quix_arf.py")
        process = subprocess.Popen(
            [self._peer_python, "-Wignore", script, self._servers, name, PEER_INTERVAL, *mode]
        )
        try:
            yield [process.pid]
        finally:
            process.terminate()
            process.wait()

    @contextmanager
    def ketflow(
        self, client: str, name: str, scorers: int = 0, flags: Sequence[str] = ()
    ) -> Iterator[list[int]]:
        flags = [*flags, "--bootstrap-servers", self._servers, "--application-id", name]
        flags += ["--client", client]
        if scorers:
            with Instance([*flags, "--role", "learner"], self._folder) as learner:
                wait_until(lambda: committed(self._topics, f"{name}-learner") >= WARM_UP)
                learner.stop()
            flags += ["--role", "scorer"]
        with ExitStack() as stack:
            started = [
                stack.enter_context(Instance(flags, self._folder)) for _ in range(scorers or 1)
            ]
            for each in started:
                each.wait_for("active")
            time.sleep(3 if scorers else 0)  # The rebalances are over.
            yield [each.process.pid for each in started]

    def throughput(self, start: Start, count: int, labelled: bool = True) -> tuple[float, ...]:
        """Events per second, CPU microseconds per event, and commits per second, on a backlog."""
        partitions = 1 if labelled else 4
        with self._warm(start, partitions) as (name, rows, processes):
            # The backlog is written in one transaction, so all of it appears at one moment.
            config = {"bootstrap.servers": self._servers, "transactional.id": f"{name}-backlog"}
            producer = Producer(config | {"queue.buffering.max.messages": 0})
            producer.init_transactions()
            producer.begin_transaction()
            for id, (features, label) in enumerate(islice(rows, count), WARM_UP):
                value = event(id, features, label) if labelled else event(id, features)
                producer.produce(f"{name}-events", self.recode(value), partition=id % partitions)
            producer.flush()
            cpu = cpu_seconds(processes)
            producer.commit_transaction()
            started = time.perf_counter()
            while committed(self._topics, name) < WARM_UP + count:
                if time.perf_counter() - started > 900:
                    raise TimeoutError(f"{name} has not cleared its backlog")
                time.sleep(0.02)
            seconds, cpu = time.perf_counter() - started, cpu_seconds(processes) - cpu
        answers = self._topics.read(f"{name}-predictions", WARM_UP + count)
        if len(answers) != WARM_UP + count:
            raise RuntimeError(f"{len(answers)} predictions for {WARM_UP + count} events")
        # On one partition, each gap in the offsets is one transaction's marker.
        commits = answers[-1].offset() - answers[WARM_UP].offset() - count + 2
        return count / seconds, cpu / count * 1e6, commits / seconds

    def latency(self, start: Start, rate: int, seconds: int) -> tuple[float, ...]:
        """The median and p99, in ms, from writing an event to reading its committed prediction.

        Then the percentage of a core that the service took.
        """
        count = rate * seconds
        sent, received = np.zeros(count), np.zeros(count)
        with self._warm(start, 1) as (name, rows, processes), ThreadPoolExecutor(1) as pool:
            consumer = self._topics.consumer(f"{name}-predictions")

            def listen() -> None:
                deadline = time.monotonic() + seconds + 120
                while not received[-1] and time.monotonic() < deadline:
                    messages = consumer.consume(10_000, 0.002)
                    now = time.perf_counter()
                    for message in messages:
                        if (number := json.loads(message.value())["id"] - WARM_UP) >= 0:
                            received[number] = now

            listening = pool.submit(listen)
            begun, cpu = time.perf_counter() + 1, cpu_seconds(processes)
            for number, (features, label) in enumerate(islice(rows, count)):
                time.sleep(max(0, begun + number / rate - time.perf_counter()))
                sent[number] = time.perf_counter()
                self._topics.producer.produce(
                    f"{name}-events", event(WARM_UP + number, features, label)
                )
            self._topics.flush()
            listening.result()
            cpu = cpu_seconds(processes) - cpu
            consumer.close()
        if not received.all():
            raise RuntimeError("some events got no prediction")
        return *np.percentile(1000 * (received - sent), [50, 99]), 100 * cpu / seconds

    @contextmanager
    def _warm(self, start: Start, partitions: int):
        name, rows = f"speed-{uuid.uuid4().hex[:8]}", elec2_rows(self._data)
        self._topics.create(f"{name}-events", partitions)
        self._topics.create(f"{name}-predictions")
        first = [self.recode(event(id, *row)) for id, row in enumerate(islice(rows, WARM_UP))]
        self._topics.write(f"{name}-events", first)
        with start(name) as processes:
            self._topics.read(f"{name}-predictions", WARM_UP)
            yield name, rows, processes


def cpu_seconds(processes: list[int]) -> float:
    return sum(sum(psutil.Process(each).cpu_times()[:2]) for each in processes)


def peer_environment() -> Path:
    folder = CACHE / "peer"
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run(
        [folder / "bin/python", "-m", "pip", "install", "--quiet", *PEER_PACKAGES], check=True
    )
    return folder / "bin/python"


def compare(bench: Bench, count: int, rounds: int, rate: int, seconds: int) -> None:
    services: dict[str, Start] = {PEER: bench.peer}
    services |= {f"ketflow, {client}": partial(bench.ketflow, client) for client in CLIENTS}
    # The broker's JIT warms up, for large transactions and for small ones.
    bench.throughput(services["ketflow, confluent"], count)
    bench.latency(services["ketflow, confluent"], rate, seconds)
    runs = [[bench.throughput(s, count) for s in services.values()] for _ in range(rounds)]
    medians = [[median(each) for each in zip(*r, strict=True)] for r in zip(*runs, strict=True)]
    print_table(
        ["Service", "Labelled events/s", "Ratio", "CPU us/event", "Commits/s"],
        (
            (name, speed, speed / medians[0][0], *rest)
            for name, (speed, *rest) in zip(services, medians, strict=True)
        ),
    )
    found = {name: bench.latency(start, rate, seconds) for name, start in services.items()}
    print_table(
        ["Service", f"p50 ms at {rate:,}/s", "p99 ms", "Ratio", "CPU, % of a core"],
        ((name, p50, p99, p99 / found[PEER][1], cpu) for name, (p50, p99, cpu) in found.items()),
    )


def scorer_rows(bench: Bench, count: int) -> Iterator[tuple[object, ...]]:
    for client in CLIENTS:
        for n in (1, 2):
            start = partial(bench.ketflow, client, scorers=n)
            yield client, n, *bench.throughput(start, count, labelled=False)[:2]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--peer-python", type=Path, help=f"has {' '.join(PEER_PACKAGES)}")
    parser.add_argument("--rate", type=int, default=2000, help="events a second, for latency")
    parser.add_argument("--scorers", action="store_true", help="time one against two instead")
    arguments = parser.parse_args()
    count, seconds, rounds = (41_312, 10, 1) if arguments.quick else (100_000, 15, 3)
    peer_python = arguments.peer_python or peer_environment()

    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "k"), quick=False) as broker:
        bench = Bench(broker.bootstrap_servers, arguments.data, Path(folder), peer_python)
        if arguments.scorers:
            header = ["Client", "Scorers", "Unlabelled events/s", "CPU us/event"]
            print_table(header, scorer_rows(bench, 2 * count))
        else:
            compare(bench, count, rounds, arguments.rate, seconds)


if __name__ == "__main__":
    main()
