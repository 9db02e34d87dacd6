import hashlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ketflow.data.columns import MAX_FEATURES
from ketflow.data.nesting import MAX_DEPTH, MAX_NAME_LENGTH
from ketflow_services.classifier.dead_letters import REASONS, DeadLetter
from ketflow_services.classifier.decode import RecordDecoder, Topics
from ketflow_services.classifier.events import MAX_ID_LENGTH, Event, Record
from ketflow_services.classifier.pipeline import rules_of
from ketflow_services.classifier.results import BatchResult
from ketflow_services.formats.errors import Rejected
from ketflow_services.settings import Settings
from tests.support.events import read_original


def decode(value, ignore=(), label_only=False, names=("id", "label", "features"), **position):
    value = value if isinstance(value, bytes) else json.dumps(value).encode()
    id, label, features = names
    rules = rules_of(Settings(id=id, label=label, features=features, ignore=ignore))
    decoder, result = RecordDecoder(rules, Topics("" if label_only else None)), BatchResult()
    for _, event in decoder.events([Record(value, **position)], result):
        if event.problem:
            raise Rejected(*event.problem)
        return Event(event.id, event.features, event.label)
    [letter] = result.dead_letters
    raise Rejected(letter.reason, letter.detail)


def nested(depth):
    return b'{"id": 1, "trace": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


@pytest.mark.parametrize(
    ("written", "event"),
    [
        ({"id": "e1", "features": {"a": 1.5, "b": "x"}}, Event("e1", {"a": 1.5, "b": "x"})),
        ({"id": "e2", "features": {"a": 1}, "label": "ok"}, Event("e2", {"a": 1}, "ok")),
        ({"id": "e1", "label": "ok"}, Event("e1", None, "ok")),
        ({"id": "e1", "features": None, "label": False}, Event("e1", None, False)),
        ({"id": "e3", "a": 1, "b": None, "label": 0}, Event("e3", {"a": 1, "b": None}, 0)),
        ({"id": 4, "features": {}, "label": None}, Event(4, {})),
        ({"id": 4, "a": 1, "label": " "}, Event(4, {"a": 1})),
        ({"id": 5, "features": {"a": 1}, "at": 9, "tags": [{"b": 2}]}, Event(5, {"a": 1})),
        (b'{"id": 6, "a": NaN, "b": -Infinity, "c": 1e999}', Event(6, dict.fromkeys("abc"))),
        (b'{"id": 7, "a": "NaN, Infinity", "label": NaN}', Event(7, {"a": "NaN, Infinity"})),
        (b'\xef\xbb\xbf{"id": 8, "a": 1}\r\n', Event(8, {"a": 1})),
        ({"id": 2**70, "a": 2**70}, Event(2**70, {"a": 2**70})),
        ({"id": 9, "features": {"a": {"b": 1}, "c": ["x"]}}, Event(9, {"a.b": 1, "c": ("x",)})),
        ({"id": 9, "a": {"b": 1}}, Event(9, {"a.b": 1})),
        (nested(MAX_DEPTH), Event(1, {})),
    ],
)
def test_forms_of_event(written, event):
    assert decode(written) == event


def test_field_names_can_be_set():
    names = ("uid", "y", "payload")
    assert decode({"uid": 1, "payload": {"a": 1}, "y": 2}, names=names) == Event(1, {"a": 1}, 2)
    assert decode({"uid": 1, "id": 3, "label": 4}, names=names) == Event(1, {"id": 3, "label": 4})


def test_ignored_features_are_left_out_even_if_nested():
    assert decode({"id": 1, "a": 1, "raw": {"b": [1]}}, ignore=["raw"]) == Event(1, {"a": 1})
    assert decode({"id": 1, "features": {"a": 1, "b": 2}}, ignore=["b"]) == Event(1, {"a": 1})


def test_only_ignored_fields_beside_an_id_and_a_label_make_a_late_label():
    assert decode({"id": 1, "a": 1, "label": "ok"}, ignore=["a"]) == Event(1, None, "ok")
    assert decode({"a": 1, "label": "ok"}, ignore=["a"]) == Event(0, {}, "ok")
    assert decode({"id": 1, "a": 1}, ignore=["a"]) == Event(1, {})
    assert decode({"id": 1, "features": {"a": 1}, "label": 0}, ignore=["a"]) == Event(1, {}, 0)


def test_a_label_topic_holds_only_labels():
    written = {"id": 1, "label": "ok", "reviewer": "r7", "features": {"a": 1}}
    assert decode(written, label_only=True) == Event(1, None, "ok")
    with pytest.raises(Rejected, match="no label"):
        decode({"id": 1, "a": 1}, label_only=True)


def test_without_an_id_the_key_serves_and_then_the_position():
    assert decode({"id": "own", "a": 1}, key=b"k").id == "own"
    assert decode({"a": 1}, key=b"k", offset=7).id == "k"
    assert decode({"label": 1}, key=b"k").id == "k"
    assert decode({"id": None, "a": 1}, offset=7).id == 7
    assert decode({"a": 1}, partition=2, offset=7).id == "2:7"
    assert decode({"a": 1}, key=b"\xff").id != decode({"a": 1}, key=b"\xfe").id


@pytest.mark.parametrize(
    ("written", "reason"),
    [
        (b"", "invalid_json"),
        (b'{"a": 1', "invalid_json"),
        (b'{"a": 1}{"a": 2}', "invalid_json"),
        (b'{"a": ' + b"9" * 5000 + b"}", "invalid_json"),
        (b'{"a": "\xff"}', "invalid_utf8"),
        (b'{"\xc3": 1}', "invalid_utf8"),
        (b'{"a": "\\ud800"}', "invalid_utf8"),
        ('{"a": 1}'.encode("utf-16"), "invalid_utf8"),
        (b"[]", "not_an_object"),
        (b"null", "not_an_object"),
        (b"NaN", "not_an_object"),
        (nested(MAX_DEPTH + 1), "too_deep"),
        (b"[" * 500_000, "too_deep"),
        ({"features": {"a": {"b": 1}, "a.b": 2}}, "name_clash"),
        ({"features": [1, 2]}, "bad_features"),
        ({"features": '{"a": 1}'}, "bad_features"),
        ({"n" * (MAX_NAME_LENGTH + 1): 1}, "bad_features"),
        (dict.fromkeys(range(MAX_FEATURES + 1), 1), "too_many_features"),
        ({"a": "x" * (1 << 20)}, "too_large"),
        ({"id": "x" * (MAX_ID_LENGTH + 1), "a": 1}, "bad_id"),
        ({"id": {"a": 1}, "a": 1}, "bad_id"),
        ({"id": True, "a": 1}, "bad_id"),
        ({"label": "ok"}, "bad_id"),
        ({"a": 1, "label": ["ok"]}, "bad_label"),
        ({"a": 1, "label": {"b": 1}}, "bad_label"),
        ({"a": 1, "label": 2**64}, "bad_label"),
        ({"a": 1, "label": "x" * 1000}, "bad_label"),
        ({}, "empty_event"),
        ({"id": 1, "label": None}, "empty_event"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_records_are_rejected_with_a_reason(written, reason):
    with pytest.raises(Rejected) as caught:
        decode(written)
    assert caught.value.reason == reason


def test_limits_are_inclusive():
    features = dict.fromkeys(map(str, range(MAX_FEATURES - 1)), 1) | {"n" * MAX_NAME_LENGTH: 1}
    event = decode({"id": "x" * MAX_ID_LENGTH, "features": features})
    assert len(event.features) == MAX_FEATURES


@pytest.mark.parametrize("original", [b"", b"{broken", "città".encode(), b"\xff\x00"], ids=repr)
def test_a_dead_letter_gives_back_its_original(original):
    record = Record(original, topic="events", partition=3, offset=9)
    encoded = DeadLetter(0, "invalid_json", "why", record).encode()
    assert read_original(encoded) == original
    place = {"reason": "invalid_json", "topic": "events", "partition": 3, "offset": 9}
    assert place.items() <= json.loads(encoded).items()


@pytest.mark.parametrize("byte", [b"\x00", b"\xff", b'"'], ids=repr)
def test_a_dead_letter_always_fits(byte):
    original = byte * 5_000_000
    encoded = DeadLetter(0, "too_large", "\x00" * 10**6, Record(original)).encode()
    letter = json.loads(encoded)
    assert len(encoded) < 100_000
    assert (letter["cut"], letter["length"]) == (True, len(original))
    assert letter["sha256"] == hashlib.sha256(original).hexdigest()
    assert read_original(encoded) is None


def test_other_bytes_are_not_read_as_a_dead_letter():
    with pytest.raises(ValueError, match="missing required field"):
        read_original(b'{"id": 1}')


PIECES = [
    *(b'{ } [ ] , : " \\ - . e 0 1 null true NaN Infinity 1e999 \\ud800 \xff \xc3 \x00'.split()),
    *(b'"id": "label": "features": "a": {"a":1} 18446744073709551616'.split()),
]


@settings(max_examples=1000)
@given(
    st.sampled_from([b'{"id": "e1", "features": {"a": 1.5, "b": "x"}, "label": 1}', b'{"a": 1}']),
    st.lists(st.tuples(st.integers(0, 60), st.integers(0, 4), st.sampled_from(PIECES)), max_size=3),
)
def test_damaged_events_give_an_event_or_a_reason(value, edits):
    for at, length, piece in edits:
        value = value[:at] + piece + value[at + length :]
    try:
        event = decode(value)
    except Rejected as error:
        assert error.reason in REASONS
        assert (
            read_original(DeadLetter(0, error.reason, str(error), Record(value)).encode()) == value
        )
    else:
        assert type(event.id) in (str, int, float)
        assert not any(isinstance(cell, list | dict) for cell in (event.features or {}).values())
