"""Puts the originals of dead letters back on their topics."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from hashlib import sha256
from itertools import takewhile

from ketflow.errors import InputError
from ketflow_services.classifier.dead_letters import DeadLetterMessage
from ketflow_services.classifier.events import UnreadableValue
from ketflow_services.kafka.consuming import read_until
from ketflow_services.kafka.port import (
    Cluster,
    Consumer,
    ConsumerRecord,
    Message,
    Partition,
    TooLargeError,
)
from ketflow_services.kafka.topics import ApplicationNames, partitions_of, topic_ids
from ketflow_services.kafka.transaction import commit
from ketflow_services.serve.positions import is_recreated
from ketflow_services.serve.progress import progress_messages, read_progress

_BATCH_LETTERS, _BATCH_BYTES = 100, 8 << 20


@dataclass
class _Letter:
    offset: int
    outcome: str
    original: tuple[str, Message] | None = None
    """Its topic and message, if it is to be sent."""


def resend_dead_letters(cluster: Cluster, names: ApplicationNames) -> Counter[str]:
    """Each is sent once, however often this is run. Returns how many met each outcome."""
    with closing(_Resender(cluster, names)) as resender:
        progress = read_progress(cluster, names)
        # Events that fail again are written after these ends, and wait for the next run.
        ends = cluster.end_offsets(partitions_of(cluster, names.dead_letters))
        for partition, first in cluster.first_offsets(ends).items():
            end, done = ends[partition], progress.positions.get(partition, 0)
            if is_recreated(progress.topic_ids.get(partition, ""), resender.ids[partition.topic]):
                done = 0
            for letters in _batches(cluster, names, partition, min(max(first, done), end), end):
                resender.send(partition, letters)
        return resender.outcomes


class _Resender:
    def __init__(self, cluster: Cluster, names: ApplicationNames) -> None:
        self.outcomes: Counter[str] = Counter()
        self.ids = topic_ids(cluster, [names.dead_letters])
        self._cluster, self._names = cluster, names
        self._producer = cluster.producer(names.dead_letters)

    def send(self, partition: Partition, letters: list[_Letter]) -> None:
        """An original that its topic refuses must not hold up those behind it."""
        position = {partition: letters[-1].offset + 1}
        outputs = {self._names.progress: progress_messages(position, self.ids)}
        originals = [letter.original for letter in letters if letter.original]
        for topic, message in originals:
            outputs.setdefault(topic, []).append(message)
        try:
            commit(self._producer, outputs)
        except TooLargeError:
            if not originals:
                raise
            self._producer.close()
            self._producer = self._cluster.producer(self._names.dead_letters)
            if len(letters) == 1:
                outcome = f"skipped, over the max.message.bytes of {originals[0][0]}"
                letters = [_Letter(letters[0].offset, outcome)]
            for letter in letters:
                self.send(partition, [letter])
        else:
            self.outcomes.update(letter.outcome for letter in letters)

    def close(self) -> None:
        self._producer.close()


def _batches(
    cluster: Cluster, names: ApplicationNames, partition: Partition, start: int, end: int
) -> Iterator[list[_Letter]]:
    batch: list[_Letter] = []
    size = 0
    with closing(cluster.consumer()) as consumer, closing(cluster.consumer()) as originals:
        consumer.assign({partition: start})
        incoming = read_until(cluster, consumer, {partition: end})
        for record in takewhile(lambda each: each.offset < end, incoming):
            batch.append(letter := _read(cluster, names, originals, record))
            size += len(letter.original[1][1] or b"") if letter.original else 0
            if len(batch) == _BATCH_LETTERS or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _read(
    cluster: Cluster, names: ApplicationNames, originals: Consumer, record: ConsumerRecord
) -> _Letter:
    try:
        letter = DeadLetterMessage.decode(record.value or b"")
        value = letter.value
    except (ValueError, RecursionError):
        return _Letter(record.offset, "skipped, not dead letters")
    if letter.reason == "too_many_classes":
        return _Letter(record.offset, "skipped, already answered")
    if letter.topic not in (names.events, names.labels):
        raise InputError(
            f"the dead letter at offset {record.offset} came from topic {letter.topic}; "
            "name it with --input-topic or --label-topic"
        )
    key, headers = record.key, record.headers
    if value is None or letter.reason == "unreadable":
        found = _fetch(cluster, originals, letter)
        if found is None:
            return _Letter(record.offset, "skipped, cut to fit and no longer on their topic")
        if isinstance(found.value, UnreadableValue):
            return _Letter(record.offset, "skipped, unreadable with this --client")
        key, value, headers = found.key, found.value, found.headers
    return _Letter(record.offset, "sent again", (letter.topic, (key, value, headers)))


def _fetch(
    cluster: Cluster, consumer: Consumer, letter: DeadLetterMessage
) -> ConsumerRecord | None:
    partition, offset = Partition(letter.topic, letter.partition), letter.offset
    if letter.partition >= cluster.partition_count(letter.topic):
        return None
    first, end = cluster.first_offsets([partition]), cluster.end_offsets([partition])
    if not first[partition] <= offset < end[partition]:
        return None
    consumer.assign({partition: offset})
    found = next(read_until(cluster, consumer, {partition: offset + 1}), None)
    if found is None or found.offset != offset:
        return None
    # The topic may have been created again since. An unreadable value left no checksum.
    is_same = sha256(found.value or b"").hexdigest() == letter.sha256
    return found if is_same or letter.reason == "unreadable" else None
