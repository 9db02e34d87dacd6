import threading

import pytest

from ketflow_services.kafka.clients.deadline import within
from ketflow_services.kafka.port import RetriableError
from ketflow_services.settings import Settings


def test_a_call_that_never_returns_is_left_behind():
    release = threading.Event()
    with pytest.raises(RetriableError, match="no answer in time"):
        within(0.01, Settings(), release.wait)
    release.set()
