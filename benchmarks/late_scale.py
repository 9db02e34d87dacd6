"""`ketflow serve` with 1 and with 10 million events waiting, on a local Kafka.

Goals: under 600 MB; no pause over 200 ms; under 1 MB written in an idle minute; the same bytes per
event at both sizes; a restart with the disk within 10 s; a rebuild of 200,000 entries a second.
"""

import json
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks.common import argument_parser, print_table
from benchmarks.late_load import Keyed, LateStream
from tools.kafka.broker import Broker
from tools.kafka.harness import Instance

NAME = "scale"
PACED_RATE = 2000


class Watch(threading.Thread):
    """Follows the service from outside: its memory, its commits and the broker's files."""

    def __init__(self, stream: LateStream, kafka: Path) -> None:
        super().__init__(daemon=True)
        self.process: psutil.Process | None = None
        self.peak_mb = 0.0
        self.commits: list[int] = []
        """When each transaction was written, in milliseconds."""
        self._progress, self._kafka = stream.topics.consumer(f"{NAME}-progress"), kafka
        self._sizes: dict[Path, int] = {}

    @property
    def written(self) -> int:
        """Each log file at its largest, before compaction, but those of the input."""
        time.sleep(1)
        return sum(list(self._sizes.values()))

    def run(self) -> None:
        while True:
            for _ in range(5):
                self.commits += [each.timestamp()[1] for each in self._progress.consume(1000, 0.05)]
                with suppress(psutil.Error, AttributeError):
                    self.peak_mb = max(self.peak_mb, self.process.memory_info().rss / 1e6)
            for file in self._kafka.glob(f"data/{NAME}-*/*.log"):
                if not file.parent.name.startswith(f"{NAME}-events"):
                    with suppress(FileNotFoundError):
                        self._sizes[file] = max(self._sizes.get(file, 0), file.stat().st_size)

    def longest_pause(self, start: float, stop: float) -> float:
        """While there was input to answer. The wait for the first commit counts too."""
        time.sleep(1)
        commits = [each for each in self.commits if 1000 * start < each <= 1000 * stop]
        return max(b - a for a, b in pairwise([1000 * start, *commits]))


class Run:
    def __init__(self, broker: Broker, folder: Path, client: str, data: Path | None) -> None:
        self.stream, self._folder = LateStream(broker.bootstrap_servers, NAME, data), folder
        self._flags = ["--bootstrap-servers", broker.bootstrap_servers, "--application-id", NAME]
        self._flags += ["--client", client]
        self.instances: list[Instance] = []
        self.service = self.start("first")
        self.stream.warm_up()
        self.watch = Watch(self.stream, broker.folder)
        self.watch.process = psutil.Process(self.service.process.pid)
        self.watch.start()

    def start(self, disk: str) -> Instance:
        flags = [*self._flags, "--state-dir", str(self._folder / disk)]
        self.instances.append(Instance(flags, self._folder))
        return self.instances[-1]

    def backlog(self, records: Iterable[Keyed], count: int) -> tuple[float, float]:
        """Bytes written per event, and the longest time between two commits."""
        written = self.watch.written
        self.stream.backlog(records)
        started = time.time()
        self.stream.wait_until_read()
        pause = self.watch.longest_pause(started, time.time())
        return (self.watch.written - written) / count, pause

    def paced(self, seconds: int) -> float:
        """The longest time between two commits, at a steady rate."""
        started, stream = time.time(), self.stream
        for at, (key, value) in enumerate(stream.events(PACED_RATE * seconds, labels=True)):
            if at % 40 == 0:
                stream.topics.producer.poll(0)
                time.sleep(max(0, started + at / (2 * PACED_RATE) - time.time()))
            stream.topics.producer.produce(f"{NAME}-events", value, key)
            stream.end += 1
        pause = self.watch.longest_pause(started, time.time())
        stream.topics.flush()
        stream.wait_until_read()
        return pause

    def at_size(self, waiting: int, window: int, seconds: int) -> Iterator[tuple[str, float]]:
        stream = self.stream
        count = waiting - window - stream.n_events + stream.n_labels
        first_pause = self.backlog(stream.events(count), count)[1]
        filling, second_pause = self.backlog(stream.events(window), window)
        yield "Bytes written per event, filling", filling
        labelled, third_pause = self.backlog(stream.events(window, labels=True), window)
        yield "Bytes written per event and label", labelled
        yield "Longest pause on a backlog, ms", max(first_pause, second_pause, third_pause)
        yield f"Longest pause at {PACED_RATE:,} events a second, ms", self.paced(seconds)
        # The input's last snapshot falls in the first of these.
        for which in ("first", "next"):
            written = self.watch.written
            time.sleep(seconds)
            idle = (self.watch.written - written) / 1e6
            yield f"MB written in the {which} {seconds} idle seconds", idle
        yield "Peak resident MB", self.watch.peak_mb

    def until_answered(self, action: str, disk: str | None) -> list[object]:
        """From the start of a new process, or of a standby's takeover, to its first answer."""
        self.stream.backlog(self.stream.events(100))
        started = time.perf_counter()
        self.service = self.start(disk) if disk else self.instances[-1]
        self.watch.process, self.watch.peak_mb = psutil.Process(self.service.process.pid), 0.0
        self.stream.wait_until_read()
        seconds = time.perf_counter() - started
        lines = map(json.loads, self.service.log.read_text().splitlines())
        assert any(each["message"] == "local store is up to date" for each in lines)
        return [action, seconds, self.watch.peak_mb]

    def restarts(self) -> Iterator[list[object]]:
        stream = self.stream
        self.service.stop()
        yield [*self.until_answered("Restart with its disk, after SIGTERM", "first"), ""]
        stream.backlog(stream.events(20_000, labels=True))
        stream.wait_until_read()
        self.service.kill()
        yield [*self.until_answered("Restart with its disk, after SIGKILL", "first"), ""]
        self.service.stop()
        row = self.until_answered("Start with no disk", "second")
        yield [*row, (stream.n_events - stream.n_labels) / row[1]]
        self.start("first").wait_for("standby")
        stream.backlog(stream.events(20_000, labels=True))
        stream.wait_until_read()
        time.sleep(3)
        self.service.stop()
        yield [*self.until_answered("Takeover by a standby, after SIGTERM", None), ""]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--client", default="confluent", choices=["kafka-python", "confluent"])
    arguments = parser.parse_args()
    sizes, window, seconds = [1_000_000, 10_000_000], 400_000, 60
    if arguments.quick:
        sizes, window, seconds = [200_000, 1_000_000], 100_000, 10
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "k"), quick=False) as broker:
        run = Run(broker, Path(folder), arguments.client, arguments.data)
        try:
            for size in sizes:
                print_table([f"{size:,} waiting", "Figure"], run.at_size(size, window, seconds))
            print_table(["Action", "Seconds", "Peak resident MB", "Entries/s"], run.restarts())
        finally:
            for each in run.instances:
                each.kill()


if __name__ == "__main__":
    main()
