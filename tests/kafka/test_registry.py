"""Events written by confluent-kafka's own serializers, through a real registry."""

import datetime as dt
import json
import logging
import random
from base64 import b64encode
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass

from ketflow.errors import InputError
from ketflow_services.formats.framing import frame_for
from ketflow_services.formats.proto_files import load_schema
from ketflow_services.kafka.port import FatalError
from ketflow_services.kafka.registry import Registry, RegistryDown
from ketflow_services.settings import Settings
from tests.support.registry import Gateway, write_certificate
from tests.support.service import undisturbed
from tools.kafka.harness import wait_until

START = dt.datetime(2026, 10, 1, tzinfo=dt.UTC)


def payments(count):
    """From the middle on they have a new field. Every third label comes 50 events late."""
    draw, late = random.Random(0), {}
    for at in range(count):
        amount, mcc = draw.randrange(1, 20_000) / 100, draw.randrange(5)
        event = {
            "id": f"t{at}",
            "amount": amount,
            "at": (START + dt.timedelta(minutes=7 * at)).isoformat().replace("+00:00", "Z"),
            "channel": draw.choice(["POS", "WEB"]),
            "shop": {"mcc": mcc},
            "tags": draw.sample(["gift", "new", "night"], draw.randrange(3)),
            "label": "fraud" if amount * mcc > 400 else "ok",
        } | ({"km": draw.random()} if at >= count // 2 else {})
        if at % 3 == 0:
            late[at + 50] = {"id": event["id"], "label": event.pop("label")}
        yield event
        if at in late:
            yield late.pop(at)


def record(name, /, **fields):
    listed = [
        {"name": each, "type": ["null", kind], "default": None} for each, kind in fields.items()
    ]
    return {"type": "record", "name": name, "fields": listed}


def with_reference(client, kind, schema, name, part, subject):
    client.register_schema(subject, Schema(json.dumps(part), kind))
    return Schema(json.dumps(schema), kind, [SchemaReference(name, subject, 1)])


def avro_writer(client, subject, has_km):
    fields = {
        "id": "string",
        "amount": {"type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2},
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "channel": {"type": "enum", "name": "Channel", "symbols": ["POS", "WEB"]},
        "shop": "Shop",
        "tags": {"type": "array", "items": "string"},
        "label": "string",
    }
    schema = record("Pay", **fields, **({"km": "double"} if has_km else {}))
    shop = record("Shop", mcc="int")
    write = AvroSerializer(client, with_reference(client, "AVRO", schema, "Shop", shop, subject))

    def typed(event):
        if "at" not in event:
            return event
        amount, at = Decimal(str(event["amount"])), dt.datetime.fromisoformat(event["at"])
        return event | {"amount": amount, "at": at}

    return lambda event, context: write(typed(event), context)


def protobuf_writer(client, _, has_km):
    text = f"""syntax = "proto3"; import "shop.proto"; import "google/protobuf/timestamp.proto";
    message Other {{}}
    message Pay {{
      enum Channel {{ CHANNEL_UNSPECIFIED = 0; POS = 1; WEB = 2; }}
      string id = 1; optional double amount = 2; google.protobuf.Timestamp at = 3;
      Channel channel = 4; Shop shop = 5; repeated string tags = 6; string label = 7;
      {"optional double km = 8;" * has_km}
    }}"""
    pool, _ = load_schema(
        text, {"shop.proto": 'syntax = "proto3"; message Shop { int32 mcc = 1; }'}
    )
    kind = GetMessageClass(pool.FindMessageTypeByName("Pay"))
    write = ProtobufSerializer(kind, client)
    return lambda event, context: write(ParseDict(event, kind()), context)


def json_writer(client, subject, has_km):
    draft = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    fields = {"shop": {"$ref": "shop.json"}} | ({"km": {"type": "number"}} if has_km else {})
    schema = draft | {"title": "Pay", "required": ["id"], "properties": fields}
    shop = draft | {"properties": {"mcc": {"type": "integer"}}}
    return JSONSerializer(
        with_reference(client, "JSON", schema, "shop.json", shop, subject), client
    )


WRITERS = {"avro": avro_writer, "protobuf": protobuf_writer, "json": json_writer}


@pytest.fixture
def schemas(registry):
    with SchemaRegistryClient({"url": registry.url}) as client:
        yield client


def serializer(app, schemas, kind, has_km=False):
    write = WRITERS[kind](schemas, f"{app.names.events}-shop", has_km)
    return lambda event: write(event, SerializationContext(app.names.events, "value"))


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_gives_the_predictions_of_json_across_a_schema_change_and_a_kill(
    default_app, registry, schemas, kind
):
    app, events = default_app, list(payments(1200))
    old, new = (serializer(app, schemas, kind, has_km) for has_km in (False, True))
    change = next(at for at, event in enumerate(events) if "km" in event)
    values = [*map(old, events[:change]), *map(new, events[change:])]
    pipeline, expected = undisturbed(events)
    first = app.spawn("--schema-registry", registry.url, "--session-timeout=6")
    for part in (slice(change + 20), slice(change + 20, change + 400)):
        app.send(values[part])
        app.predictions(sum("at" in each for each in events[: part.stop]))
    first.kill()
    assert app.stored().journal  # The restore has records to replay, and no registry to ask.
    app.send(values[change + 400 :])
    second = app.serve(schema_registry=registry.url)
    assert app.predictions(len(expected)) == expected
    wait_until(lambda: app.stored().positions[app.names.events, 0] == len(events))
    assert app.pipeline().model.to_bytes() == pipeline.model.to_bytes()
    second.stop()
    assert not app.topics.read(app.names.dead_letters)


def test_debezium_with_avro_keys_gives_avro_predictions_in_both_role_sets(
    default_app, registry, schemas
):
    app, topic = default_app, default_app.names.events
    price = {"type": "bytes", "connect.name": "org.apache.kafka.connect.data.Decimal"}
    price |= {"logicalType": "decimal", "precision": 8, "scale": 2}
    row = record("Row", order="long", price=price, status="string")
    envelope = record("Envelope", before=row, after="Row", op="string")
    write_key = AvroSerializer(schemas, json.dumps(record("Key", order="long")))
    write_value = AvroSerializer(schemas, json.dumps(envelope))

    def send(orders):
        plain = []
        for order in orders:
            new = {"order": order, "price": Decimal(order % 7) / 4}
            status = "late" if order % 7 > 3 else "ok"
            key = write_key({"order": order}, SerializationContext(topic, "key"))
            for op, after in (("c", new), ("u", new | {"status": status}), ("d", None)):
                value = write_value(
                    {"op": op, "after": after, "before": None if after else new},
                    SerializationContext(topic, "value"),
                )
                app.topics.producer.produce(topic, value, key)
            plain += [
                {"id": str(order), "price": order % 7 / 4},
                {"id": str(order), "label": status},
            ]
        app.topics.flush()
        return plain

    def predictions(count):
        read, context = (
            AvroDeserializer(schemas),
            SerializationContext(app.names.predictions, "value"),
        )
        return [
            read(each.value(), context) for each in app.topics.read(app.names.predictions, count)
        ]

    app.create_topics()
    settings = {"schema_registry": registry.url, "label": "status", "output_format": "avro"}
    _, expected = undisturbed(send(range(300)))
    service = app.serve(**settings)
    found = predictions(300)
    assert [{name: each[name] for name in expected[0]} for each in found] == expected
    service.stop()

    app.serve(role="learner", **settings).wait_for("active")
    app.serve(role="scorer", **settings).wait_for("active")
    send(range(300, 400))
    assert [each["id"] for each in predictions(400)] == list(map(str, range(400)))
    wait_until(lambda: app.pipeline().counts["prediction", "read"] == 100)
    assert not app.topics.read(app.names.dead_letters)


def test_a_registry_that_is_down_is_waited_for_and_bad_records_are_dead_letters(
    default_app, registry, schemas, caplog
):
    app, write = default_app, serializer(default_app, schemas, "avro")
    good = [write(event) for event in payments(4) if "km" not in event]
    app.send([good[0], frame_for(10**6) + b"\0", good[0][:-1], b"\0\xff\xff\xff\xff", good[1]])
    with Gateway(registry.url) as gateway:
        gateway.outage = 0, b""
        service = app.serve(schema_registry=gateway.url).wait_for("waiting_for_registry")
        for gateway.outage in ((503, b""), (404, b"no route"), (200, b"<html>")):
            asked = gateway.n_requests
            wait_until(lambda asked=asked: gateway.n_requests > asked + 1)
        assert not app.topics.read(app.names.dead_letters) and not app.predictions()
        gateway.outage = None
        assert [each["id"] for each in app.predictions(2)] == ["t0", "t1"]
        gateway.outage = 503, b""  # A schema that it knows needs no registry.
        app.send([good[1]])
        assert len(app.predictions(3)) == 3 and service.state == "active"
        service.stop()
        app.serve(schema_registry=gateway.url)
        app.send([good[1]])
        assert len(app.predictions(4)) == 4
    letters = app.topics.read_json(app.names.dead_letters, 3)
    reasons = ["unknown_schema", "schema_mismatch", "unknown_schema"]
    assert [each["reason"] for each in letters] == reasons
    assert "no schema 1000000" in letters[0]["detail"]
    assert any(
        each.levelno == logging.WARNING and "registry" in each.message for each in caplog.records
    )


def test_binary_keys_and_a_refused_id_do_not_stop_the_stream(default_app, registry, schemas):
    app, write = default_app, serializer(default_app, schemas, "avro")
    good = write(next(payments(2)))
    app.send([good])
    with Gateway(registry.url) as gateway:
        gateway.outage = 403, b""
        with pytest.raises(FatalError, match="status 403"):
            app.serve(schema_registry=gateway.url).wait_for("never")
        gateway.outage = None
        app.serve(schema_registry=gateway.url)
        app.predictions(1)
        gateway.outage, asked = (403, b""), gateway.n_requests
        for number in range(300):
            app.topics.producer.produce(app.names.events, good, (number << 28).to_bytes(8))
        app.send([frame_for(10**6), good])
        assert len(app.predictions(302)) == 302 and gateway.n_requests < asked + 30
    [letter] = app.topics.read_json(app.names.dead_letters)
    assert letter["reason"] == "unknown_schema"


def test_login_tls_and_a_second_url(registry, schemas, tmp_path, application_id):
    id = schemas.register_schema(application_id, Schema(json.dumps(record("Tls", a="int")), "AVRO"))
    certificate, key = write_certificate(tmp_path)
    secret = "hunter2:é"
    login = "Basic " + b64encode(f"ann:{secret}".encode()).decode()
    with Gateway(registry.url, login, certificate, key) as gateway, Gateway(registry.url) as down:
        down.outage, down.authorization = (500, b""), login
        good = {
            "schema_registry": f"{down.url},{gateway.url}/",
            "registry_username": "ann",
            "registry_password": secret,
            "registry_ca_file": certificate,
            "registry_cert_file": certificate,
            "registry_key_file": key,
        }
        assert "Tls" in Registry(Settings(**good)).fetch(id).text
        for change, error, message in (
            (
                {"schema_registry": gateway.url, "registry_password": secret + "!"},
                FatalError,
                "401",
            ),
            ({"registry_ca_file": None}, FatalError, "--registry-ca-file"),
            ({"registry_cert_file": None, "registry_key_file": None}, RegistryDown, "no answer"),
            ({"schema_registry": f"https://ann:{secret}@x"}, InputError, "must not hold a login"),
            ({"schema_registry": "registry:8081"}, InputError, "takes URLs"),
            ({"registry_username": None}, InputError, "need each other"),
        ):
            with pytest.raises(error, match=message) as caught:
                Registry(Settings(**good | change)).fetch(id)
            assert "hunter2" not in str(caught.value) + repr(Settings(**good))
        gateway.authorization = "Bearer abc"
        token = {"registry_username": None, "registry_password": None, "registry_token": "abc"}
        assert Registry(Settings(**good | token | {"schema_registry": gateway.url})).fetch(id)


def test_schemas_past_the_limits_are_marked_unusable(registry):
    endless = {"schema": "{}", "references": [{"name": "a", "subject": "s", "version": 1}]}
    with Gateway(registry.url) as gateway:
        client = Registry(Settings(schema_registry=gateway.url))
        for answer, problem in ((endless, "over 32 levels"), ({"schema": "x" * 10**7}, "bytes")):
            gateway.outage = 200, json.dumps(answer).encode()
            assert problem in client.fetch(1).problem
