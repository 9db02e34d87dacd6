"""Turns records' bytes into events. What is no event is counted, or becomes a dead letter."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ketflow.data.values import read_label
from ketflow_services.classifier.dead_letters import DeadLetter
from ketflow_services.classifier.events import (
    CONTAINERS,
    SOURCE_HEADER,
    Event,
    EventRules,
    RecordLike,
    Rejected,
    UnreadableValue,
)
from ketflow_services.classifier.predictions import decode_prediction
from ketflow_services.classifier.results import BatchResult
from ketflow_services.saved.snapshot import SavedRules

MAX_NESTING = 32

_TOO_DEEP = f"it nests deeper than the limit of {MAX_NESTING}"
_Cell = bool | int | float | str | None
_decode_shallow = msgspec.json.Decoder(dict[str, _Cell | dict[str, _Cell]]).decode


@dataclass(frozen=True)
class Topics:
    """Records of any other topic are events."""

    labels: str | None = None
    predictions: str | None = None
    """The scorers', which a learner reads."""


class RecordDecoder:
    def __init__(self, rules: SavedRules, topics: Topics) -> None:
        self._rules = EventRules(rules)
        self._max_bytes, self._topics = rules.max_event_bytes, topics

    def events(
        self, records: Sequence[RecordLike], result: BatchResult
    ) -> Iterator[tuple[int, Event]]:
        """Each event or late label beside its index. The other records go into `result`."""
        labels, predictions = self._topics.labels, self._topics.predictions
        read, max_bytes = self._rules.read, self._max_bytes
        for source, record in enumerate(records):
            value, topic = record.value, record.topic
            if value is None:
                result.counts["tombstone", "skipped"] += 1
            elif topic == predictions:
                _read_prediction(source, value, record, result)
            else:
                try:
                    fields, is_shallow = decode_json(value, max_bytes)
                    yield source, read(fields, record, len(value), is_shallow, topic == labels)
                except Rejected as error:
                    result.reject(DeadLetter(source, error.reason, str(error), record))


def decode_json(value: bytes, max_bytes: int) -> tuple[dict[str, Any], bool]:
    """An object's fields, and whether they are known to be cells or flat objects of cells.

    Raises `Rejected`, and nothing else, whatever the bytes.
    """
    if len(value) > max_bytes:
        raise Rejected("too_large", f"it is over the limit of {max_bytes} bytes")
    try:
        return _decode_shallow(value), True
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _decode_unusual(value), False


def _read_prediction(source: int, message: bytes, record: RecordLike, result: BatchResult) -> None:
    origin = dict(record.headers or ()).get(SOURCE_HEADER)
    try:
        predicted = read_label(decode_prediction(message).prediction)
    except (msgspec.DecodeError, ValueError, RecursionError):
        origin = None
    result.counts["prediction", "read" if origin else "skipped"] += 1
    if origin:
        result.scorer_predictions.append(predicted)
        result.scorer_messages.append((source, origin.decode(errors="replace"), message))


def _decode_unusual(value: bytes) -> dict[str, Any]:
    """For what the typed decoder refuses: bare NaN and Infinity, nested fields, and bad input."""
    if isinstance(value, UnreadableValue):
        raise Rejected("unreadable", "the Kafka client could not decode the batch that holds it")
    try:
        parsed = json.loads(value.decode().removeprefix("\ufeff"))
        # Encoding turns NaN and Infinity into null, and refuses an unpaired surrogate.
        fields = msgspec.json.decode(msgspec.json.encode(parsed))
    except UnicodeError as error:
        raise Rejected("invalid_utf8", str(error)) from None
    except (ValueError, msgspec.DecodeError) as error:
        raise Rejected("invalid_json", str(error)) from None
    except RecursionError:
        raise Rejected("too_deep", _TOO_DEEP) from None
    if value.count(b"{") + value.count(b"[") > MAX_NESTING:
        _check_nesting(fields)
    if not isinstance(fields, dict):
        raise Rejected("not_an_object", "an event is a JSON object")
    return fields


def _check_nesting(document: Any) -> None:
    level = [document]
    for _ in range(MAX_NESTING + 1):
        if not (level := [each for each in level if type(each) in CONTAINERS]):
            return
        level = [item for each in level for item in (each.values() if type(each) is dict else each)]
    raise Rejected("too_deep", _TOO_DEEP)
