"""The deployment files pass their validators, and agree with each other and with the code."""

import json
import re
from importlib.metadata import metadata, version
from pathlib import PurePosixPath

import kubernetes_validate
import pytest
import yaml

from ketflow_services.cli.config import load_settings
from ketflow_services.monitoring.server import DEFAULT_PORT
from tests.support.deployment import ROOT, compose_services, manifests, output_of, pods

DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()


@pytest.fixture(scope="module")
def services():
    return compose_services()


@pytest.fixture(scope="module")
def objects():
    return manifests()


def read(path):
    return yaml.safe_load((ROOT / path).read_text())


def test_hadolint_has_no_remark():
    assert output_of("hadolint", "docker/Dockerfile") == ""


def test_the_image_is_built_from_files_and_extras_that_exist():
    let_through = re.findall(r"^!(.+)", (ROOT / "docker/Dockerfile.dockerignore").read_text(), re.M)
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", DOCKERFILE, re.M)
    assert sorted(" ".join(copies).split()) == sorted(let_through)
    assert all((ROOT / path).exists() for path in let_through)
    extras = re.search(r"ARG EXTRAS=(\S+)", DOCKERFILE)[1].split(",")
    assert set(extras) <= set(metadata("ketflow").get_all("Provides-Extra"))


def test_the_builder_chooses_the_architecture():
    assert re.findall(r"^ARG TARGETARCH.*", DOCKERFILE, re.M) == ["ARG TARGETARCH"]


def test_promtool_accepts_the_configuration_and_every_rule_passes_its_test():
    output_of("promtool", "check", "config", "deploy/prometheus/prometheus.yml")
    output_of("promtool", "test", "rules", "deploy/prometheus/alerts.test.yml")
    groups = read("deploy/prometheus/alerts.yml")["groups"]
    cases = read("deploy/prometheus/alerts.test.yml")["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    seen_firing = {check["alertname"] for check in checks if check.get("exp_alerts")}
    assert seen_firing == {rule["alert"] for group in groups for rule in group["rules"]}


def test_every_alert_has_a_runbook_entry():
    manual = (ROOT / "docs/monitoring.md").read_text()
    for group in read("deploy/prometheus/alerts.yml")["groups"]:
        for rule in group["rules"]:
            assert f"\n### {rule['alert']}\n" in manual
            assert rule["annotations"]["runbook"] == f"docs/monitoring.md#{rule['alert'].lower()}"


def test_compose_publishes_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert services["sidecar"]["profiles"] == ["sidecar"]


def test_composes_services_find_each_other(services):
    settings = load_settings({}, services["ketflow"]["environment"])
    advertised = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert f"INTERNAL://{settings.bootstrap_servers}" in advertised.split(",")
    assert not settings.http_host.startswith("127."), "other containers could not reach it"
    service, sidecar = read("deploy/prometheus/prometheus.yml")["scrape_configs"]
    assert service["static_configs"][0]["targets"] == [f"ketflow:{DEFAULT_PORT}"]
    name, port = sidecar["static_configs"][0]["targets"][0].split(":")
    assert services[name]["command"][-2:] == ["--http-port", port]


def test_grafana_is_given_the_dashboard_and_a_way_to_prometheus(services):
    grafana = services["grafana"]
    mounts = {volume["target"]: ROOT / volume["source"] for volume in grafana["volumes"]}
    provisioning = mounts["/etc/grafana/provisioning"]
    (source,) = read(provisioning / "datasources/prometheus.yml")["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    (provider,) = read(provisioning / "dashboards/ketflow.yml")["providers"]
    home = PurePosixPath(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert str(home.parent) == provider["options"]["path"]
    panels = json.loads((mounts[str(home.parent)] / home.name).read_text())["panels"]
    cells = [
        (x, y)
        for place in (panel["gridPos"] for panel in panels)
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    ]
    assert len(cells) == len(set(cells)), "panels overlap"
    assert len({panel["id"] for panel in panels}) == len(panels)


@pytest.mark.parametrize("kubernetes", ["1.30", "1.37"])
def test_the_manifests_fit_the_schemas(objects, kubernetes):
    for each in objects:
        kubernetes_validate.validate(each, kubernetes, strict=True)
    mistyped = next(each for each in objects if each["kind"] == "Job") | {"spec": {"templat": {}}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(mistyped, kubernetes, strict=True)


def test_every_pod_is_confined_and_takes_secrets_by_reference(objects):
    assert set(pods(objects)) == {"ketflow-learner", "ketflow-scorer", "ketflow-sidecar"}
    assert "Secret" not in {each["kind"] for each in objects}
    for pod in pods(objects).values():
        (container,) = pod["containers"]
        assert container["image"] == f"ketflow:{version('ketflow')}"
        assert pod["securityContext"]["runAsNonRoot"]
        assert f"\nUSER {pod['securityContext']['runAsUser']}:" in DOCKERFILE
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert "/tmp" in {mount["mountPath"] for mount in container["volumeMounts"]}
        assert set(container["resources"]["limits"]) == {"cpu", "memory"}
        assert any("secretRef" in source for source in container["envFrom"])
        assert container["ports"] == [{"name": "http", "containerPort": DEFAULT_PORT}]


def test_the_state_folder_is_on_a_volume_that_outlasts_its_container(services, objects):
    def holder(arguments):
        return str(PurePosixPath(arguments[arguments.index("--state-dir") + 1]).parent)

    service = services["ketflow"]
    (volume,) = service["volumes"]
    assert (volume["type"], volume["target"]) == ("volume", holder(service["command"]))
    assert f"-o ketflow -g ketflow {volume['target']}" in DOCKERFILE, "a new volume takes its owner"

    (learner,) = (each["spec"] for each in objects if each["kind"] == "StatefulSet")
    pod, (claim,) = learner["template"]["spec"], learner["volumeClaimTemplates"]
    (container,) = pod["containers"]
    mount = {"name": claim["metadata"]["name"], "mountPath": holder(container["args"])}
    assert mount in container["volumeMounts"]
    assert pod["securityContext"]["fsGroup"] == pod["securityContext"]["runAsGroup"]


def test_there_is_a_partition_for_every_scorer(objects):
    by_kind = {each["kind"]: each for each in objects}
    settings = load_settings({}, by_kind["ConfigMap"]["data"])
    scaling = by_kind["HorizontalPodAutoscaler"]["spec"]
    assert scaling["scaleTargetRef"]["name"] in pods(objects)
    assert scaling["maxReplicas"] <= settings.partitions
    assert not settings.http_host.startswith("127."), "the probes could not reach it"
