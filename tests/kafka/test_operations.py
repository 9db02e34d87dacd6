"""The operator's commands."""

import json

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclPermissionType,
    ResourcePatternType,
)

from ketflow.errors import InputError
from ketflow_services.kafka.port import FatalError
from tests.support.service import undisturbed
from tools.kafka.broker import GUEST, HOST, PASSWORD, free_port
from tools.kafka.harness import Instance, drifting_events, wait_until

EVENTS = list(drifting_events(1500))


def test_export_then_roll_back_after_bad_labels(app):
    saved = app.folder / "good.model"
    app.send(EVENTS[:900])
    app.serve()
    app.predictions(900)
    assert app.command("export", saved).returncode == 0
    good = undisturbed(EVENTS[:900])[0].model
    assert saved.read_bytes() == good.to_bytes()
    app.send([event | {"label": "poison"} for event in EVENTS[900:]])
    assert app.predictions(1500)[-1]["prediction"] == "poison"
    good.version = app.pipeline().model.version + 1
    assert f"version is {good.version}" in app.command("rollback", saved).stderr
    assert app.pipeline().model.to_bytes() == good.to_bytes()
    app.send([{"features": EVENTS[0]["features"]}])
    assert app.predictions(1501)[-1]["prediction"] == good.predict_one(EVENTS[0]["features"])


def test_a_queued_rollback_happens_once_and_a_freeze_outlasts_restarts(default_app):
    app, saved = default_app, default_app.folder / "good.model"
    good = undisturbed(EVENTS[:400])[0].model
    good.save(saved)
    app.serve().wait_for("active").stop()
    assert "queued" in app.command("rollback", saved, "--and-freeze", "--wait", "0").stderr
    for done in (300, 600):
        app.send(EVENTS[done - 300 : done])
        service = app.serve()
        assert {each["model_version"] for each in app.predictions(done)} == {good.version}
        service.stop()
    service = app.serve()
    assert "resumed" in app.command("unfreeze").stderr
    app.send(EVENTS[600:])
    learned = app.predictions(1500)[-1]["model_version"]
    service.stop()
    app.serve().wait_for("active")
    assert app.pipeline().model.version >= learned > good.version


def test_a_rollback_that_conflicts_with_the_settings_is_refused(default_app):
    app, saved = default_app, default_app.folder / "other.model"
    undisturbed(EVENTS[:10], qubits=2)[0].model.save(saved)
    service = app.serve(qubits=3).wait_for("active")
    result = app.command("rollback", saved)
    assert result.returncode == 1 and "qubits is set to 3" in result.stderr
    assert service.state == "active" and app.pipeline().model.n_qubits == 3


def test_starting_from_a_model_trained_offline(default_app):
    app, first, other = default_app, default_app.folder / "1", default_app.folder / "2"
    undisturbed(EVENTS[:500])[0].model.save(first)
    undisturbed(EVENTS[:300])[0].model.save(other)
    for done in (1000, 1500):  # A restart keeps what has been learned since.
        app.send(EVENTS[done - 500 : done])
        service = app.serve(model=first)
        predictions = app.predictions(done - 500)
        service.stop()
    expected = undisturbed(EVENTS)[1][500:]
    assert predictions == expected
    with pytest.raises(InputError, match="ketflow rollback"):
        app.serve(model=other).wait_for("active")


def test_dead_letters_are_sent_again_once(app):
    clash = {"extra": {"a": 1}, "extra.a": 2}
    nested = [{"id": size, "x": "y" * size, **clash} for size in (5, 50_000)]
    app.send(nested, key=b"k", headers=[("trace", b"1")])
    service = app.serve()
    app.topics.read(app.names.dead_letters, 2)
    service.stop()
    app.serve(ignore=("extra",)).wait_for("active")
    assert "2 sent again" in app.command("resend").stderr
    assert "no new dead letters" in app.command("resend").stderr
    answers = app.topics.read(app.names.predictions, 2)
    assert [json.loads(each.value())["id"] for each in answers] == [5, 50_000]
    assert [(each.key(), each.headers()) for each in answers] == [(b"k", [("trace", b"1")])] * 2


def test_the_documented_rights_suffice_and_a_missing_one_is_named(app, broker):
    def allow(resource, *operations):
        prefix = app.settings.application_id, ResourcePatternType.PREFIXED
        rights = [
            AclBinding(resource, *prefix, f"User:{GUEST}", "*", each, AclPermissionType.ALLOW)
            for each in operations
        ]
        for done in app.topics.admin.create_acls(rights).values():
            done.result()
        granted = AclBindingFilter(resource, *prefix, None, None, "ANY", "ANY")
        wait_until(lambda: len(app.topics.admin.describe_acls(granted).result()) == len(rights))

    login = {
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_username": GUEST,
        "sasl_password": PASSWORD,
    }
    guest = {"bootstrap_servers": broker.address("SASL_PLAINTEXT"), **login}
    for resource, operations in [
        ("TOPIC", ["READ", "WRITE", "DESCRIBE_CONFIGS", "CREATE"]),
        ("GROUP", ["READ"]),
        ("TRANSACTIONAL_ID", ["WRITE"]),
    ]:
        with pytest.raises(FatalError, match=f"(?i){resource.replace('_', '.?')}.?authorization"):
            app.serve(**guest).wait_for("active")
        allow(resource, *operations)
    app.send(EVENTS[:10])
    app.serve(**guest).wait_for("active")
    assert len(app.predictions(10)) == 10


def test_send_stops_at_a_row_that_cannot_fit_and_says_what_was_sent(default_app):
    lines = '{"x": 1}\n' + json.dumps({"x": "y" * 2_000_000}) + "\n"
    result = default_app.command("send", "-", input=lines)
    assert result.returncode == 1
    assert "line 2" in result.stderr and "first 1 rows were sent" in result.stderr
    assert len(default_app.topics.read(default_app.names.events)) == 1
    default_app.topics.create(roomy := f"{default_app.names.events}-2", max_message_bytes="3000000")
    assert "sent 2 rows" in default_app.command("send", "-", "--topic", roomy, input=lines).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["freeze"], "never been served"),
        (["send", "absent.csv"], "absent.csv"),
        (["serve", "--label-topic", "no spaces"], "cannot name a topic"),
        (["serve", "--input-topic", "same", "--output-topic", "same"], "two jobs"),
    ],
)
def test_a_mistake_gets_one_line_and_creates_no_topic(default_app, arguments, cause):
    result = default_app.command(*arguments)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and cause in line
    assert not default_app.topics.partitions(default_app.names.events)


def test_serve_stays_alive_and_unready_while_the_broker_is_down(tmp_path):
    address = f"{HOST}:{free_port()}"
    with Instance(["--bootstrap-servers", address, "--request-timeout", "1"], tmp_path) as server:
        server.wait_for("disconnected")
        wait_until(lambda: server.log.read_text().count(f"cannot reach Kafka at {address}") > 1)
        assert server.stop() == 0
