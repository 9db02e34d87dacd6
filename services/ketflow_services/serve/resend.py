"""Puts the originals of dead letters back on their topics."""

from collections import Counter
from contextlib import closing
from itertools import islice, takewhile

from ketflow.errors import InputError
from ketflow_services.classifier.dead_letters import DeadLetterMessage
from ketflow_services.kafka.consuming import read_until
from ketflow_services.kafka.port import Cluster, Consumer, ConsumerRecord, Message, Partition
from ketflow_services.kafka.topics import ApplicationNames, partitions_of, topic_ids
from ketflow_services.kafka.transaction import commit
from ketflow_services.serve.positions import is_recreated
from ketflow_services.serve.progress import progress_messages, read_progress


def resend_dead_letters(cluster: Cluster, names: ApplicationNames) -> Counter[str]:
    """Each is sent once, however often this is run. Returns how many met each outcome."""
    outcomes: Counter[str] = Counter()
    with (
        closing(cluster.producer(names.dead_letters)) as producer,
        closing(cluster.consumer()) as letters,
        closing(cluster.consumer()) as originals,
    ):
        progress, ids = read_progress(cluster, names), topic_ids(cluster, [names.dead_letters])
        # Events that fail again are written after these ends, and wait for the next run.
        ends = cluster.end_offsets(partitions_of(cluster, names.dead_letters))
        for partition, first in cluster.first_offsets(ends).items():
            end, done = ends[partition], progress.positions.get(partition, 0)
            if is_recreated(progress.topic_ids.get(partition, ""), ids[partition.topic]):
                done = 0
            letters.assign({partition: min(max(first, done), end)})
            incoming = read_until(cluster, letters, {partition: end})
            pending = takewhile(lambda record: record.offset < end, incoming)  # noqa: B023
            while records := list(islice(pending, 100)):
                outputs: dict[str, list[Message]] = {}
                for record in records:
                    outcomes[_add_original(cluster, names, originals, record, outputs)] += 1
                outputs[names.progress] = progress_messages(
                    {partition: records[-1].offset + 1}, ids
                )
                commit(producer, outputs)
    return outcomes


def _add_original(
    cluster: Cluster,
    names: ApplicationNames,
    originals: Consumer,
    record: ConsumerRecord,
    outputs: dict[str, list[Message]],
) -> str:
    """Returns what became of the dead letter."""
    try:
        letter = DeadLetterMessage.decode(record.value or b"")
        value = letter.value
    except (ValueError, RecursionError):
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
