"""Puts a file's rows on a topic, in order."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain

import msgspec

from ketflow.errors import InputError, KetflowError
from ketflow_services.files.batches import FileBatch, TableBatch
from ketflow_services.kafka.clients.connection import connect
from ketflow_services.kafka.limits import read_limits
from ketflow_services.kafka.port import FatalError, Message
from ketflow_services.kafka.topics import ensure_topic
from ketflow_services.settings import Settings

_FLUSH_ROWS = 5000


def feed_topic(batches: Iterator[FileBatch], topic: str, settings: Settings) -> int:
    """Returns how many rows the broker has acknowledged."""
    first = next(batches, None)  # A file that cannot be read must not leave a topic behind.
    sent = 0
    with closing(connect(settings)) as cluster:
        ensure_topic(cluster, topic, settings.partitions)
        max_bytes = read_limits(cluster, topic).max_bytes
        with closing(cluster.producer(max_bytes=max_bytes)) as producer:
            try:
                for messages in _chunks(
                    chain([first] if first else [], batches), settings, max_bytes
                ):
                    producer.send(topic, messages)
                    producer.flush()
                    sent += len(messages)
            except KetflowError as error:
                raise FatalError(f"{error} (the first {sent:,} rows were sent)") from None
    return sent


def _chunks(
    batches: Iterator[FileBatch], settings: Settings, max_bytes: int
) -> Iterator[list[Message]]:
    for batch in batches:
        chunk: list[Message] = []
        for row, event in enumerate(_events(batch, settings)):
            if len(event) > max_bytes:
                yield chunk
                raise InputError(
                    f"line {batch.lines[row]} makes an event of {len(event):,} bytes, "
                    f"over the {max_bytes:,} that the topic's max.message.bytes has room for"
                )
            # A line of JSON gets no key, which would stand in for a missing id.
            key = str(batch.ids[row]).encode() if isinstance(batch, TableBatch) else None
            chunk.append((key, event, ()))
            if len(chunk) == _FLUSH_ROWS:
                yield chunk
                chunk = []
        yield chunk


def _events(batch: FileBatch, settings: Settings) -> list[bytes]:
    """A table's id, label and features go under their usual names, and under the given ones too.

    The service then finds them whether or not it was given the same flags.
    """
    events = batch.events()
    if isinstance(batch, TableBatch):
        parts: dict[str, Iterable[object]] = {settings.id: batch.ids, settings.label: batch.labels}
        if settings.features != "features":
            parts[settings.features] = batch.objects()
        for name, cells in parts.items():
            if name not in ("id", "features", "label"):
                added = (msgspec.json.encode({name: cell})[1:] for cell in cells)
                events = [b"%s,%s" % (e[:-1], more) for e, more in zip(events, added, strict=True)]
    return events
