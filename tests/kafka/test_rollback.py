"""A rollback must fit the stream, and no version names two models."""

from itertools import pairwise

import pytest

from ketflow import HybridQuantumClassifier
from ketflow.errors import InputError
from ketflow_services.serve.control import request
from tests.support.service import undisturbed
from tools.kafka.harness import drifting_events

EVENTS = list(drifting_events(1200))


def trained(features="abcd", classes=("up", "down")):
    model = HybridQuantumClassifier()
    rows = [dict(zip(features, each["features"].values(), strict=False)) for each in EVENTS[:300]]
    model.learn_many(rows, [classes[i % len(classes)] for i in range(300)])
    return model


def roll_back(app, model, forced=False):
    return request(app.cluster, app.names.control, None, model.to_bytes(), forced, wait=120)


def test_a_model_of_another_stream_is_refused_unless_forced(default_app):
    app = default_app
    app.send(EVENTS[:500])
    app.serve()
    served = app.predictions(500)[-1]["model_version"]
    for model, cause in [
        (trained("abcz"), r"features that the events lack \('z'\)"),
        (trained(classes=("up", "left")), "classes 'left' where the stream has 'down'"),
        (HybridQuantumClassifier(), "no class"),
    ]:
        with pytest.raises(InputError, match=cause):
            roll_back(app, model)
    assert app.pipeline().model.version == served

    trained("wxyz", ("cat", "dog")).save(other := app.folder / "other")
    refused = app.command("rollback", other)
    assert refused.returncode == 1 and "--force" in refused.stderr
    assert app.command("rollback", other, "--force").returncode == 0
    assert app.pipeline().model.classes == ("cat", "dog")
    roll_back(app, trained("ab"))  # The way back needs no force.
    roll_back(app, trained(classes=("up", "down", "rare")))  # Nor does a class yet to be seen.
    with pytest.raises(InputError, match="does not fit"):
        roll_back(app, trained("wxyz"))


def test_versions_rise_through_rollbacks_and_a_loss_of_state(default_app):
    app, old = default_app, undisturbed(EVENTS[:250])[0].model
    old.save(saved := app.folder / "old")
    versions = []

    def answer(events):
        app.send(events)
        done = sum(map(len, versions))
        answers = app.predictions(done + len(events))[done:]
        versions.append([each["model_version"] for each in answers])

    service = app.serve().wait_for("active")
    answer(EVENTS[:610])
    for _ in range(2):
        version = roll_back(app, old)
        answer(EVENTS[610:1000])
        assert versions[-1][0] == version < versions[-1][-1]
    service.stop()
    # Without the published model too, which may be a minute behind after a crash.
    for topic in (app.names.state, app.names.models):
        app.topics.delete(topic)
    app.serve(model=saved, accept_gaps=True)
    answer(EVENTS[1000:])
    assert all(max(one) < min(later) for one, later in pairwise(versions))
