"""Each kind of problem is raised by a running service, is logged once, and clears with its cause.

`unsafe_topics` needs three brokers, and is in test_faults.py.
"""

import logging
import random
from itertools import count

import pytest

from ketflow.backends.native.backend import NativeBackend
from ketflow.errors import BackendError
from ketflow.learning.learner import DivergedError
from ketflow.learning.reuploading.learner import ReuploadingLearner
from ketflow_services.kafka.port import RetriableError
from ketflow_services.serve.batcher import Batcher
from tests.support.events import labelled_events, labels_of, unlabelled
from tests.support.monitoring import eventually
from tools.kafka.harness import wait_until

_seeds = count()


def good(n_events, **changes):
    """Fresh events. Each change is a function of the event, that gives a feature or the label."""
    seed = next(_seeds)
    events = [each | {"id": f"{seed}-{each['id']}"} for each in labelled_events(n_events, seed)]
    for event in events:
        for name, change in changes.items():
            (event if name == "label" else event["features"])[name] = change(event)
    return events


class Story:
    def __init__(self, app, caplog):
        caplog.set_level(logging.INFO, "ketflow_services")
        self.app, self._caplog = app, caplog

    def serve(self, **settings):
        if not self.app.topics.partitions(self.app.names.events):
            self.app.create_topics()
        self.service = self.app.serve(**settings)

    def _lines(self, kind, level):
        return [
            each.getMessage()
            for each in self._caplog.records
            if getattr(each, "fields", {}).get("problem") == kind and each.levelno == level
        ]

    def raises(self, kind, words, events=()):
        if events:
            self.app.send(events)

        def is_raised():
            assert kind in self.service.problems() and self._lines(kind, logging.WARNING)

        eventually(is_raised)
        (line,) = self._lines(kind, logging.WARNING)
        assert words in line

    def clears(self, kind, events=()):
        if events:
            self.app.send(events)
        wait_until(lambda: self._lines(kind, logging.INFO))
        assert kind not in self.service.problems()

    def is_healthy(self):
        def check():
            assert not self.service.problems()

        eventually(check)


@pytest.fixture
def story(default_app, caplog):
    return Story(default_app, caplog)


def test_a_stream_that_starts_badly(story):
    story.serve()
    story.raises("events_refused", "(invalid_json: ", [b"{"] * 30)
    renamed = [{"id": e["id"], "features": e["features"], "outcome": e["label"]} for e in good(100)]
    story.raises("no_label", "'outcome' looks like the label", renamed)
    story.raises("labels_unjoined", "--id", labels_of(good(200)))
    story.clears("no_label")
    story.raises("one_class", "every label so far is 'ok'", good(1000, label=lambda _: "ok"))
    story.clears("events_refused")
    story.clears("labels_unjoined")
    story.clears("one_class", good(4000))
    story.is_healthy()


def test_a_stream_that_goes_bad(story):
    story.serve()
    story.app.send(good(2000))
    story.raises("field_vanished", "'noise'", good(2000, noise=lambda _: None))
    story.clears("field_vanished", good(100))
    story.raises("labels_stopped", "--label-topic", unlabelled(good(3500)))
    story.clears("labels_stopped", good(100))
    coin = random.Random(0)
    noise = good(6000, label=lambda _: coin.choice(["ok", "fraud"]))
    story.raises("no_skill", "check that --label is right", noise)
    story.clears("no_skill", good(3000))
    story.is_healthy()
    many = good(1300, label=lambda event: event["id"])
    story.raises("too_many_classes", "--label is the right field", many)
    story.clears("too_many_classes", good(400))


def test_settings_that_do_not_suit_the_stream(story):
    story.serve(positive="Fraud", threshold=0.5, field={"noise": "time:dmy", "cty": "category"})
    story.raises("positive_unseen", "'fraud'", good(1500, noise=lambda _: "03/04/2026"))
    story.raises("field_unused", "--field cty=category")
    story.clears("field_unused", good(10, cty=lambda _: "Oslo", noise=lambda _: "03/04/2026"))
    story.service.stop()
    story.serve(positive="fraud", threshold=1e-9)
    story.raises("flags_most", "--threshold", good(1500))
    assert "positive_unseen" not in story.service.problems()
    story.service.stop()
    story.serve(positive="fraud", threshold=1.0, max_pending=50)
    story.raises("positive_missed", "lower --threshold", good(4500))
    story.raises("labels_dropped", "raise --max-pending,", unlabelled(good(100)))
    story.clears("labels_dropped", good(1500))


def test_failures_of_the_model_and_of_kafka(story, monkeypatch):
    def failing(error):
        def fail(*_, **__):
            raise error

        return fail

    story.serve(freeze=True)
    story.raises("no_model", "add --model")
    story.service.stop()
    story.serve()
    story.app.send(good(400))
    story.app.predictions(400)
    for kind, owner, method, error in (
        ("training_failing", ReuploadingLearner, "train", DivergedError("weights are not finite")),
        ("backend_failing", NativeBackend, "spend", BackendError("the job timed out")),
        ("disconnected", Batcher, "take", RetriableError("no broker answers")),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(owner, method, failing(error))
            story.app.send(good(200))
            wait_until(lambda kind=kind: kind in story.service.problems())
            if kind != "disconnected":  # which clears and returns with each new connection
                story.raises(kind, str(error))
        story.clears(kind, good(200))
    story.service.stop()
    story.serve(budget=7)
    story.raises("budget_spent", "raise --budget", good(50))


def test_a_scorer_beside_role_all(story):
    story.serve(snapshot_records=1)
    whole = story.service
    story.app.send(good(300))
    story.app.predictions(300)
    story.serve(role="scorer")
    story.raises("role_conflict", "--role learner with scorers")
    whole.stop()
    story.clears("role_conflict")
