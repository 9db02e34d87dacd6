"""Standbys, learners and scorers."""

from collections import Counter

import pytest

from ketflow_services.kafka.port import FatalError, RetriableError
from ketflow_services.serve import committer
from tests.support.events import unlabelled
from tools.kafka.harness import drifting_events, wait_until

EVENTS = list(drifting_events(3000))


def assert_answered_once(app, count):
    ids = Counter(each["id"] for each in app.predictions(count))
    assert ids == Counter(f"e{number}" for number in range(count))


def test_a_standby_leaves_the_leader_be_and_takes_over_when_it_goes(app, caplog):
    leader = app.serve().wait_for("active")
    standby = app.serve().wait_for("standby")
    app.send(EVENTS[:500])
    app.predictions(500)
    assert (leader.state, standby.state) == ("active", "standby")
    leader.stop()
    app.send(EVENTS[500:1000])
    assert_answered_once(app, 1000)
    assert "interrupted" not in caplog.text


def test_a_scorer_is_not_ready_and_scores_nothing_until_it_has_a_model(app):
    app.send(EVENTS[:1000])
    scorer = app.serve(role="scorer").wait_for("waiting_for_model")
    assert not scorer.telemetry.health.ready and app.predictions() == []
    app.serve(role="learner")
    assert all(each["prediction"] for each in app.predictions(1000))
    assert scorer.telemetry.health.ready


def test_scorers_share_the_events_and_the_learner_scores_what_they_emitted(app):
    app.create_topics(partitions=4)
    app.send(EVENTS[:2000])
    app.serve(role="learner")
    scorers = [app.serve(role="scorer") for _ in range(2)]
    for scorer in scorers:
        scorer.wait_for("active")
    app.predictions(2000)
    app.send(unlabelled(EVENTS[2000:]))
    emitted = {each["id"]: each["prediction"] for each in app.predictions(3000)}
    wait_until(lambda: app.pipeline().counts["prediction", "read"] == 3000)
    app.send([{"id": event["id"], "label": event["label"]} for event in EVENTS[2000:]])
    wait_until(lambda: app.pipeline().counts["truth", "learned"] == 3000)
    right = sum(emitted[event["id"]] == event["label"] for event in EVENTS[2000:])
    assert app.pipeline().scores.summary().accuracy == pytest.approx(right / 1000)
    assert_answered_once(app, 3000)
    version = app.pipeline().model.version
    for scorer in scorers:
        wait_until(lambda each=scorer: each.metric("ketflow_model_version") == version)


def test_scorers_go_on_after_their_group_offsets_have_expired(app):
    app.send(EVENTS[:500])
    app.serve(role="learner")
    first = app.serve(role="scorer")
    app.predictions(500)
    first.stop()
    for done in app.topics.admin.delete_consumer_groups([app.names.answering_group]).values():
        done.result()
    app.send(EVENTS[500:1000])
    app.serve(role="scorer")
    assert_answered_once(app, 1000)


def test_changing_roles_answers_each_event_once(default_app):
    app = default_app
    app.send(EVENTS[:500])
    whole = app.serve()
    app.predictions(500)
    whole.stop()
    scorer = app.serve(role="scorer")  # It runs ahead of the stored state.
    app.send(EVENTS[500:1000])
    app.predictions(1000)
    scorer.stop()
    app.send(EVENTS[1000:1500])
    app.serve()
    assert_answered_once(app, 1500)
    assert app.pipeline().counts["truth", "learned"] == 1500


def test_role_all_does_not_skip_what_the_scorers_left_unanswered(default_app):
    app = default_app
    app.send(EVENTS[:300])
    learner, scorer = app.serve(role="learner"), app.serve(role="scorer")
    app.predictions(300)
    scorer.stop()
    app.send(EVENTS[300:400])
    wait_until(lambda: app.pipeline().counts["truth", "learned"] == 400)
    learner.stop()
    with pytest.raises(FatalError, match=r"offsets 300 to 399 of .* never answered"):
        app.serve().wait_for("active")


def test_role_all_does_not_skip_what_a_learner_read_with_no_scorer(default_app):
    app = default_app
    app.send(EVENTS[:100])
    learner = app.serve(role="learner").wait_for("active")
    wait_until(lambda: app.pipeline().counts["truth", "learned"] == 100)
    learner.stop()
    with pytest.raises(FatalError, match=r"offsets 0 to 99 of .* never answered"):
        app.serve().wait_for("active")


def test_a_scorer_does_not_answer_beside_role_all(app, caplog):
    app.send(EVENTS[:300])
    app.serve(snapshot_records=1)
    app.predictions(300)
    app.serve(role="scorer").wait_for("blocked")
    app.send(EVENTS[300:600])
    assert_answered_once(app, 600)
    assert any("--role all" in str(getattr(each, "fields", "")) for each in caplog.records)


def test_a_scorer_whose_commits_keep_failing_does_not_look_healthy(default_app, monkeypatch):
    def commit(producer, outputs, *others):
        if app.names.predictions in outputs and app.names.state not in outputs:
            raise RetriableError("not enough replicas")
        return working(producer, outputs, *others)

    app, working = default_app, committer.commit
    monkeypatch.setattr(committer, "commit", commit)
    app.send(EVENTS[:500])
    app.serve(role="learner")
    scorer = app.serve(role="scorer", session_timeout=3)
    wait_until(lambda: "disconnected" in [each.kind for each in scorer.telemetry.findings()])
    monkeypatch.setattr(committer, "commit", working)
    assert_answered_once(app, 500)
