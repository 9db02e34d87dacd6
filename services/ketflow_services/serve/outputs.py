"""A batch's predictions, dead letters and alerts as messages to produce."""

import logging
from collections.abc import Iterable, Mapping, Sequence

from ketflow_services.classifier.events import SOURCE_HEADER, source_of
from ketflow_services.classifier.results import BatchResult
from ketflow_services.kafka.port import ConsumerRecord, Message, Partition
from ketflow_services.logs import fields
from ketflow_services.serve.context import ServiceContext

log = logging.getLogger(__name__)

# An answer must fit in a record however large its event's key and headers were.
_MAX_COPIED_BYTES = 256 << 10
_HEADER_OVERHEAD = 10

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

    names = context.names
    sources = [records[i] for i in batch.predictions.sources]
    pairs = list(zip(sources, batch.predictions.messages(), strict=True))
    if answered:
        pairs = [pair for pair in pairs if not is_answered(pair[0])]
    predictions = [_answer(record, value) for record, value in pairs]
    if name_sources:
        predictions = [
            (key, value, [*headers, (SOURCE_HEADER, source_of(record).encode())])
            for (key, value, headers), (record, _) in zip(predictions, pairs, strict=True)
        ]
    return {
        names.predictions: predictions,
        names.dead_letters: [
            _answer(records[letter.source], letter.encode())
            for letter in batch.dead_letters
            if letter.reason == "too_many_classes" or not is_answered(records[letter.source])
        ],
        names.alerts: [(None, alert.encode(), ()) for alert in batch.alerts],
    }


def _answer(record: ConsumerRecord, value: bytes) -> Message:
    key, headers = record.key, record.headers
    size = len(key) if key else 0
    for name, content in headers:
        size += 4 * len(name) + len(content or b"") + _HEADER_OVERHEAD
    if size <= _MAX_COPIED_BYTES:
        return key, value, headers
    place = fields(topic=record.topic, partition=record.partition, offset=record.offset)
    log.warning("key and headers are too large to carry over", extra=place)
    return None, value, ()
