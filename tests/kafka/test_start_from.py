"""Where a new application begins."""

import pytest

from tests.support.service import logged, undisturbed
from tools.kafka.harness import drifting_events, wait_until

EVENTS = list(drifting_events(400))
NOON = 1_767_268_800_000  # 2026-01-01T12:00Z


def ids(events):
    return sorted(event["id"] for event in events)


def test_history_is_neither_answered_nor_learned_again(default_app):
    app = default_app
    undisturbed(EVENTS[:300])[0].model.save(saved := app.folder / "model")
    app.send(EVENTS[:300])
    settings = {"model": saved, "start_from": "latest"}
    app.serve(**settings).wait_for("active").stop()
    app.send(EVENTS[300:])  # A restart with the same flag must not skip these.
    service = app.serve(**settings)
    assert app.predictions(100) == undisturbed(EVENTS)[1][300:]
    service.stop()
    assert app.pipeline().counts["truth", "learned"] == 100


def test_a_time_applies_to_every_partition_of_events_and_labels(app):
    labels = f"{app.names.events}-labels"
    app.topics.create(app.names.events, 2, retention_ms="-1")
    app.topics.create(labels, retention_ms="-1")
    app.send(EVENTS[:100], partition=0, timestamp=NOON - 1)
    app.send(EVENTS[100:200], partition=0, timestamp=NOON)
    app.send(EVENTS[200:300], partition=1, timestamp=NOON - 1)
    app.topics.write(labels, [{"id": "old", "label": "up"}], timestamp=NOON - 1)
    app.topics.write(labels, [{"id": "new", "label": "up"}], timestamp=NOON + 1)
    service = app.serve(start_from="2026-01-01T14:00+02:00", label_topic=labels).wait_for("active")
    app.send(EVENTS[300:], partition=1)
    assert ids(app.predictions(200)) == ids(EVENTS[100:200] + EVENTS[300:])
    wait_until(lambda: app.stored().positions[labels, 0] == 2)
    service.stop()
    assert app.pipeline().counts["label", "early"] == 1


def test_a_scorer_that_starts_later_begins_where_the_learner_did(default_app):
    app = default_app
    app.send(EVENTS[:100])
    app.serve(role="learner", start_from="latest").wait_for("active")
    app.send(EVENTS[100:])
    app.serve(role="scorer", start_from="latest")
    assert ids(app.predictions(300)) == ids(EVENTS[100:])


def test_an_application_that_has_begun_skips_nothing(default_app, caplog):
    app = default_app
    app.serve().wait_for("active").stop()
    app.send(EVENTS)
    app.serve(start_from="latest")
    assert ids(app.predictions(400)) == ids(EVENTS)
    assert logged(caplog, "--start-from is ignored") == [{"began_at": "earliest"}]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("newest", "earliest, latest or a time"),
        ("03/04/2026", "ambiguous"),
        ("2999-01-01", "future"),
    ],
)
def test_a_bad_start_is_refused_at_once(default_app, written, cause):
    result = default_app.command("serve", "--start-from", written)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and "--start-from" in line and cause in line
