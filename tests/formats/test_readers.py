"""Each reader against its library's writer, and against damaged records and schemas."""

import datetime as dt
import json
import random
from base64 import b64encode
from decimal import Decimal
from io import BytesIO
from uuid import UUID

import fastavro
import pytest
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass
from hypothesis import given, settings
from hypothesis import strategies as st

from ketflow_services.classifier.dead_letters import REASONS
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.formats import schemas
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.framing import VALUE_HEADER, frame_for
from ketflow_services.formats.proto_files import _parse, load_schema
from ketflow_services.formats.schemas import SchemaReaders, Schemas
from ketflow_services.saved.schema import SavedSchema
from ketflow_services.settings import Settings

FRAME = frame_for(1)
MOMENT = dt.datetime(2026, 10, 1, 3, 4, 5, 250_000, dt.UTC)


def saved(kind, schema, **references):
    texts = [
        each if kind == "PROTOBUF" else json.dumps(each) for each in (schema, *references.values())
    ]
    return SavedSchema(kind, texts[0], dict(zip(references, texts[1:], strict=True)), "")


def read(schema, data, named=()):
    return SchemaReaders(Schemas({FRAME: schema}), named).read(FRAME, data)


def reason(schema, data):
    with pytest.raises(Rejected) as caught:
        read(schema, data)
    return caught.value.reason


def record(name, /, **fields):
    listed = [{"name": each, "type": kind} for each, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def avro(schema, value):
    fastavro.schemaless_writer(stream := BytesIO(), schema, value)
    return stream.getvalue()


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


AVRO_CASES = {
    "union": (["null", "string", "double"], 1.5, 1.5),
    "enum": ({"type": "enum", "name": "E", "symbols": ["A", "B"]}, "B", "B"),
    "again": ({"type": "array", "items": "E"}, ["A"], ["A"]),
    "at": (logical("long", "timestamp-millis"), MOMENT, "2026-10-01T03:04:05.250000Z"),
    "local": (logical("long", "local-timestamp-micros"), 10**6, "1970-01-01T00:00:01"),
    "nanos": (logical("long", "timestamp-nanos"), 10**9, "1970-01-01T00:00:01Z"),
    "never": (logical("long", "timestamp-micros"), 2**63 - 1, None),
    "day": (["null", logical("int", "date")], MOMENT.date(), "2026-10-01"),
    "clock": (logical("int", "time-millis"), dt.time(3, 4), "03:04:00"),
    "price": (logical("bytes", "decimal", precision=6, scale=2), Decimal("-12.50"), -12.5),
    "whole": (
        logical("fixed", "decimal", name="F", size=9, precision=20),
        Decimal(10**19 + 1),
        10**19 + 1,
    ),
    "uuid": (logical("string", "uuid"), UUID(int=1), str(UUID(int=1))),
    "unknown": (logical("long", "other"), 3, 3),
    "raw": ("bytes", b"\xff", "/w=="),
    "debezium": ({"type": "int", "connect.name": "io.debezium.time.Date"}, 1, "1970-01-02"),
    "map": ({"type": "map", "values": record("R", a="long")}, {"k": {"a": 1}}, {"k": {"a": 1}}),
}
AVRO = record("shop.Pay", **{name: case[0] for name, case in AVRO_CASES.items()})
AVRO_DATA = avro(AVRO, {name: case[1] for name, case in AVRO_CASES.items()})


def test_avro_types():
    expected = {name: case[2] for name, case in AVRO_CASES.items()}
    assert read(saved("AVRO", AVRO), AVRO_DATA) == expected


def test_avro_references_and_namespaces():
    shop = record("Shop", mcc="int") | {"namespace": "a"}
    schema = saved("AVRO", [record("a.Pay", shop="Shop"), "a.Shop"], shop=shop)
    assert (read(schema, b"\0\2"), read(schema, b"\2\2")) == ({"shop": {"mcc": 1}}, {"mcc": 1})
    assert reason(saved("AVRO", record("Pay", shop="Shop")), b"") == "bad_schema"


def test_a_renamed_avro_field_answers_to_the_name_in_the_settings():
    schema = record("Pay", outcome="int")
    schema["fields"][0]["aliases"] = ["status"]
    assert read(saved("AVRO", schema), b"\2") == {"outcome": 1}
    assert read(saved("AVRO", schema), b"\2", {"status"}) == {"status": 1}


def test_avro_that_would_crash_or_hang_its_library():
    chain = saved("AVRO", record("Link", next=["null", "Link"]))
    assert read(chain, b"\2\0") == {"next": {"next": None}}
    assert reason(chain, b"\2" * 1_000_000) == "too_deep"
    assert reason(saved("AVRO", record("Loop", next="Loop")), b"") == "too_deep"
    for nothing in ("null", record("Empty", a="null"), {"type": "fixed", "name": "F", "size": 0}):
        schema = saved("AVRO", {"type": "array", "items": nothing})
        assert (read(schema, b"\0"), reason(schema, avro("long", 2**60))) == ([], "schema_mismatch")
    doubling, wrapped = record("T0", a="null"), "boolean"
    for level in range(1, 31):
        doubling = record(f"T{level}", a=doubling, b=f"T{level - 1}")
        wrapped = record(f"T{level}", a=wrapped)
    assert read(saved("AVRO", doubling), b"") is None
    many = avro("long", 10**6) + bytes(10**6 + 1)
    assert reason(saved("AVRO", {"type": "array", "items": wrapped}), many) == "too_large"
    wide = record("Wide", **{f"f{at}": ["null", "Wide"] for at in range(5000)})
    assert reason(saved("AVRO", wide), b"") == "bad_schema"


@pytest.mark.parametrize("data", [AVRO_DATA[:-1], AVRO_DATA + b"\0", b"", b"\x7e"])
def test_avro_that_does_not_fit(data):
    assert reason(saved("AVRO", AVRO), data) == "schema_mismatch"


SHOP = 'syntax = "proto3"; package a; message Shop { int32 mcc = 1; }'
PROTO = """syntax = "proto3"; package a;
import "dir/shop.proto"; import "confluent/type/decimal.proto"; import "google/type/date.proto";
import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
import "google/protobuf/struct.proto"; import "confluent/meta.proto";
message Pay {
  enum Status { STATUS_UNSPECIFIED = 0; OK = 1; }
  string id = 1; int64 zero = 2; optional double absent = 3; Shop shop = 4; Status label = 5;
  repeated Status seen = 6; map<int32, Shop> shops = 7;
  oneof way { string card = 8; bytes raw = 9; }
  google.protobuf.Timestamp at = 10; google.protobuf.Int32Value wrapped = 11;
  google.type.Date day = 12; google.protobuf.Struct extra = 13; repeated double vector = 14;
  confluent.type.Decimal price = 15 [(confluent.field_meta) = {doc: "cents"}];
  message Link { Link next = 1; }
}
message Other { bool b = 1; }
"""
PROTOBUF = saved("PROTOBUF", PROTO, **{"dir/shop.proto": SHOP})
PAY = {
    "shop": {"mcc": 5},
    "seen": ["OK", 7],
    "shops": {"2": {}},
    "raw": "/w==",
    "at": "2026-10-01T03:04:05Z",
    "wrapped": 0,
    "extra": {"a": [1.5, None], "b": {"c": "x"}},
    "vector": [0.5],
}


@pytest.fixture(scope="module")
def protobuf():
    """Its reader, a message, and its pool."""
    pool, _ = load_schema(PROTOBUF.text, PROTOBUF.references)
    more = {"day": {"year": 2026, "month": 1, "day": 2}, "price": {"value": "BOI=", "scale": 2}}
    message = ParseDict(PAY | more, GetMessageClass(pool.FindMessageTypeByName("a.Pay"))())
    readers = SchemaReaders(Schemas({FRAME: PROTOBUF}), {"id"})
    return readers, b"\0" + message.SerializeToString(), pool


def test_protobuf_types_from_text_and_compiled(protobuf):
    readers, data, pool = protobuf
    expected = PAY | dict.fromkeys(["id", "absent", "label", "card"]) | {"zero": 0, "price": 12.5}
    expected |= {"seen": ["OK", "7"], "shops": {"2": {"mcc": 0}}, "day": "2026-01-02"}
    assert readers.read(FRAME, data) == expected
    shop = pool.FindFileByName("dir/shop.proto")
    main = pool.FindMessageTypeByName("a.Pay").file
    texts = [b64encode(each.serialized_pb).decode() for each in (main, shop)]
    assert (
        read(SavedSchema("PROTOBUF", texts[0], {shop.name: texts[1]}, ""), data, {"id"}) == expected
    )


def test_protobuf_indexes_choose_the_message(protobuf):
    readers, _, _ = protobuf
    assert readers.read(FRAME, b"\2\2\x08\1") == {"b": True}
    assert readers.read(FRAME, b"\4\0\0\x0a\0") == {"next": {"next": None}}
    deep = b""
    for _ in range(500):
        deep = b"\x0a" + bytes([len(deep) % 128 + 128, len(deep) // 128]) + deep
    for data in (b"", b"\2\4", b"\1", b"\xff" * 9, b"\0\xff", b"\4\0\0" + deep):
        with pytest.raises(Rejected, match="does not fit PROTOBUF schema 1"):
            readers.read(FRAME, data)


@pytest.mark.parametrize(
    "text", ["message {", 'import "../../etc/passwd"; message A {}', "message A {" * 5000]
)
def test_bad_protobuf_schemas(text):
    assert reason(saved("PROTOBUF", text), b"\0") == "bad_schema"


DECIMAL = {"title": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "2"}}
JSON = saved(
    "JSON",
    {
        "required": ["n"],
        "properties": {
            "n": {"type": "integer", "title": "date"},
            "price": {"oneOf": [{"type": "null"}, {"$ref": "#/definitions/price"}]},
            "shop": {"$ref": "shop.json"},
            "next": {"$ref": "#"},
        },
        "definitions": {"price": {"type": "number", **DECIMAL}},
    },
    **{"shop.json": {"properties": {"mcc": {"type": "integer"}}}},
)
JSON_DATA = b'{"n": 1, "price": "BOI=", "shop": {"mcc": 5}, "next": {"n": 2, "price": null}}'


def test_json_schema_is_checked_and_converted():
    assert read(JSON, JSON_DATA) == json.loads(JSON_DATA) | {"price": 12.5}
    for data in (b"{}", b"{", b'{"n": 1, "shop": {"mcc": "x"}}', b'{"n": 1, "price": "!"}'):
        assert reason(JSON, data) == "schema_mismatch"
    assert reason(JSON, b'{"n": 1, "next": ' * 200 + b"1" + b"}" * 200) == "too_deep"


def test_json_schemas_that_would_hang_or_reach_out(tmp_path):
    doubling = {f"d{at}": {"allOf": [{"$ref": f"#/$defs/d{at + 1}"}] * 2} for at in range(50)}
    (tmp_path / "local.json").write_text("{}")
    for schema in (
        {"$ref": "#"},
        {"$ref": "#/$defs/d0", "$defs": doubling | {"d50": {}}},
        {"$ref": (tmp_path / "local.json").as_uri()},
        {"type": 7},
    ):
        assert reason(saved("JSON", schema), b"{}") == "bad_schema"
    branching = saved("JSON", {"allOf": [{"properties": {"a": {"$ref": "#"}}}] * 2})
    assert read(branching, b'{"a": {"a": 1}}') == {"a": {"a": 1}}
    assert reason(branching, b'{"a": ' * 30 + b"1" + b"}" * 30) == "too_deep"


def test_the_checks_of_a_whole_record_are_bounded():
    many = json.dumps([1] * 300_000).encode()
    costly = saved("JSON", {"items": {"allOf": [{"minimum": -at} for at in range(5000)]}})
    assert reason(costly, many) == "too_large"
    assert read(costly, json.dumps(["1, " * 300_000]).encode())
    # It could take as many checks only far down.
    branching = {"allOf": [{"properties": {"a": {"$ref": "#"}}}] * 2}
    assert read(saved("JSON", branching), many)


def test_a_schema_may_be_named_in_a_header_and_a_key_may_be_any_bytes():
    pipeline, guid = Pipeline(Settings()), b"\1" + bytes(range(16))
    pipeline.schemas.by_frame = {guid: saved("AVRO", record("R", a="int"))}
    pipeline.schemas.by_frame[FRAME] = saved("AVRO", record("Key", order="long"))
    keys = [FRAME + b"\x12", (9).to_bytes(8), FRAME + b"\xff"]
    batch = pipeline.process([Record(b"\2", key, headers=[(VALUE_HEADER, guid)]) for key in keys])
    assert batch.predictions.ids == [9, keys[1].decode(), "\0\0\0\0\1\\xff"]


EDITS = st.lists(
    st.tuples(st.integers(0, 999), st.integers(0, 3), st.binary(max_size=4)), max_size=3
)


def edited(data, edits):
    for at, length, piece in edits:
        at %= len(data) + 1
        data = data[:at] + piece + data[at + length :]
    return data


def assert_answer_or_reason(pipeline, value):
    """With an id from its key, and no label, so that it goes to the store and is learned later."""
    batch = pipeline.process([Record(value, b"k"), Record(b'{"label": 1}', b"k")])
    assert all(each.reason in REASONS and each.encode() for each in batch.dead_letters)
    assert [*batch.predictions.sources, *(each.source for each in batch.dead_letters)] == [0]


@pytest.fixture(scope="module")
def pipeline():
    made = Pipeline(Settings())
    kinds = [saved("AVRO", AVRO), PROTOBUF, JSON]
    made.schemas.by_frame = {frame_for(id): each for id, each in enumerate(kinds, 1)}
    return made


@pytest.mark.parametrize("id", [1, 2, 3], ids=["avro", "protobuf", "json"])
@settings(max_examples=500)
@given(edits=EDITS)
def test_damaged_records_give_an_answer_or_a_reason(pipeline, protobuf, id, edits):
    data = (AVRO_DATA, protobuf[1], JSON_DATA)[id - 1]
    assert_answer_or_reason(pipeline, frame_for(id) + edited(data, edits))


WORDS = "null long string bytes record enum array map fixed decimal date A shop.Pay # #/items"
KEYS = "type name namespace fields items values symbols size logicalType scale aliases $ref oneOf "
KEYS += "properties title connect.name connect.parameters field keys parameters op after before"
VALUES = st.recursive(
    st.sampled_from(
        [*WORDS.split(), "io.debezium.data.Json", "c", "u", None, True, -1, 2**70, 0.5]
    ),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=4,
)


def with_part_replaced(document, steps, value):
    if not steps or not document or not isinstance(document, dict | list):
        return value
    keys = list(document) if isinstance(document, dict) else range(len(document))
    copy, key = document.copy(), keys[steps[0] % len(keys)]
    copy[key] = with_part_replaced(document[key], steps[1:], value)
    return copy


STEPS = st.lists(st.integers(0, 30), max_size=6)


@pytest.mark.parametrize("kind", ["AVRO", "JSON"])
@settings(max_examples=400)
@given(steps=STEPS, value=VALUES)
def test_damaged_schemas_give_an_answer_or_a_reason(pipeline, kind, steps, value):
    schema, data = (AVRO, AVRO_DATA) if kind == "AVRO" else (json.loads(JSON.text), JSON_DATA)
    text = json.dumps(with_part_replaced(schema, steps, value))
    references = JSON.references if kind == "JSON" else {}
    pipeline.schemas.by_frame[frame_for(9)] = SavedSchema(kind, text, references, "")
    assert_answer_or_reason(pipeline, frame_for(9) + data)


@pytest.mark.parametrize(("parses", "count"), [(True, 300), (False, 15)])
def test_damaged_descriptors_give_an_answer_or_a_reason(pipeline, protobuf, parses, count):
    """All that do not parse go the same slow way: to the compiler, as if they were source."""
    (_, data, pool), rng = protobuf, random.Random(0)
    main = pool.FindMessageTypeByName("a.Pay").file.serialized_pb
    shop = b64encode(pool.FindFileByName("dir/shop.proto").serialized_pb).decode()
    while count:
        edits = [(rng.randrange(len(main)), 1, rng.randbytes(1)) for _ in range(rng.randint(1, 3))]
        text = b64encode(edited(main, edits)).decode()
        if bool(_parse(text)) == parses:
            schema = SavedSchema("PROTOBUF", text, {"dir/shop.proto": shop}, "")
            pipeline.schemas.by_frame[frame_for(9)], count = schema, count - 1
            assert_answer_or_reason(pipeline, frame_for(9) + data)


@settings(max_examples=400)
@given(steps=STEPS, value=VALUES)
def test_damaged_envelopes_give_an_outcome(pipeline, steps, value):
    day = {"field": "day", "type": "int32", "name": "io.debezium.time.Date"}
    envelope = {
        "schema": {
            "type": "struct",
            "fields": [{"field": "after", "type": "struct", "fields": [day]}],
        },
        "payload": {"op": "c", "before": None, "after": {"day": 1, "tags": ["a"], "label": None}},
    }
    damaged = json.dumps(with_part_replaced(envelope, steps, value)).encode()
    counts = pipeline.process([Record(damaged, json.dumps(value).encode())]).counts
    assert (
        sum(n for (kind, _), n in counts.items() if kind in ("event", "label", "change", "invalid"))
        == 1
    )


def test_a_schema_is_not_compiled_again_for_each_batch_while_labels_are_awaited(monkeypatch):
    compiled, compile = [], schemas._compile
    monkeypatch.setattr(schemas, "_compile", lambda *given: compiled.append(1) or compile(*given))
    pipeline = Pipeline(Settings())
    pipeline.schemas.by_frame = {FRAME: saved("AVRO", record("R", a="int"))}
    for at in range(10):
        assert len(pipeline.process([Record(FRAME + b"\2", offset=at)]).predictions) == 1
    assert len(compiled) == 2  # for the events, and for the search for their label
