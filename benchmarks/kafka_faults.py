"""Exactly-once under seeded faults, on three Apache Kafka nodes whose default replication is 1.

Goal: with 200,000 events and 32 faults, a read_committed reader sees one prediction for
each event, and each label is learned once. On one partition, the predictions and the final model
also equal those of an undisturbed run.
"""

import json
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, pairwise, repeat
from pathlib import Path
from typing import Any

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec, PartitionMetadata

from benchmarks.common import argument_parser, print_table
from benchmarks.kafka_load import committed
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.kafka.clients.connection import connect
from ketflow_services.kafka.topics import ApplicationNames
from ketflow_services.serve.state_topic import read_stored_state
from ketflow_services.settings import Settings
from tools.kafka.broker import Broker, Brokers
from tools.kafka.harness import Instance, Topics, drifting_events, wait_until

ONE_PARTITION = (
    *("kill", "kill leader broker", "pause", "kill coordinator"),
    *("terminate", "kill", "restart broker", "kill"),
)
SPLIT_ROLES = (
    *("scorer joins", "kill leader broker", "kill scorer", "pause scorer", "kill coordinator"),
    *("scorer leaves", "kill", "restart broker", "pause", "kill scorer"),
)
_BROKER_KILLS = ("kill leader broker", "kill coordinator")
_TIMEOUTS = ["--session-timeout", "3", "--transaction-timeout", "5", "--request-timeout", "5"]
_BURST_SECONDS, _BURST_STEPS = 1.0, 50


@dataclass
class Result:
    events: int
    faults: Counter[str]
    missing: int
    duplicated: int
    learned: int
    same_as_undisturbed: bool | None
    """Only one partition has one order to compare with."""

    @property
    def passed(self) -> bool:
        exact = (self.missing, self.duplicated, self.learned) == (0, 0, self.events)
        return exact and self.same_as_undisturbed is not False


class _Deployment:
    """Two instances that learn, one of them standing by, and with split roles two scorers."""

    def __init__(
        self, settings: Settings, split: bool, draw: random.Random, stack: ExitStack, logs: Path
    ):
        self._draw, self._stack, self._logs = draw, stack, logs
        self._arguments = [
            *("--bootstrap-servers", settings.bootstrap_servers, "--client", settings.client),
            *("--application-id", settings.application_id, "--snapshot-records", "15000"),
            *("--partitions", "4" if split else "1", *_TIMEOUTS),
        ]
        self._disks = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._disk_of: dict[Instance, str] = {}
        self._role = "learner" if split else "all"
        self.learners = [self._start(self._role) for _ in range(2)]
        self.scorers = [self._start("scorer") for _ in range(2 * split)]

    def active(self) -> Instance:
        return wait_until(lambda: [i for i in self.learners if i.state == "active"], "a leader")[0]

    def settle(self) -> None:
        self.active()
        for scorer in self.scorers:
            scorer.wait_for("active", "standby")

    def signal_all(self, number: signal.Signals) -> None:
        for instance in self.learners + self.scorers:
            instance.process.send_signal(number)

    def inject(self, fault: str) -> None:
        draw = self._draw
        if fault == "scorer joins":
            self.scorers.append(self._start("scorer"))
        elif fault == "scorer leaves":
            self._terminate(self.scorers.pop(draw.randrange(len(self.scorers))))
        elif fault == "kill scorer":
            self.scorers.pop(draw.randrange(len(self.scorers))).kill()
            self.scorers.append(self._start("scorer"))
        elif fault == "pause scorer":
            zombie = draw.choice(self.scorers).process
            zombie.send_signal(signal.SIGSTOP)
            time.sleep(draw.uniform(4, 7))  # Past the session, and on either side of the abort.
            zombie.send_signal(signal.SIGCONT)
        else:
            self._remove_leader(fault)

    def _remove_leader(self, fault: str) -> None:
        victim = self.active()
        self.learners.remove(victim)
        if fault == "pause":
            victim.process.send_signal(signal.SIGSTOP)
            self.active()
            victim.process.send_signal(signal.SIGCONT)
            self.learners.append(victim)
            return
        if fault == "kill":
            victim.kill()
        else:
            self._terminate(victim)
        # Its successor gets its disk, as it was left, or an empty one.
        disk = self._draw.choice([self._disk_of[victim], None])
        self.learners.append(self._start(self._role, disk))

    def _terminate(self, instance: Instance) -> None:
        if instance.stop():
            raise RuntimeError(f"SIGTERM was not clean:\n{instance.log.read_text()[-3000:]}")

    def _start(self, role: str, disk: str | None = None) -> Instance:
        disk = disk or str(self._disks / str(len(self._disk_of)))
        instance = Instance([*self._arguments, "--role", role, "--state-dir", disk], self._logs)
        self._disk_of[instance] = disk
        return self._stack.enter_context(instance)


def _ask(kafka: Brokers, question: Callable[[Topics], object], what: str) -> Any:
    """Until it is true. Each failure gets a new client: one can hang after a broker restart."""
    topics = Topics(kafka.bootstrap_servers)

    def answer() -> object:
        nonlocal topics
        try:
            return question(topics)
        except KafkaException:
            topics = Topics(kafka.bootstrap_servers)
            return None

    return wait_until(answer, what, seconds=300)


def _partitions(topics: Topics) -> dict[tuple[str, int], PartitionMetadata]:
    listed = topics.admin.list_topics(timeout=15).topics.items()
    return {(name, id): each for name, topic in listed for id, each in topic.partitions.items()}


def _in_sync(topics: Topics) -> bool:
    return all(len(each.isrs) == len(each.replicas) for each in _partitions(topics).values())


def _open_transactions(topics: Topics, places: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """The partitions in which a transaction has records and no marker yet."""

    def ends(level: IsolationLevel) -> list[int]:
        wanted = {TopicPartition(*place): OffsetSpec.latest() for place in places}
        asked = topics.admin.list_offsets(wanted, isolation_level=level, request_timeout=30)
        return [asked[each].result().offset for each in wanted]

    try:
        written = ends(IsolationLevel.READ_UNCOMMITTED)
        stable = ends(IsolationLevel.READ_COMMITTED)
    except KafkaException:
        return []  # A leader is moving back to a broker that has started again.
    return [place for place, end, last in zip(places, written, stable, strict=True) if last < end]


def _end_broker_in_a_transaction(
    kafka: Brokers,
    deployment: _Deployment,
    fault: str,
    topic: str,
    burst: Iterator[None],
    draw: random.Random,
) -> Broker:
    """Feed the service, and hold it still at a moment when it has a transaction open in `topic`.

    The broker that leads that partition, or the transaction's coordinator, then ends: half of
    the time with the service held still, and otherwise as it goes on to commit.
    """
    topics = Topics(kafka.bootstrap_servers)
    places = [place for place in _partitions(topics) if place[0] == topic]
    # A slow service is still at work after the burst has been written.
    for _ in chain(burst, repeat(None, 300)):
        until = time.monotonic() + 0.2
        while time.monotonic() < until:
            if not _open_transactions(topics, places):
                continue
            deployment.signal_all(signal.SIGSTOP)
            try:
                if found := _open_transactions(topics, places):
                    place = ("__transaction_state", 0) if fault == "kill coordinator" else found[0]
                    victim = kafka.nodes[_partitions(topics)[place].leader - 1]
                    if draw.random() < 0.5:
                        deployment.signal_all(signal.SIGCONT)
                        time.sleep(draw.uniform(0, 0.005))
                    victim.kill()
                    return victim
            finally:
                deployment.signal_all(signal.SIGCONT)
    raise RuntimeError(f"no transaction was seen open in {topic} during a whole burst")


def run_with_faults(
    kafka: Brokers, settings: Settings, events: int, faults: list[str], seed: int, logs: Path
) -> Result:
    """Each fault happens in a burst of input. ketflow creates every topic, the input's too."""
    split = any("scorer" in fault for fault in faults)
    names, draw = ApplicationNames.of(settings), random.Random(seed)
    topics = Topics(kafka.bootstrap_servers)
    # Labels are late enough for their events to wait through several faults.
    stream = drifting_events(events, seed, late=0.3, delay=events // 4)
    values = [json.dumps(each).encode() for each in stream]
    ends = [len(values) * (number + 1) // (len(faults) + 1) for number in range(len(faults) + 1)]

    def burst_of(start: int, end: int) -> Iterator[None]:
        step = -(-(end - start) // _BURST_STEPS)
        for at in range(start, end, step):
            topics.write(names.events, values[at : min(at + step, end)])
            yield

    def feed(burst: Iterator[None]) -> None:
        for _ in burst:
            time.sleep(_BURST_SECONDS / _BURST_STEPS)

    def catch_up(sent: int) -> None:
        """Then the next fault meets a service at work, not one that is still starting."""
        deployment.settle()
        for group in [names.answering_group, names.learner] if split else [names.answering_group]:
            _ask(
                kafka,
                lambda observer, group=group: committed(observer, group, names.events) == sent,
                f"{group} to commit {sent} records",
            )
        deployment.settle()

    with ExitStack() as stack, ThreadPoolExecutor(1) as feeder:
        deployment = _Deployment(settings, split, draw, stack, logs)
        deployment.active()
        feed(burst_of(0, ends[0]))
        catch_up(ends[0])
        for fault, (start, end) in zip(faults, pairwise(ends), strict=True):
            burst, ended = burst_of(start, end), None
            if fault in _BROKER_KILLS:
                topic = draw.choice([names.predictions, names.state])
                ended = _end_broker_in_a_transaction(kafka, deployment, fault, topic, burst, draw)
            feeding = feeder.submit(feed, burst)
            time.sleep(draw.uniform(0, _BURST_SECONDS))
            if fault == "restart broker":
                (ended := draw.choice(kafka.nodes)).stop()
            elif not ended:
                deployment.inject(fault)
            try:
                feeding.result()
                catch_up(end)  # On two brokers, if one has ended.
            finally:
                if ended:
                    ended.start()
            _ask(kafka, _in_sync, "every replica to be in sync")
        for instance in deployment.learners + deployment.scorers:
            instance.stop()
        with closing(connect(settings)) as cluster:
            final = read_stored_state(cluster, names.state).rebuild(cluster, settings)
    predictions = [
        message.value() for message in Topics(kafka.bootstrap_servers).read(names.predictions)
    ]

    answers = Counter(json.loads(each)["id"] for each in predictions)
    same = None
    if not split:
        undisturbed = Pipeline(settings)
        expected = undisturbed.process([Record(each) for each in values]).predictions.messages()
        same = predictions == expected and final.model.to_bytes() == undisturbed.model.to_bytes()
    return Result(
        events,
        Counter(faults),
        missing=sum(f"e{number}" not in answers for number in range(events)),
        duplicated=answers.total() - len(answers),
        learned=final.counts["truth", "learned"],
        same_as_undisturbed=same,
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, help="in each run (default: 32, or 10 with --quick)")
    parser.add_argument("--client", action="append", choices=["kafka-python", "confluent"])
    parser.add_argument("--roles", action="append", choices=["all", "split"])
    parser.add_argument("--logs", type=Path, help="keep the instances' logs here")
    arguments = parser.parse_args()
    events, count = (20_000, 10) if arguments.quick else (200_000, 32)
    results = []

    def rows(kafka: Brokers, logs: Path):
        for client in arguments.client or ["kafka-python", "confluent"]:
            for roles in arguments.roles or ["all", "split"]:
                kinds = SPLIT_ROLES if roles == "split" else ONE_PARTITION
                faults = [kinds[i % len(kinds)] for i in range(arguments.faults or count)]
                settings = Settings(
                    bootstrap_servers=kafka.bootstrap_servers,
                    application_id=f"faults-{client}-{roles}",
                    client=client,
                )
                r = run_with_faults(kafka, settings, events, faults, arguments.seed, logs)
                results.append(r)
                listed = ", ".join(f"{n} {fault}" for fault, n in r.faults.items())
                same = {True: "yes", False: "NO", None: "-"}[r.same_as_undisturbed]
                yield client, roles, events, listed, r.missing, r.duplicated, r.learned, same

    header = ["Client", "Roles", "Events", "Faults", "Missing", "Duplicated", "Labels learned"]
    with tempfile.TemporaryDirectory() as folder, Brokers(Path(folder, "kafka")) as kafka:
        logs = arguments.logs or Path(folder)
        logs.mkdir(parents=True, exist_ok=True)
        print_table([*header, "Equals undisturbed run"], rows(kafka, logs))
    raise SystemExit(not all(result.passed for result in results))


if __name__ == "__main__":
    main()
