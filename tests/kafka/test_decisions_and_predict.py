"""Decisions, reasons and /predict in a running service."""

import json

from tests.support.events import labelled_events
from tests.support.predict import post
from tests.support.service import assert_as_undisturbed, serve_all, undisturbed
from tools.kafka.harness import drifting_events, wait_until

SHARE = {"positive": "up", "flag_share": 0.1, "explain": 2}
EVENT = {"id": "q", "features": {"a": 2.5, "b": 2.5, "c": 0, "d": 0}}


def test_a_share_is_replayed_after_a_crash_and_can_then_be_changed(default_app, crashing):
    app, events = default_app, list(drifting_events(2400, late=0.3, delay=100))
    serve_all(app, events[:1500], **SHARE)
    assert app.stored().journal
    serve_all(app, events[1500:], explain=2)
    assert_as_undisturbed(app, events, **SHARE)
    serve_all(app, [EVENT], threshold=1.0)
    assert app.predictions()[-1]["prediction"] == "down"


def test_predict_follows_each_role_and_leaves_the_state_alone(default_app):
    app, events = default_app, list(drifting_events(1500))
    flags = ["--predict", "--explain=2"]
    learner = app.spawn(*flags, "--role=learner", "--positive=up", "--flag-share=0.1")
    url = f"http://127.0.0.1:{learner.wait_for('active').port}"
    assert post(url, EVENT).refusal == (503, "no_model")
    app.send(events)
    expected = undisturbed([*events, EVENT], **SHARE)[1][-1]
    wait_until(lambda: post(url, EVENT).body == expected)
    assert post(url, events[:500]).status == 200

    scorer, standby = app.spawn(*flags, "--role=scorer"), app.spawn(*flags, "--role=learner")
    url = f"http://127.0.0.1:{scorer.wait_for('active').port}"
    wait_until(lambda: post(url, EVENT).body.get("reasons") == expected["reasons"])
    flagged = [each["prediction"] == "up" for each in app.predictions(1500)]
    assert 0.07 < sum(flagged) / 1500 < 0.13
    url = f"http://127.0.0.1:{standby.wait_for('standby').port}"
    assert post(url, EVENT).refusal == (503, "standby")
    assert app.pipeline().model.to_bytes() == undisturbed(events, **SHARE)[0].model.to_bytes()


def test_reasons_that_do_not_fit_their_topic_are_left_out(default_app):
    app, name = default_app, "n" * 1000
    app.topics.create(app.names.predictions, max_message_bytes="1024")
    events = [each | {"features": {name: each["features"]["x"]}} for each in labelled_events(25)]
    serve_all(app, events, explain=1, batch_size=1)
    expected = undisturbed(events, explain=1)[1]
    too_long = [each for each in expected if name in json.dumps(each)]
    for each in too_long:
        del each["reasons"]
    assert too_long
    assert app.predictions(25) == expected
