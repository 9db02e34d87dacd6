"""The process that answers `/predict`, and passes other requests on."""

import gzip
import threading
from urllib.request import Request, urlopen

import pytest

from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.monitoring.telemetry import Telemetry
from ketflow_services.serve.predict_process import http_service
from ketflow_services.settings import Settings
from tests.support.events import as_records, labelled_events, parsed
from tests.support.monitoring import get
from tests.support.predict import post
from tools.kafka.harness import wait_until

EVENT = {"id": "q", "features": {"x": 1.2, "noise": 0.1, "city": "Oslo"}}
SETTINGS = Settings(predict=True, http_port=0, block_size=50)


@pytest.fixture(scope="module")
def service():
    telemetry = Telemetry()
    with http_service(SETTINGS, telemetry, tuple) as (url, predictor):
        predictor.begin()
        assert post(url, EVENT).refusal == (503, "no_model")
        yield url, predictor, telemetry
    assert not predictor.process.is_alive()


@pytest.fixture
def pipeline(service):
    pipeline = Pipeline(SETTINGS)
    pipeline.process(as_records(labelled_events(200)))
    service[1].withdraw()
    service[1].offer(pipeline.model.serving_copy())
    return pipeline


def expected_of(pipeline):
    return parsed(pipeline.preview(as_records([EVENT])))[0]


def test_a_first_model_and_a_withdrawal_take_effect_at_once(service, pipeline):
    url, predictor, _ = service
    assert post(url, EVENT).body == expected_of(pipeline)
    predictor.withdraw()
    assert post(url, EVENT).refusal == (503, "standby")


def test_an_answer_is_that_of_a_whole_model_and_the_last_one_arrives(service, pipeline):
    (url, predictor, _), expected = service, [expected_of(pipeline)]

    def train():
        for seed in range(60):
            pipeline.process(as_records(labelled_events(130, seed, swap_at=seed % 2 * 130)))
            expected.append(expected_of(pipeline))
            predictor.offer(pipeline.model.serving_copy())

    (thread := threading.Thread(target=train)).start()
    answers = []
    while thread.is_alive():
        answers.append(post(url, EVENT).body)
    wait_until(lambda: post(url, EVENT).body == expected[-1])
    assert all(each in expected for each in answers)


def test_other_requests_get_the_streams_own_answers(service):
    url, _, telemetry = service
    for state, status in (("restoring", 503), ("active", 200)):
        telemetry.set_state(state)
        assert get(f"{url}/readyz", Host="probe.example")[:2] == (status, f"{state}\n")
    assert get(f"{url}/")[1] == telemetry.resource("/")[1].decode()
    assert get(f"{url}/", Host="site.example")[0] == 403
    assert get(f"{url}/nothing")[0] == 404
    with urlopen(Request(f"{url}/metrics", headers={"Accept-Encoding": "gzip"})) as reply:
        assert reply.headers["Content-Encoding"] == "gzip"
        assert b"ketflow_" in gzip.decompress(reply.read())


def test_a_process_that_dies_is_replaced_and_gets_the_model(service, pipeline):
    url, predictor, _ = service
    (first := predictor.process).kill()
    first.join()
    wait_until(lambda: post(url, EVENT).body == expected_of(pipeline))
