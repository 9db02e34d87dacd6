"""The manifests' commands, settings and probes, run against a real broker."""

import signal
from contextlib import ExitStack, contextmanager

import polars as pl
import pytest

from tests.support import deployment
from tests.support.command import ketflow
from tests.support.events import as_records, labelled_events
from tests.support.monitoring import Scrape, eventually, get
from tools.kafka.broker import free_port


class Pod:
    def __init__(self, container, process, port):
        self.container, self.process, self.url = container, process, f"http://127.0.0.1:{port}"

    def expect(self, probe, status, state):
        def check():
            assert get(self.url + self.container[probe]["httpGet"]["path"]) == (
                status,
                f"{state}\n",
            )

        eventually(check)


@pytest.fixture
def settings(broker, application_id):
    by_kind = {each["kind"]: each for each in deployment.manifests()}
    return deployment.on_loopback(by_kind["ConfigMap"]["data"], broker, application_id, 0)


@pytest.fixture
def start(settings, tmp_path):
    pods = deployment.pods(deployment.manifests())

    @contextmanager
    def pod(name):
        (container,), port = pods[name]["containers"], free_port()
        command = ["ketflow", *deployment.outside_a_container(container["args"], tmp_path, port)]
        environment = settings | {"KETFLOW_HTTP_PORT": str(port)}
        for variable in container.get("env", ()):
            assert variable["valueFrom"]["resourceFieldRef"] == {"resource": "limits.cpu"}
            environment[variable["name"]] = container["resources"]["limits"]["cpu"]
        with deployment.running(command, environment, tmp_path / f"{name}-{port}") as process:
            yield Pod(container, process, port)

    with ExitStack() as stack:
        yield lambda name: stack.enter_context(pod(name))


def test_a_scorer_is_ready_once_the_learner_has_a_model(start, settings):
    scorer = start("ketflow-scorer")
    scorer.expect("startupProbe", 200, "waiting_for_model")
    scorer.expect("livenessProbe", 200, "waiting_for_model")
    scorer.expect("readinessProbe", 503, "waiting_for_model")

    learner = start("ketflow-learner")
    learner.expect("readinessProbe", 200, "active")
    lines = b"\n".join(record.value for record in as_records(labelled_events(2000))).decode()
    assert ketflow("send", "-", input=lines, env=settings).returncode == 0
    scorer.expect("readinessProbe", 200, "active")

    def both_report():
        scored, learned = (Scrape(get(f"{pod.url}/metrics")[1]) for pod in (scorer, learner))
        assert scored("events_total", role="scorer", kind="event") == 2000
        assert learned("labels_total", role="learner", outcome="learned") == 2000
        assert scored("model_version") == learned("model_version") > 0
        assert scored("consumer_lag_records") == learned("consumer_lag_records") == 0
        assert learned("accuracy_ratio", predictor="model") is not None

    eventually(both_report)
    for pod in (scorer, learner):
        pod.process.send_signal(signal.SIGTERM)
        assert pod.process.wait() == 0


def test_the_sidecars_job_completes(start, tmp_path):
    deployment.write_images(tmp_path / "images", count=6, side=20)
    assert start("ketflow-sidecar").process.wait() == 0
    assert len(pl.read_parquet(tmp_path / "data/features.parquet")) == 6
