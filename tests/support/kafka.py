"""A real Apache Kafka node, shared by every test of one run. No test may stop it."""

import uuid
from pathlib import Path

import pytest

from tools.kafka.broker import Broker, missing_program


def require_java():
    if program := missing_program():
        pytest.skip(f"this needs Java 17+ and Maven, and `{program}` is not installed")


@pytest.fixture(scope="session")
def broker(pytestconfig, tmp_path_factory):
    require_java()
    if started := getattr(pytestconfig, "workerinput", {}).get("broker"):
        shared = Broker(Path(started["folder"]), secured=True)
        shared.ports = started["ports"]
        yield shared
    else:
        with Broker(tmp_path_factory.mktemp("kafka"), secured=True) as running:
            yield running


@pytest.fixture
def application_id():
    """A prefix for topics and groups that no other test on the broker uses."""
    return f"t{uuid.uuid4().hex[:10]}"
