"""Nested events, envelopes and keys give what the same rows give as flat JSON."""

import json
from base64 import b64encode

import pytest

from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.saved.snapshot import SavedArrival, SavedArrivals
from ketflow_services.settings import Settings
from tests.support.events import as_records, labelled_events, outputs, parsed

ROWS = [{"id": e["id"], **e["features"], "status": e["label"]} for e in labelled_events(450)]


def run(events, batch_size=None, **settings):
    pipeline = Pipeline(Settings(**settings))
    records = events if isinstance(events[0], Record) else as_records(events)
    written = outputs(pipeline, records, batch_size)
    assert not written["dead_letters"]
    return [message for _, message in written["predictions"]], pipeline


def change(op, after=None, before=None):
    return {"before": before, "after": after, "source": {"connector": "x", "ts_ms": 5}, "op": op}


def connect(payload, **schema):
    return {"schema": {"type": "struct", **schema}, "payload": payload}


def keyed(*pairs):
    return [
        Record(json.dumps(value).encode(), json.dumps(key).encode(), offset=at)
        for at, (key, value) in enumerate(pairs)
    ]


@pytest.mark.parametrize("batch_size", [7, None])
def test_every_setting_takes_a_path(batch_size):
    def both(at, row):
        extras = {"at": 1_790_000_000 + 600 * at, "w": 1 + at % 3}
        body = {"pay": {"x": row["x"], "shop": {"mcc": at % 7, "leak": row["status"]}}}
        flat = {"id": row["id"], "pay.x": row["x"], "pay.shop.mcc": at % 7, "label": row["status"]}
        deep = {"meta": {"id": row["id"], **extras}, "body": {"data": body | {"y": row["status"]}}}
        return flat | {"meta.at": extras["at"], "w": extras["w"]}, deep

    flat, deep = zip(*map(both, range(len(ROWS)), ROWS), strict=True)
    shared = {"time": "meta.at", "field": {"pay.shop.mcc": "category"}}
    paths = {"id": "meta.id", "features": "body.data", "label": "body.data.y", "weight": "meta.w"}
    for ignore in ("pay.shop.leak", "body.data.pay.shop.leak"):
        found, _ = run(deep, batch_size, ignore=(ignore,), **paths, **shared)
        assert found == run(flat, weight="w", **shared)[0]


def test_a_nested_late_label_joins_and_sets_wait_with_their_event():
    events = [{"m": {"id": r["id"]}, "pay": {"x": r["x"]}, "tags": [r["city"], "a"]} for r in ROWS]
    labels = [{"m": {"id": r["id"], "y": r["status"]}} for r in ROWS]
    answers, late = run([*events, *labels], id="m.id", label="m.y")
    assert (len(answers), late.counts["label", "joined"]) == (len(ROWS), len(ROWS))
    assert late.model.feature_names == ("pay.x", "tags")
    scorer = Pipeline(Settings(id="m.id", label="m.y"), role="scorer")
    assert len(scorer.process(as_records([events[0], labels[0]])).predictions) == 1


@pytest.mark.parametrize(
    ("wrap", "prefix"),
    [
        (connect, ""),
        (connect, "payload."),
        (lambda row: change("c", row), ""),
        (lambda row: change("r", json.dumps(row)), "after."),
        (lambda row: connect(change("r", row)), ""),
        (lambda row: connect(change("c", row)), "payload.after."),
    ],
)
def test_an_envelope_gives_the_predictions_of_its_row(wrap, prefix):
    settings = {"label": f"{prefix}status", "id": f"{prefix}id", "ignore": (f"{prefix}noise",)}
    if prefix:
        settings["features"] = prefix[:-1]
    found, _ = run(list(map(wrap, ROWS)), **settings)
    assert found == run(ROWS, label="status", ignore=("noise",))[0]


def test_a_type_is_declared_by_the_whole_path_and_the_model_keeps_it(tmp_path):
    events = [connect(change("c", row | {"mcc": at % 5})) for at, row in enumerate(ROWS)]
    settings = {"label": "status", "time": "source.ts_ms"}
    _, first = run(events, field={"payload.after.mcc": "category"}, **settings)
    first.model.save(tmp_path / "model")
    _, second = run(events, model=tmp_path / "model", **settings)
    for pipeline in (first, second):
        types = {each["name"]: each["type"] for each in pipeline.model.describe()["fields"]}
        assert (types["payload.after.mcc"], types["source.ts_ms"]) == ("category", "time")
        assert "mcc" not in types and not pipeline.field_notes.take(is_last=True)


@pytest.mark.parametrize("has_before", [False, True])
def test_an_update_that_fills_in_the_label_is_a_late_label(has_before):
    changes, plain = [], []
    for row in ROWS:
        new = row | {"status": None}
        touched, settled = new | {"x": 99}, row | {"x": 99, "leak": row["status"]}
        changes += [change("c", new), change("u", touched, new if has_before else None)]
        changes += [change("u", settled, touched if has_before else None)]
        changes += [change("u", settled, settled if has_before else None), change("d", None, row)]
        plain += [new, {"id": row["id"], "status": row["status"]}]
    found, pipeline = run([*changes, None, change("t")], label="status")
    expected, reference = run(plain, label="status")
    assert found == expected and pipeline.model.to_bytes() == reference.model.to_bytes()
    n_repeated = 0 if has_before else len(ROWS)
    assert pipeline.counts["label", "repeated"] == n_repeated
    assert pipeline.counts["change", "skipped"] == 3 * len(ROWS) - n_repeated + 1


@pytest.mark.parametrize(
    ("key", "id"),
    [
        ({"id": "t9"}, "t9"),
        ({"order": 9}, 9),
        ({"id": "t9", "region": "eu"}, "t9"),
        ({"shop": "a", "order": 9}, '{"order":9,"shop":"a"}'),
        (connect({"order": "t9"}), "t9"),
        ("t9", "t9"),
        ({}, "{}"),
    ],
)
def test_a_struct_key_gives_the_id(key, id):
    batch = Pipeline(Settings()).process(keyed((key, {"x": 1}), (None, {"id": id, "label": 1})))
    assert ([each["id"] for each in parsed(batch)], batch.counts["label", "joined"]) == ([id], 1)


def test_a_row_is_named_by_its_whole_primary_key_which_is_no_feature():
    def pair(op, key, **row):
        return key, change(op, key | row)

    one, other = {"id": 1, "shop": "a"}, {"id": 1, "shop": "b"}
    records = keyed(pair("c", one, x=1), pair("c", other, x=2), pair("u", one, x=1, label="ok"))
    _, pipeline = run(records)
    assert (pipeline.waiting, pipeline.counts["label", "joined"]) == (1, 1)
    rows = [
        pair("c", {"order": at}, x=row["x"], label=row["status"]) for at, row in enumerate(ROWS)
    ]
    assert run(keyed(*rows))[1].model.feature_names == ("x",)


def test_connects_logical_types_need_no_guessing():
    def field(name, kind, logical=None, **more):
        return {"field": name, "type": kind, "name": logical, **more}

    amount = b64encode((-1250).to_bytes(2, signed=True)).decode()
    own, debezium = "org.apache.kafka.connect.data.", "io.debezium."
    cases = [
        (field("a", "bytes", own + "Decimal", parameters={"scale": "2"}), amount, -12.5),
        (field("b", "bytes", own + "Decimal", parameters={"scale": "2"}), 3.5, 3.5),
        (field("c", "int32", debezium + "time.Date"), 20_727, "2026-10-01"),
        (field("d", "int64", own + "Timestamp"), 1000, "1970-01-01T00:00:01Z"),
        (field("e", "int64", debezium + "time.MicroTimestamp"), 10**6, "1970-01-01T00:00:01"),
        (field("f", "int64", debezium + "time.NanoTime"), 3600 * 10**9, "01:00:00"),
        (field("g", "int64", debezium + "time.MicroTimestamp"), 2**63 - 1, None),
        (
            field("h", "struct", debezium + "data.VariableScaleDecimal"),
            {"scale": 1, "value": amount},
            -125,
        ),
        (field("i", "string", debezium + "data.Json"), '{"j": 1}', {"j": 1}),
        (field("k", "array", items=field("", "int32", own + "Date")), [0, None], ["1970-01-01"]),
        (
            field("l", "map", keys={"type": "int32"}, values={"type": "string"}),
            [[1, "x"]],
            {"1": "x"},
        ),
    ]
    schema = [field("after", "struct", fields=[each for each, _, _ in cases])]
    written, meant = ({case[0]["field"]: case[at] for case in cases} for at in (1, 2))
    pipeline = Pipeline(Settings())
    records = as_records([connect(change("c", written), fields=schema), meant])
    (_, found), (_, expected) = pipeline._decoder.events(records, None)
    assert found.features == expected.features

    wrong = connect(change("c", {"d": "x" * 100_000}), fields=schema)
    batch = pipeline.process(as_records([wrong, connect({"a": 1}, fields=[1])]))
    assert [each.reason for each in batch.dead_letters] == ["schema_mismatch", "bad_schema"]


def decoded(event, **settings):
    [(_, found)] = Pipeline(Settings(**settings))._decoder.events(as_records([event]), None)
    return found.id, found.features, found.label


def test_a_label_is_found_beside_a_large_json_column_that_has_not_changed():
    column = {"field": "cart", "type": "string", "name": "io.debezium.data.Json"}
    update = change("u", {"id": 1, "cart": "__debezium_unavailable_value", "label": "ok"})
    event = connect(update, fields=[{"field": "after", "type": "struct", "fields": [column]}])
    assert decoded(event) == (1, None, "ok")


@pytest.mark.parametrize("wrap", [connect, lambda row: change("c", row)])
def test_a_rows_own_column_may_be_called_payload(wrap):
    row = {"id": 1, "a": 3, "payload": {"status": "fraud", "b": 4}}
    assert decoded(wrap(row), label="payload.status") == (1, {"a": 3, "payload.b": 4}, "fraud")
    assert decoded(wrap(row), ignore=("payload",)) == (1, {"a": 3}, None)


def test_a_tables_column_may_be_called_features():
    row = {"id": 1, "a": 3, "features": ["pool"]}
    assert decoded(change("c", row)) == (1, {"a": 3, "features": ("pool",)}, None)


def test_a_label_within_a_list_is_not_left_as_a_feature():
    event = {"id": 1, "reviews": [{"verdict": "bad", "by": "x"}]}
    assert decoded(event, label="reviews.verdict") == (1, {"reviews.by": ("x",)}, None)


def test_a_document_of_mongodb():
    document = {"_id": {"$oid": "a1"}, "n": {"$numberLong": "7"}, "at": {"$date": 1000}}
    event = change("c", json.dumps(document | {"label": {"$numberLong": "1"}}))
    assert decoded(event) == ("a1", {"n": 7, "at": "1970-01-01T00:00:01Z"}, 1)


def test_fields_that_only_have_an_envelopes_names_are_features():
    rows = [{"op": "c", "after": 3, "before": 2}, {"schema": "v2", "payload": {"a": 1}}]
    assert len(run(rows)[0]) == 2


def test_framing_without_a_registry_names_the_setting():
    [letter] = Pipeline(Settings()).process([Record(b"\0\0\0\0\7\2")]).dead_letters
    assert letter.reason == "no_registry"
    assert "schema 7" in letter.detail and "--schema-registry" in letter.detail


def test_waiting_events_of_format_1_join_labels_that_have_the_same_struct_key():
    pipeline = Pipeline(Settings())
    pipeline._store_arrivals(
        SavedArrivals([SavedArrival('{"id": "t9"}', b"\x80", None, "", b"", 0)], {})
    )
    assert pipeline.process(keyed(({"id": "t9"}, {"label": 1}))).counts["label", "joined"] == 1
