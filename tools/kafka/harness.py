"""Drives `ketflow serve` from outside, for tests and benchmarks.

Records are written and read with confluent-kafka directly, so that a fault in ketflow's own port
cannot hide itself.
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from confluent_kafka import Consumer, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from tools.kafka.broker import HOST, free_port

T = TypeVar("T")

KETFLOW = [sys.executable, "-c", "from ketflow_services.cli.main import main; main()"]
_QUIET = {"log_level": 0, "reconnect.backoff.max.ms": 500}


def wait_until(condition: Callable[[], T], what: str = "", seconds: float = 120) -> T:
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what or condition}")
        time.sleep(pause := min(1.1 * pause, 0.2))
    return result


def drifting_events(
    count: int, seed: int = 0, late: float = 0.0, delay: int = 500
) -> Iterator[dict[str, object]]:
    """`count` events, each labelled once. A share `late` of the labels is up to `delay` behind."""
    draw = random.Random(seed)
    due: dict[int, list[dict[str, object]]] = {}
    for number in range(count):
        x = [round(draw.gauss(0, 1), 4) for _ in range(4)]
        label = "up" if (x[0] + x[1] > 0) == (number // 20_000 % 2 == 0) else "down"
        event = {"id": f"e{number}", "features": dict(zip("abcd", x, strict=True))}
        if draw.random() < late:
            arrival = min(number + draw.randrange(delay), count - 1)
            due.setdefault(arrival, []).append({"id": event["id"], "label": label})
        else:
            event["label"] = label
        yield event
        yield from due.pop(number, ())


class Topics:
    def __init__(self, bootstrap_servers: str) -> None:
        self._config = {"bootstrap.servers": bootstrap_servers, **_QUIET}
        self.admin = AdminClient(self._config)
        spread = {"enable.idempotence": True, "sticky.partitioning.linger.ms": 0}
        self.producer = Producer(self._config | spread)

    def create(self, topic: str, partitions: int = 1, replicas: int = -1, **config: str) -> None:
        dotted = {name.replace("_", "."): value for name, value in config.items()}
        wanted = NewTopic(topic, partitions, replicas, config=dotted)
        self.admin.create_topics([wanted])[topic].result()
        wait_until(lambda: self.partitions(topic), topic)

    def delete(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: not self.partitions(topic), f"{topic} to go")

    def config(self, topic: str) -> dict[str, str]:
        [found] = self.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in found.result().items()}

    def partitions(self, topic: str) -> int:
        return len(self.admin.list_topics(topic, timeout=30).topics[topic].partitions)

    def write(self, topic: str, values: Iterable[object], **record: object) -> None:
        """Bytes and None go as they are, and anything else as JSON."""
        for number, value in enumerate(values, 1):
            raw = value if value is None or isinstance(value, bytes) else json.dumps(value)
            self.producer.produce(topic, raw, **record)
            if number % 20_000 == 0:
                self.flush()
        self.flush()

    def flush(self) -> None:
        if self.producer.flush(120):
            raise TimeoutError("the broker has not taken every record")

    def consumer(self, topic: str, **config: object) -> Consumer:
        """Reads what is committed, from the start."""
        count = wait_until(lambda: self.partitions(topic), topic)
        own = {"group.id": "harness", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
        committed = {"isolation.level": "read_committed", "fetch.queue.backoff.ms": 10}
        consumer = Consumer(
            self._config | own | committed | {"auto.offset.reset": "earliest"} | config
        )
        # Given OFFSET_BEGINNING, a new consumer waits half a second before it looks that up.
        consumer.assign([TopicPartition(topic, i, 0) for i in range(count)])
        return consumer

    def read(self, topic: str, at_least: int = 0, seconds: float = 120) -> list[Message]:
        """Everything committed, once there is at least this much."""
        consumer = self.consumer(topic, **{"enable.partition.eof": True})
        messages: list[Message] = []
        unfinished = set(range(self.partitions(topic)))

        def complete() -> bool:
            for message in consumer.consume(50_000, 0.02):
                if message.error():
                    unfinished.discard(message.partition())
                else:
                    unfinished.add(message.partition())
                    messages.append(message)
            return len(messages) >= at_least and not unfinished

        try:
            wait_until(complete, f"{at_least} records on {topic}", seconds)
        finally:
            consumer.close()
        return messages

    def read_json(self, topic: str, at_least: int = 0) -> list[dict[str, object]]:
        return [json.loads(message.value()) for message in self.read(topic, at_least)]


class Instance:
    """One `ketflow serve` process."""

    def __init__(self, arguments: Sequence[str], logs: Path) -> None:
        self.port = free_port()
        self.log = logs / f"serve-{time.monotonic_ns()}.log"
        environment = os.environ | {"XDG_CACHE_HOME": str(logs)}  # for the default state folder
        self.log.touch()
        self.process = self._start(
            ["serve", *arguments, "--http-port", str(self.port)], environment
        )

    def _start(self, arguments: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
        with self.log.open("wb") as file:
            return subprocess.Popen([*KETFLOW, *arguments], stderr=file, env=environment)

    def __enter__(self) -> "Instance":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def get(self, path: str) -> str:
        try:
            with urllib.request.urlopen(f"http://{HOST}:{self.port}{path}", timeout=5) as answer:
                return answer.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.read().decode()
        except OSError:
            return ""

    @property
    def state(self) -> str:
        if (status := self.process.poll()) is not None:
            raise RuntimeError(f"serve has exited with {status}:\n{self.log.read_text()[-3000:]}")
        return self.get("/readyz").strip()

    def wait_for(self, *states: str) -> "Instance":
        wait_until(lambda: self.state in states, f"{states}, see {self.log}")
        return self

    def stop(self) -> int:
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(120)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
