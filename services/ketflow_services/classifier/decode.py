"""Turns records' bytes into events. What is no event is counted, or becomes a dead letter."""

from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ketflow.data.values import read_label
from ketflow_services.classifier.changes import ChangeRules, is_change
from ketflow_services.classifier.chunks import Chunk, in_chunks, merged
from ketflow_services.classifier.dead_letters import DeadLetter
from ketflow_services.classifier.events import (
    SOURCE_HEADER,
    Event,
    EventRules,
    RecordLike,
    UnreadableValue,
    may_be_envelope,
    named_fields,
)
from ketflow_services.classifier.predictions import decode_prediction
from ketflow_services.classifier.results import BatchResult
from ketflow_services.classifier.usual_shapes import UsualShapes
from ketflow_services.formats.connect import is_connect, payload_of
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.framing import split_value
from ketflow_services.formats.json import read_json
from ketflow_services.formats.schemas import SchemaReaders, Schemas
from ketflow_services.saved.snapshot import SavedRules

# The columns of this much JSON stay in the processor's cache.
_CHUNK_BYTES = 1 << 20
_FEWEST_FOR_SHAPES = 4
# Finding a shape takes many times the memory of its record.
_MOST_SHAPED_BYTES = 256 << 10

_Cell = bool | int | float | str | None
_decode_shallow = msgspec.json.Decoder(dict[str, _Cell | dict[str, _Cell]]).decode
"""It proves that no feature is nested, for less than a look at each would cost."""


@dataclass(frozen=True)
class Topics:
    """Records of any other topic are events."""

    labels: str | None = None
    predictions: str | None = None
    """The scorers', which a learner reads."""


class RecordDecoder:
    def __init__(
        self,
        rules: SavedRules,
        topics: Topics,
        declared: Collection[str] = (),
        schemas: Schemas | None = None,
    ) -> None:
        """`declared` are the names under which the model has types."""
        self._readers = readers = SchemaReaders(schemas or Schemas(), named_fields(rules, declared))
        self._rules = EventRules(rules, declared, readers)
        self._row_rules = EventRules(rules, declared, readers, is_enveloped=True)
        # In a database's table, a column called features is one like any other.
        table = replace(rules, features="") if rules.features == "features" else rules
        self._change_rules = ChangeRules(EventRules(table, declared, readers, is_enveloped=True))
        self._max_bytes, self._topics = rules.max_event_bytes, topics
        self._usual = UsualShapes(self._rules)

    def chunks(self, records: Sequence[RecordLike], result: BatchResult) -> Iterator[Chunk]:
        """What `events` gives, with the features in tables."""
        if len(records) < _FEWEST_FOR_SHAPES:
            yield from in_chunks(self.events(records, result))
            return
        max_bytes, topics = min(self._max_bytes, _MOST_SHAPED_BYTES), self._topics
        values = [
            value
            if (value := each.value)
            and len(value) <= max_bytes
            and each.topic != topics.predictions
            and not (each.headers and split_value(value, each.headers))
            else b""
            for each in records
        ]
        on_label_topic = np.zeros(len(records), bool)
        if topics.labels is not None:
            on_label_topic[:] = [each.topic == topics.labels for each in records]
        start, ends = 0, list(accumulate(map(len, values)))
        while start < len(records):
            part = slice(start, bisect(ends, ends[start] + _CHUNK_BYTES))
            chunks, others = self._usual.read(records, start, values[part], on_label_topic[part])
            start = part.stop
            if others:
                chunks.append(rest := Chunk.take(self.events(records, result, others)))
                if rest.is_full:
                    start = rest.sources[-1] + 1
                    chunks = [each.before(start) for each in chunks]
            yield merged(chunks)

    def events(
        self,
        records: Sequence[RecordLike],
        result: BatchResult,
        sources: Iterable[int] | None = None,
    ) -> Iterator[tuple[int, Event]]:
        """Each event or late label beside its source. The other records go into `result`."""
        labels, predictions = self._topics.labels, self._topics.predictions
        read, max_bytes, is_shallow = self._rules.read, self._max_bytes, True
        for source in range(len(records)) if sources is None else sources:
            record = records[source]
            value, topic = record.value, record.topic
            if value is None:
                result.counts["tombstone", "skipped"] += 1
                continue
            if topic == predictions:
                self._read_prediction(source, value, record, result)
                continue
            try:
                if len(value) > max_bytes:
                    raise Rejected("too_large", f"it is over the limit of {max_bytes} bytes")
                is_framed = record.headers and split_value(value, record.headers)
                # After one record that is not shallow JSON, the others probably are not either.
                if is_shallow and not is_framed:
                    try:
                        fields = _decode_shallow(value)
                    except (msgspec.DecodeError, UnicodeDecodeError):
                        is_shallow = False
                        fields = self._decode(value, record)
                else:
                    is_shallow, fields = False, self._decode(value, record)
                if not may_be_envelope(fields):
                    yield source, read(fields, record, is_shallow, topic == labels)
                elif unwrapped := self._unwrap(fields, record, topic == labels):
                    yield source, unwrapped
                else:
                    result.counts["change", "skipped"] += 1
            except Rejected as error:
                result.reject(DeadLetter(source, error.reason, str(error), record))

    def _decode(self, value: bytes, record: RecordLike) -> dict[str, Any]:
        if type(value) is UnreadableValue:
            detail = "the Kafka client could not decode the batch that holds it"
            raise Rejected("unreadable", detail)
        framed = split_value(value, record.headers)
        return _as_object(self._readers.read(*framed) if framed else read_json(value))

    def _unwrap(self, fields: dict[str, Any], record: RecordLike, is_label: bool) -> Event | None:
        rules = self._rules
        if is_connect(fields):
            if (payload := payload_of(fields)) is None:  # A tombstone, from an older converter.
                return None
            fields, rules = _as_object(payload), self._row_rules
        if is_change(fields):
            return self._change_rules.read(fields, record, is_label)
        rules.prefer_own_columns(fields)
        return rules.read(fields, record, False, is_label)

    def _read_prediction(
        self, source: int, message: bytes, record: RecordLike, result: BatchResult
    ) -> None:
        origin = dict(record.headers or ()).get(SOURCE_HEADER)
        try:
            if framed := split_value(message, None):
                message = msgspec.json.encode(self._readers.read(*framed))
            prediction = decode_prediction(message)
            predicted = read_label(prediction.prediction)
            if b'"reasons"' in message:  # It may be kept for as long as its event waits.
                message = msgspec.json.encode(prediction)
        except (msgspec.DecodeError, ValueError, RecursionError):
            origin = None
        result.counts["prediction", "read" if origin else "skipped"] += 1
        if origin:
            result.scorer_predictions.append(predicted)
            result.scorer_messages.append((source, origin.decode(errors="replace"), message))


def _as_object(value: object) -> dict[str, Any]:
    if type(value) is not dict:
        raise Rejected("not_an_object", "an event is a JSON object, or a record of fields")
    return value
