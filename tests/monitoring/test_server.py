import re
import socket
from urllib.parse import urlsplit

import pytest

from ketflow.errors import InputError
from ketflow.quanvolution.extractor import PatchCounts
from ketflow_services.monitoring import health, server
from ketflow_services.monitoring.server import serve_http
from ketflow_services.monitoring.telemetry import Telemetry
from ketflow_services.quanvolution.images import SkippedImage
from ketflow_services.quanvolution.job import JobProgress
from ketflow_services.quanvolution.job_metrics import JobMetrics
from ketflow_services.settings import Settings
from tests.support.monitoring import Scrape, get


@pytest.fixture
def telemetry():
    return Telemetry()


@pytest.fixture
def url(telemetry):
    with serve_http(telemetry, Settings().http_host, 0) as address:
        yield address


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        yield holder.getsockname()[1]


def test_it_binds_to_loopback_by_default(url):
    assert urlsplit(url).hostname == "127.0.0.1"


@pytest.mark.parametrize(
    ("state", "status"),
    [
        ("starting", 503),
        ("restoring", 503),
        ("waiting_for_model", 503),
        ("standby", 200),
        ("active", 200),
        ("disconnected", 503),
        ("stopping", 503),
    ],
)
def test_readiness_follows_the_state_and_liveness_does_not(telemetry, url, state, status):
    telemetry.set_state(state)
    assert get(f"{url}/readyz") == (status, f"{state}\n")
    assert get(f"{url}/healthz")[0] == 200


def test_a_stalled_loop_fails_both_checks_until_it_runs_again(telemetry, url):
    telemetry.set_state("active")
    telemetry.health.last_beat -= health.STALL_SECONDS
    get(f"{url}/live/5m.json")  # An open page must not pass for a heartbeat.
    assert get(f"{url}/healthz") == get(f"{url}/readyz") == (503, "stalled\n")
    telemetry.heartbeat()
    assert get(f"{url}/healthz") == (200, "active\n")


def test_a_port_that_was_asked_for_and_is_taken_is_an_error(telemetry, taken_port):
    message = f"port {taken_port}: Address already in use"
    with pytest.raises(InputError, match=message), serve_http(telemetry, port=taken_port):
        pass


def test_a_second_instance_leaves_the_default_port_alone(telemetry, taken_port, monkeypatch):
    monkeypatch.setattr(server, "DEFAULT_PORT", taken_port)
    with serve_http(telemetry) as url:
        assert urlsplit(url).port != taken_port
        assert get(f"{url}/healthz")[0] == 200


@pytest.mark.parametrize("path", ["/nothing", "/../telemetry.py", "/live/1y.json", "/page/"])
def test_only_the_pages_own_files_are_served(url, path):
    assert get(url + path)[0] == 404


def test_the_files_that_the_page_names_are_served(url):
    links = set(re.findall(r'(?:src|href)="([^"]+\.\w+)"', get(url)[1]))
    assert "plotly.js" in links
    assert {get(f"{url}/{link}")[0] for link in links} == {200}


@pytest.mark.parametrize("path", ["/metrics", "/live/5m.json"])
def test_on_loopback_a_foreign_host_name_is_refused(url, path):
    assert get(url + path, Host="site.example")[0] == 403
    assert get(url + path, Host="[")[0] == 403
    assert get(url + path, Host="localhost:8080")[0] == 200


def test_the_sidecar_reports_its_progress():
    sidecar = JobMetrics(100)
    sidecar.add(JobProgress(resumed=40))
    for _ in range(2):
        sidecar.add(
            JobProgress(9, 0, [SkippedImage("a", "damaged")], PatchCounts(patches=500, computed=50))
        )
    with serve_http(sidecar, port=0) as url:
        value = Scrape(get(f"{url}/metrics")[1])
        assert (get(f"{url}/readyz")[0], get(url)[0]) == (200, 404)
    assert (value("quanvolution_done_images"), value("quanvolution_job_images")) == (60, 100)
    assert value("quanvolution_memo_hits_total") / value("quanvolution_patches_total") == 0.9
    assert value("quanvolution_unreadable_images_total") == 2
