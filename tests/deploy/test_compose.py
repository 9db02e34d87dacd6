"""Compose's commands on a real broker, scraped by a real Prometheus with the shipped rules."""

import json
import math
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest
import yaml

from tests.support import deployment
from tests.support.command import ketflow
from tests.support.deployment import ROOT
from tests.support.monitoring import eventually, get, program
from tools.kafka.broker import free_port

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/ketflow.json").read_text())
DRIFT_ALERT = 'ALERTS{alertname="KetflowDrift", alertstate="firing"}'


class Prometheus:
    def __init__(self, folder, ports):
        """`ports` has a port on loopback for each job."""
        shipped = ROOT / "deploy/prometheus"
        config = yaml.safe_load((shipped / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(shipped / name) for name in config["rule_files"]]
        config["scrape_configs"] = [
            {"job_name": name, "static_configs": [{"targets": [f"127.0.0.1:{ports[name]}"]}]}
            for name in (job["job_name"] for job in config["scrape_configs"])
        ]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.address, self.started = f"127.0.0.1:{free_port()}", time.time()
        self.command = [
            program("prometheus"),
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'prometheus'}",
            f"--web.listen-address={self.address}",
        ]

    def ask(self, endpoint, **parameters):
        status, body = get(f"http://{self.address}/api/v1/{endpoint}?{urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)["data"]

    def values(self, query, instant=False):
        """As Grafana asks: for now, or over the whole run. NaN is no data."""
        query = query.replace("$job", "ketflow").replace("$__rate_interval", "20s")
        if instant:
            points = [series["value"] for series in self.ask("query", query=query)["result"]]
        else:
            span = {"start": self.started, "end": time.time(), "step": 0.5}
            found = self.ask("query_range", query=query, **span)["result"]
            points = [point for series in found for point in series["values"]]
        return [float(value) for _, value in points if math.isfinite(float(value))]

    def wait_for(self, query):
        def check():
            assert self.values(query), query

        eventually(check)


@pytest.fixture
def stack():
    with ExitStack() as processes:
        yield processes


def test_drift_reaches_the_alert_and_every_panel(broker, application_id, stack, tmp_path):
    services = deployment.compose_services()
    ports = {"ketflow": free_port(), "quanvolution": free_port()}
    settings = deployment.on_loopback(
        services["ketflow"]["environment"], broker, application_id, ports["ketflow"]
    )

    def start(name, command):
        return stack.enter_context(deployment.running(command, settings, tmp_path / f"{name}.log"))

    def start_service(name):
        assert services[name]["environment"] == services["ketflow"]["environment"]
        command = (services[name].get("entrypoint") or ["ketflow"]) + services[name]["command"]
        command = [word.replace("--rate 100 ", "--rate 1000 ") for word in command]  # to drift soon
        return start(name, deployment.outside_a_container(command, tmp_path, ports["quanvolution"]))

    def is_healthy():
        _, _, *arguments = services["ketflow"]["healthcheck"]["test"]
        arguments = [word.replace(":9464", f":{ports['ketflow']}") for word in arguments]
        assert subprocess.run([sys.executable, *arguments], capture_output=True).returncode == 0

    prometheus = Prometheus(tmp_path, ports)
    start("prometheus", prometheus.command)
    start_service("ketflow")
    eventually(is_healthy)
    prometheus.wait_for('ketflow_state{state="active"} == 1')
    assert prometheus.values(DRIFT_ALERT) == []

    start_service("feed")
    assert ketflow("send", "-", input='{"label": [1]}\n', env=settings).returncode == 0
    deployment.write_images(tmp_path / "images", count=1000, side=64)

    def the_sidecar_is_seen_at_work():
        # On a fast machine the job can fit between two scrapes, so it may have to run again.
        shutil.rmtree(tmp_path / "data", ignore_errors=True)
        if status := start_service("sidecar").wait():
            pytest.fail(f"the sidecar ended with status {status}")
        assert prometheus.values("ketflow_quanvolution_patches_total > 0")

    eventually(the_sidecar_is_seen_at_work)
    prometheus.wait_for(DRIFT_ALERT)

    def every_query_has_data():
        panels = (target for panel in DASHBOARD["panels"] for target in panel.get("targets", ()))
        queries = [*panels, *DASHBOARD["annotations"]["list"]]
        assert [
            q["expr"] for q in queries if not prometheus.values(q["expr"], q.get("instant"))
        ] == []

    eventually(every_query_has_data)
    variable = DASHBOARD["templating"]["list"][-1]["query"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
    assert prometheus.ask(f"label/{label}/values", **{"match[]": metric}) == ["ketflow"]
    rules = [rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}
