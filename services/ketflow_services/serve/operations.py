"""What an operator does from outside the service: export its model, and resend dead letters."""

from collections import Counter
from contextlib import closing
from itertools import islice, takewhile

import msgspec

from ketflow.errors import FormatError, InputError
from ketflow_services.classifier.dead_letters import read_original
from ketflow_services.classifier.pipeline import model_in_snapshot
from ketflow_services.kafka.compacted import read_compacted, read_until
from ketflow_services.kafka.port import Cluster, Consumer, ConsumerRecord, Message, Partition
from ketflow_services.kafka.topics import ApplicationNames, partitions_of
from ketflow_services.kafka.transaction import commit
from ketflow_services.serve.outputs import progress_messages, read_progress
from ketflow_services.serve.state_topic import StoredState
from ketflow_services.settings import Settings


def stored_state(cluster: Cluster, names: ApplicationNames) -> StoredState:
    def read() -> StoredState | None:
        return StoredState.read(read_compacted(cluster, names.state, names.learner), names.state)

    try:
        stored = read()
    except FormatError:
        # The service is not fenced, so it may have replaced the snapshot during the read.
        stored = read()
    if stored is None:
        raise InputError(f"topic {names.state} holds no model yet")
    return stored


def export_model(cluster: Cluster, settings: Settings) -> bytes:
    """The model as of the last commit, whether or not the service is running."""
    stored = stored_state(cluster, ApplicationNames.of(settings))
    if not stored.journal:
        return model_in_snapshot(stored.snapshot)
    return stored.rebuild(cluster, settings, lambda: None).model.to_bytes()


class _Letter(msgspec.Struct):
    reason: str
    topic: str
    partition: int
    offset: int
    length: int


def resend_dead_letters(cluster: Cluster, names: ApplicationNames) -> Counter[str]:
    """Put each dead letter's original back on its topic, once however often this is run."""
    tally: Counter[str] = Counter()
    with (
        closing(cluster.producer(names.dead_letters)) as producer,
        closing(cluster.consumer(names.learner)) as letters,
        closing(cluster.consumer(names.learner)) as originals,
    ):
        progress = read_progress(cluster, names)
        # Events that fail again land beyond these ends, and wait for the next run.
        ends = cluster.end_offsets(partitions_of(cluster, names.dead_letters))
        for partition, first in cluster.first_offsets(ends).items():
            end = ends[partition]
            letters.assign({partition: min(max(first, progress.get(partition, 0)), end)})
            incoming = read_until(cluster, letters, {partition: end})
            pending = takewhile(lambda record: record.offset < end, incoming)  # noqa: B023
            while records := list(islice(pending, 100)):
                outputs: dict[str, list[Message]] = {}
                for record in records:
                    tally[_add_original(cluster, names, originals, record, outputs)] += 1
                outputs[names.progress] = progress_messages({partition: records[-1].offset + 1})
                commit(producer, outputs)
    return tally


def _add_original(
    cluster: Cluster,
    names: ApplicationNames,
    originals: Consumer,
    record: ConsumerRecord,
    outputs: dict[str, list[Message]],
) -> str:
    """Returns what became of the dead letter."""
    try:
        letter = msgspec.json.decode(record.value or b"", type=_Letter)
        value = read_original(record.value or b"")
    except (ValueError, msgspec.DecodeError):
        return "skipped, not dead letters"
    if letter.reason == "too_many_classes":
        return "skipped, already answered"
    if letter.topic not in (names.events, names.labels):
        raise InputError(
            f"the dead letter at offset {record.offset} came from topic {letter.topic}; "
            "name it with --input-topic or --label-topic"
        )
    if value is None:
        value = _fetch(cluster, originals, Partition(letter.topic, letter.partition), letter.offset)
    if value is None or len(value) != letter.length:
        return "skipped, cut to fit and no longer on their topic"
    outputs.setdefault(letter.topic, []).append((record.key, value, record.headers))
    return "sent again"


def _fetch(cluster: Cluster, consumer: Consumer, partition: Partition, offset: int) -> bytes | None:
    first, end = cluster.first_offsets([partition]), cluster.end_offsets([partition])
    if not first[partition] <= offset < end[partition]:
        return None
    consumer.assign({partition: offset})
    found = next(read_until(cluster, consumer, {partition: offset + 1}), None)
    return found.value if found and found.offset == offset else None
