"""`POST /predict`, over a real socket on loopback."""

import logging
import socket
from contextlib import ExitStack
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from ketflow.errors import InputError
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.monitoring.server import serve_http
from ketflow_services.monitoring.telemetry import Telemetry
from ketflow_services.serve.predict_route import check_token, predict_route
from ketflow_services.serve.predictor import Predictor
from ketflow_services.settings import Settings
from tests.support.events import as_records, labelled_events, parsed
from tests.support.predict import post

TOKEN = "a-token-for-these-tests"
EVENT = {"id": "q", "features": {"x": 1.2, "noise": 0.1, "city": "Oslo"}}


@pytest.fixture
def start():
    """The address, and the pipeline whose model answers."""
    with ExitStack() as stack:

        def serve(n_events=600, **changes):
            settings, telemetry = Settings(predict=True, **changes), Telemetry()
            pipeline = Pipeline(replace(settings, label_timeout=None))  # These have no times.
            predictor = Predictor(settings)
            pipeline.process(as_records(labelled_events(n_events)))
            predictor.take(pipeline.model.serving_copy())
            routes = [predict_route(predictor)]
            url = stack.enter_context(serve_http(telemetry, port=0, more=routes))
            return url, pipeline

        yield serve


def test_it_answers_as_the_topic_would_and_changes_nothing(start):
    url, pipeline = start(positive="fraud", flag_share=0.3, explain=2, ignore=("noise",))
    events, before = list(labelled_events(300, seed=1)), pipeline.snapshot()
    batch = post(url, events)
    assert batch.status == 200
    assert {each["prediction"] for each in batch.body} == {"ok", "fraud"}
    assert [post(url, event).body for event in events[:20]] == batch.body[:20]
    assert post(url, events).body == batch.body
    assert pipeline.snapshot() == before
    assert parsed(pipeline.process(as_records(events[:1]))) == batch.body[:1]
    assert batch.body[0]["reasons"][0]["field"] == "x"


def test_each_event_of_a_batch_gets_its_answer_or_its_dead_letters_reason(start):
    url, _ = start(label_timeout="1h")
    change = b'{"op": "c", "before": null, "after": {"id": 5, "x": -2}, "source": {}, "ts_ms": 1}'
    items = [b'{"x": NaN}', b"7", b'{"id": 1, "label": "ok"}', b'{"id": [], "x": 1}', change]
    first, *refused, last = post(url, b"[%s]" % b",".join(items)).body
    assert (first["id"], last["id"], last["prediction"]) == (0, 5, "ok")
    assert [each["error"] for each in refused] == ["not_an_object", "empty_event", "bad_id"]
    assert post(url, []).body == []


@pytest.mark.parametrize(
    ("body", "options", "refusal"),
    [
        (b"{", {}, (400, "invalid_json")),
        (b"", {}, (400, "invalid_json")),
        (b"\0\0\0\0\1{}", {}, (400, "invalid_json")),
        (b'{"a": "\xff"}', {}, (400, "invalid_utf8")),
        (b"[" * 100_000, {}, (400, "too_deep")),
        ({}, {}, (422, "empty_event")),
        (None, {"method": "GET"}, (405, "bad_method")),
        (EVENT, {"Content_Type": "text/plain"}, (415, "bad_media_type")),
        (EVENT, {"Content_Encoding": "gzip"}, (415, "bad_media_type")),
        (EVENT, {"Origin": "https://site.example"}, (403, "forbidden")),
        (EVENT, {"Origin": "null"}, (403, "forbidden")),
        (EVENT, {"Host": "site.example"}, (403, "forbidden")),
        ([EVENT] * 1001, {}, (413, "too_many_events")),
        (b" " * (5 << 20), {}, (413, "too_large")),
        (iter([b" " * (1 << 19)] * 3), {}, (413, "too_large")),
        (None, {"Content_Length": str(1 << 40)}, (413, "too_large")),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, tuple) else "",
)
def test_a_bad_request_gets_a_status_that_says_why(start, body, options, refusal):
    url, _ = start(n_events=20)
    assert post(url, body, **options).refusal == refusal
    assert post(url, EVENT).status == 200


def test_a_token_is_required_once_it_is_set_and_is_never_logged(start, caplog):
    caplog.set_level(logging.DEBUG)
    url, _ = start(n_events=20, predict_token=TOKEN)
    for wrong in ("", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer é"):
        reply = post(url, EVENT, Authorization=wrong)
        assert (reply.refusal, reply.headers["WWW-Authenticate"]) == ((401, "bad_token"), "Bearer")
    assert post(url, EVENT, Authorization=f"bearer {TOKEN}").status == 200
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as client:
        client.sendall(f"POST /predict HTTP/1.1\r\nAuthorization: {TOKEN}\0\r\n\r\n".encode())
        assert b" 400 " in client.recv(100)
    assert TOKEN not in caplog.text


def test_anywhere_but_on_loopback_it_does_not_start_without_a_good_token():
    with pytest.raises(InputError, match="needs a token; set KETFLOW_PREDICT_TOKEN"):
        check_token(Settings(predict=True), is_loopback=False)
    check_token(Settings(predict_token=TOKEN), is_loopback=False)
    for token in ("", "short", f"{TOKEN}\n"):
        with pytest.raises(InputError, match="must be 16 or more ASCII characters"):
            check_token(Settings(predict_token=token), is_loopback=True)


def test_the_rate_counts_events_and_not_callers_without_the_token(start):
    url, _ = start(n_events=20, predict_rate=0.01, predict_token=TOKEN)
    assert post(url, EVENT).status == 401
    assert post(url, [EVENT] * 10, Authorization=f"Bearer {TOKEN}").status == 200
    reply = post(url, EVENT, Authorization=f"Bearer {TOKEN}")
    assert reply.refusal == (429, "too_many_requests")
    assert 900 < int(reply.headers["Retry-After"]) <= 1000


def test_it_says_when_it_is_off_or_has_no_model(start):
    with serve_http(Telemetry(), port=0, more=[predict_route(None)]) as url:
        assert post(url, EVENT).refusal == (404, "off")
    url, _ = start(n_events=0)
    assert post(url, EVENT).refusal == (503, "no_model")
