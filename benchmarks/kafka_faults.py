"""Exactly-once under seeded faults, on a local Apache Kafka.

Goal: with 200,000 events and at least 30 faults, a read_committed reader sees one prediction for
each event, and each label is learned once. On one partition, the predictions and the final model
also equal those of an undisturbed run.
"""

import json
import random
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import KafkaException

from benchmarks.common import argument_parser, print_table
from benchmarks.kafka_load import committed
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.kafka.clients.connection import connect
from ketflow_services.kafka.topics import ApplicationNames
from ketflow_services.serve.state_topic import read_stored_state
from ketflow_services.settings import Settings
from tools.kafka.broker import Broker
from tools.kafka.harness import Instance, Topics, drifting_events, wait_until

ONE_PARTITION = ("kill", "pause", "restart broker", "kill", "terminate", "kill")
SPLIT_ROLES = (
    *("scorer joins", "kill scorer", "pause scorer", "scorer leaves"),
    *("kill", "restart broker", "pause", "kill scorer"),
)
_TIMEOUTS = ["--session-timeout", "3", "--transaction-timeout", "5", "--request-timeout", "5"]
_BURST_SECONDS = 1.0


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
        self, broker: Broker, settings: Settings, split: bool, stack: ExitStack, logs: Path
    ):
        self._broker, self._stack, self._logs = broker, stack, logs
        self._arguments = [
            *("--bootstrap-servers", settings.bootstrap_servers, "--client", settings.client),
            *("--application-id", settings.application_id, "--snapshot-records", "15000"),
            *_TIMEOUTS,
        ]
        self._role = "learner" if split else "all"
        self.learners = [self._start(self._role) for _ in range(2)]
        self.scorers = [self._start("scorer") for _ in range(2 * split)]

    def active(self) -> Instance:
        return wait_until(lambda: [i for i in self.learners if i.state == "active"], "a leader")[0]

    def settle(self) -> None:
        self.active()
        for scorer in self.scorers:
            scorer.wait_for("active", "standby")

    def inject(self, fault: str, draw: random.Random) -> None:
        if fault.startswith("restart"):
            # A lone Kafka 4.4 node that stops in mid-transaction can drop its markers, which blocks
            # every read_committed reader of those partitions for good. SIGKILL makes that likelier.
            self._broker.stop()
            self._broker.start()
        elif fault == "scorer joins":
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
        self.learners.append(self._start(self._role))

    def _terminate(self, instance: Instance) -> None:
        if instance.stop():
            raise RuntimeError(f"SIGTERM was not clean:\n{instance.log.read_text()[-3000:]}")

    def _start(self, role: str) -> Instance:
        return self._stack.enter_context(Instance([*self._arguments, "--role", role], self._logs))


def run_with_faults(
    broker: Broker, settings: Settings, events: int, faults: list[str], seed: int, logs: Path
) -> Result:
    """Each fault happens at a random moment of a burst of input."""
    split = any("scorer" in fault for fault in faults)
    names, topics, draw = (
        ApplicationNames.of(settings),
        Topics(broker.bootstrap_servers),
        random.Random(seed),
    )
    values = [json.dumps(each).encode() for each in drifting_events(events, seed, late=0.3)]
    topics.create(names.events, 4 if split else 1)
    burst = -(-len(values) // (len(faults) + 1))

    def feed(number: int) -> None:
        part = values[number * burst : (number + 1) * burst]
        for start in range(0, len(part), step := -(-burst // 50)):
            topics.write(names.events, part[start : start + step])
            time.sleep(_BURST_SECONDS / 50)

    def catch_up(sent: int) -> None:
        """Then the next fault meets a service at work, not one that is still starting."""
        deployment.settle()
        groups = [names.answering_group, names.learner] if split else [names.answering_group]
        observer = Topics(broker.bootstrap_servers)  # An admin client hangs after a broker restart.

        def caught_up() -> bool:
            with suppress(KafkaException):
                return all(committed(observer, group, names.events) == sent for group in groups)
            return False

        wait_until(caught_up, f"{groups} to commit {sent} records", seconds=300)

    with ExitStack() as stack, ThreadPoolExecutor(1) as feeder:
        deployment = _Deployment(broker, settings, split, stack, logs)
        feed(0)
        for number, fault in enumerate(faults, 1):
            catch_up(min(number * burst, len(values)))
            if fault == "restart idle broker":
                deployment.inject(fault, draw)
                feed(number)
                continue
            feeding = feeder.submit(feed, number)
            time.sleep(draw.uniform(0, _BURST_SECONDS))
            deployment.inject(fault, draw)
            feeding.result()
        catch_up(len(values))
        with closing(connect(settings)) as cluster:
            final = read_stored_state(cluster, names.state).rebuild(cluster, settings)
        for instance in deployment.learners + deployment.scorers:
            instance.stop()
    predictions = [message.value() for message in topics.read(names.predictions)]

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
    parser.add_argument("--client", action="append", choices=["kafka-python", "confluent"])
    parser.add_argument("--roles", action="append", choices=["all", "split"])
    parser.add_argument("--logs", type=Path, help="keep the instances' logs here")
    arguments = parser.parse_args()
    events, count = (20_000, 8) if arguments.quick else (200_000, 32)
    results = []

    def rows(broker: Broker, logs: Path):
        for client in arguments.client or ["kafka-python", "confluent"]:
            for roles in arguments.roles or ["all", "split"]:
                kinds = SPLIT_ROLES if roles == "split" else ONE_PARTITION
                faults = [kinds[i % len(kinds)] for i in range(count)]
                settings = Settings(
                    bootstrap_servers=broker.bootstrap_servers,
                    application_id=f"faults-{client}-{roles}",
                    client=client,
                )
                r = run_with_faults(broker, settings, events, faults, arguments.seed, logs)
                results.append(r)
                listed = ", ".join(f"{n} {fault}" for fault, n in r.faults.items())
                same = {True: "yes", False: "NO", None: "-"}[r.same_as_undisturbed]
                yield client, roles, events, listed, r.missing, r.duplicated, r.learned, same

    header = ["Client", "Roles", "Events", "Faults", "Missing", "Duplicated", "Labels learned"]
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        logs = arguments.logs or Path(folder)
        logs.mkdir(parents=True, exist_ok=True)
        print_table([*header, "Equals undisturbed run"], rows(broker, logs))
    raise SystemExit(not all(result.passed for result in results))


if __name__ == "__main__":
    main()
