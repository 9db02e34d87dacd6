"""A batch's predictions, dead letters and alerts as messages that their topics will accept."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from operator import itemgetter

import msgspec

from ketflow_services.classifier.events import SOURCE_HEADER, source_of
from ketflow_services.classifier.predictions import decode_explained
from ketflow_services.classifier.results import BatchResult
from ketflow_services.formats.framing import VALUE_HEADER
from ketflow_services.kafka.limits import TopicLimits, envelope_bytes
from ketflow_services.kafka.port import ConsumerRecord, Message, Partition
from ketflow_services.logs import fields
from ketflow_services.serve.context import ServiceContext

log = logging.getLogger(__name__)

# An answer must fit in a record however large its event's key and headers were.
_MAX_COPIED_BYTES = 256 << 10

Outputs = dict[str, Iterable[Message]]
"""By topic."""


def outputs_of(
    batch: BatchResult,
    records: Sequence[ConsumerRecord],
    context: ServiceContext,
    *,
    name_sources: bool = False,
    answered: Mapping[Partition, int] = {},
) -> Outputs:
    """Records before the positions in `answered` have had their answer from a scorer."""

    def is_answered(record: ConsumerRecord) -> bool:
        return record.offset < answered.get(Partition(record.topic, record.partition), 0)

    names, limits = context.names, context.limits
    sources = [records[i] for i in batch.predictions.sources]
    values = batch.predictions.messages()
    if answered:
        is_due = [not is_answered(record) for record in sources]
        sources, values = list(compress(sources, is_due)), list(compress(values, is_due))
    topic = limits[names.predictions]
    as_output = context.as_output or bytes
    # Most need no more than their event's key.
    room = -1 if context.as_output or topic.needs_key else min(topic.max_bytes, _MAX_COPIED_BYTES)
    predictions = [
        _answer(record, value, topic, as_output)
        if record.headers or len(record.key or b"") + len(value) > room
        else (record.key, value, ())
        for record, value in zip(sources, values, strict=True)
    ]
    if name_sources:
        predictions = [
            (key, value, [*headers, (SOURCE_HEADER, source_of(record).encode())])
            for (key, value, headers), record in zip(predictions, sources, strict=True)
        ]
    return {
        names.predictions: predictions,
        names.dead_letters: [
            _answer(records[letter.source], letter.encode(), limits[names.dead_letters])
            for letter in batch.dead_letters
            if letter.reason == "too_many_classes" or not is_answered(records[letter.source])
        ],
        names.alerts: [
            (_own_key(records[alert.source], limits[names.alerts]), alert.encode(), ())
            for alert in batch.alerts
        ],
    }


def _answer(
    record: ConsumerRecord,
    value: bytes,
    topic: TopicLimits,
    as_output: Callable[[bytes], bytes] | None = None,
) -> Message:
    """`as_output` is for a prediction."""
    key, headers = record.key, record.headers
    if headers and as_output:  # The event's schema is not that of its prediction.
        headers = [each for each in headers if each[0] != VALUE_HEADER]
    copied = envelope_bytes(key, headers)
    if copied > _MAX_COPIED_BYTES:
        log.warning("key and headers are too large to carry over", extra=_place(record))
        key, headers, copied = None, (), 0
    written = as_output(value) if as_output else value
    if copied + len(written) > topic.max_bytes and as_output:
        log.warning(
            "a prediction lists only the classes and reasons that fit its topic",
            extra=_place(record),
        )
        written = _shortened(value, as_output, topic.max_bytes - copied)
    return _own_key(record, topic) if key is None else key, written, headers


def _shortened(message: bytes, as_output: Callable[[bytes], bytes], max_bytes: int) -> bytes:
    while (excess := len(written := as_output(message)) - max_bytes) > 0:
        if (shorter := _with_likeliest_classes(message, len(message) - excess)) == message:
            break
        message = shorter
    return written


def _own_key(record: ConsumerRecord, topic: TopicLimits) -> bytes | None:
    return source_of(record).encode() if topic.needs_key else None


def _with_likeliest_classes(message: bytes, max_bytes: int) -> bytes:
    prediction = decode_explained(message)
    if len(msgspec.json.encode(prediction.reasons)) > max_bytes // 2:
        prediction.reasons = None
    excess = len(msgspec.json.encode(prediction)) - max_bytes
    for name, share in sorted(prediction.probabilities.items(), key=itemgetter(1)):
        if excess <= 0:
            break
        del prediction.probabilities[name]
        excess -= len(msgspec.json.encode({name: share})) - 1
    return msgspec.json.encode(prediction)


def _place(record: ConsumerRecord) -> dict[str, object]:
    return fields(topic=record.topic, partition=record.partition, offset=record.offset)
