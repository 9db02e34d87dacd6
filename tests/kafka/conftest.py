import pytest

from ketflow_services.serve import learner
from tests.support.service import Application


@pytest.fixture(params=["kafka-python", "confluent"])
def client(request):
    return request.param


@pytest.fixture
def app(broker, application_id, client, tmp_path):
    """An application under each client in turn."""
    with Application(broker, application_id, client, tmp_path) as application:
        yield application


@pytest.fixture
def default_app(broker, application_id, tmp_path):
    """For behaviour that lies above the port, or that is slow to reach."""
    with Application(broker, application_id, "kafka-python", tmp_path) as application:
        yield application


@pytest.fixture
def crashing(monkeypatch):
    """Stopping a service then leaves no last snapshot, as if it had been killed."""
    monkeypatch.setattr(learner._Leader, "finish", lambda self: None)
