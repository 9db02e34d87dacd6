"""A topic that is deleted, created again and filled past the stored offset."""

import pytest

from ketflow_services.kafka.port import FatalError
from ketflow_services.serve.batcher import Batcher
from tests.support.service import undisturbed
from tools.kafka.harness import Topics, drifting_events, wait_until

EVENTS = list(drifting_events(700))
IDS = [event["id"] for event in EVENTS]


def recreate(app, topic, values):
    topics = Topics(app.settings.bootstrap_servers)
    topics.delete(topic)
    topics.create(topic)
    topics.write(topic, values)


@pytest.mark.parametrize("role", ["all", "scorer"])
def test_the_input_topic_while_nothing_runs(app, role):
    undisturbed(EVENTS[:50])[0].model.save(saved := app.folder / "model")
    settings = {"role": role, "model": saved}
    app.send(EVENTS[:200])
    first = app.serve(**settings)
    app.predictions(200)
    first.stop()
    recreate(app, app.names.events, EVENTS[200:600])
    with pytest.raises(FatalError, match=f"{app.names.events} has been deleted and created again"):
        app.serve(**settings).wait_for("active")
    accepting = app.serve(**settings, accept_gaps=True)
    app.predictions(600)
    accepting.stop()
    app.send(EVENTS[600:])
    app.serve(**settings)
    assert [each["id"] for each in app.predictions(700)] == IDS


def test_the_input_topic_between_two_batches(app, monkeypatch):
    """Then a crash leaves a journal, whose offsets must not be replayed in the new topic."""
    app.send(EVENTS[:200])
    take, taken = Batcher.take, []

    def recreate_after_200(self, committer):
        committer.wait()
        if len(taken) == 200:
            taken.append(None)
            recreate(app, app.names.events, EVENTS[200:])
        records, moved = take(self, committer)
        taken.extend(records)
        return records, moved

    monkeypatch.setattr(Batcher, "take", recreate_after_200)
    with pytest.raises(FatalError, match="created again"):
        app.serve().wait_for("stopping")
    assert len(app.predictions()) == 200
    service = app.serve(accept_gaps=True)
    assert [each["id"] for each in app.predictions(700)] == IDS
    service.stop()
    assert app.pipeline().counts["event", "labelled"] in (500, 700), "none is learned twice"


def test_the_label_topic_of_a_learner(default_app):
    app, topic = default_app, f"{default_app.names.events}-labels"
    labels = [{"id": id, "label": 1} for id in range(20)]
    learner = app.serve(role="learner", label_topic=topic).wait_for("active")
    app.topics.write(topic, labels[:5])
    wait_until(lambda: app.stored().positions[topic, 0] == 5)
    learner.stop()
    recreate(app, topic, labels[5:])
    with pytest.raises(FatalError, match=f"{topic} has been deleted and created again"):
        app.serve(role="learner", label_topic=topic).wait_for("active")


def test_the_dead_letter_topic_is_sent_again_from_its_start(default_app):
    app, topic = default_app, default_app.names.dead_letters
    app.send([b"not JSON"] * 2)
    service = app.serve()
    letters = [each.value() for each in app.topics.read(topic, 2)]
    service.stop()
    assert "2 sent again" in app.command("resend").stderr
    recreate(app, topic, letters * 3)
    assert "6 sent again" in app.command("resend").stderr
