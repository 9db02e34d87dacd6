"""One application on the test broker, with its instances in threads or in processes."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.kafka.clients.connection import connect
from ketflow_services.kafka.topics import ApplicationNames, ensure_topics
from ketflow_services.monitoring.telemetry import Telemetry
from ketflow_services.serve.service import run_service
from ketflow_services.serve.state_topic import read_stored_state
from ketflow_services.settings import Settings
from tests.support.command import Forked, ketflow
from tools.kafka.harness import Instance, Topics, wait_until


class ForkedInstance(Instance):
    def _start(self, arguments, environment):
        return Forked(arguments, environment, stderr=self.log)


class Service:
    """`run_service` in a thread, which starts much sooner than a process."""

    def __init__(self, settings):
        self.telemetry = Telemetry(settings.role)
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(1)
        self._run = self._pool.submit(run_service, settings, self.telemetry, self._stop)

    @property
    def state(self):
        if self._run.done():
            self._run.result()
        return self.telemetry.health.state

    def metric(self, name):
        return self.telemetry.registry.get_sample_value(name, {"role": self.telemetry.role})

    def problems(self):
        """The kinds that `ketflow_problem` reports."""
        (family,) = (each for each in self.telemetry.collect() if each.name == "ketflow_problem")
        return {sample.labels["kind"] for sample in family.samples if sample.value}

    def wait_for(self, state):
        wait_until(lambda: self.state == state, state)
        return self

    def stop(self):
        self.close()
        self._run.result()

    def close(self):
        self._stop.set()
        self._pool.shutdown()


class Application(ExitStack):
    def __init__(self, broker, application_id, client, folder):
        super().__init__()
        self.folder = folder
        self.settings = Settings(
            bootstrap_servers=broker.bootstrap_servers,
            application_id=application_id,
            client=client,
            state_dir=folder / "state",
        )
        self.flags = ["--bootstrap-servers", broker.bootstrap_servers]
        self.flags += ["--application-id", application_id, "--client", client]
        self.names = ApplicationNames.of(self.settings)
        self.topics = Topics(broker.bootstrap_servers)
        self.cluster = self.enter_context(closing(connect(self.settings)))

    def with_settings(self, **changes):
        return replace(self.settings, **changes, given=frozenset(changes))

    def create_topics(self, partitions=1):
        ensure_topics(self.cluster, self.names, partitions)

    def serve(self, **changes):
        return self.enter_context(closing(Service(self.with_settings(**changes))))

    def spawn(self, *flags):
        return self.enter_context(ForkedInstance([*self.flags, *flags], self.folder))

    def command(self, *arguments, **options):
        return ketflow(*arguments, *self.flags, **options)

    def send(self, events, **record):
        if not self.topics.partitions(self.names.events):
            self.create_topics()
        self.topics.write(self.names.events, events, **record)

    def predictions(self, at_least=0):
        return self.topics.read_json(self.names.predictions, at_least)

    def stored(self):
        return read_stored_state(self.cluster, self.names.state)

    def pipeline(self):
        """As of the last commit."""
        return self.stored().rebuild(self.cluster, self.settings)


def undisturbed(events, **settings):
    """The pipeline and the predictions that these events give without Kafka."""
    pipeline = Pipeline(Settings(**settings))
    batch = pipeline.process([Record(json.dumps(event).encode()) for event in events])
    return pipeline, [json.loads(each) for each in batch.predictions.messages()]


def serve_all(app, events, **settings):
    before = len(app.predictions()) if app.topics.partitions(app.names.predictions) else 0
    app.send(events)
    service = app.serve(**settings).wait_for("active")
    app.predictions(before + sum("features" in event for event in events))
    ends = app.cluster.end_offsets(app.stored().positions)
    wait_until(lambda: app.stored().positions == ends)
    service.stop()


def assert_as_undisturbed(app, events, **settings):
    pipeline, predictions = undisturbed(events, **settings)
    assert app.predictions(len(predictions)) == predictions
    wait_until(lambda: app.stored().positions[app.names.events, 0] == len(events))
    assert app.pipeline().model.to_bytes() == pipeline.model.to_bytes()


def logged(caplog, message):
    """The fields of each line of the log whose message starts so."""
    return [each.fields for each in caplog.records if each.getMessage().startswith(message)]
