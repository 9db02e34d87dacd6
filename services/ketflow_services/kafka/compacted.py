"""A compacted topic as a table, and values too large for one record as blobs in it."""

import hashlib
import secrets
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import chain

from ketflow.errors import FormatError
from ketflow_services.kafka.consuming import WaitHook, read_until
from ketflow_services.kafka.port import Cluster, ConsumerRecord, Message, Partition
from ketflow_services.saved.manifest import MANIFEST, SavedManifest

CHUNK_BYTES = 512 << 10


class CompactedTopic:
    """The latest committed value of each key in a one-partition topic."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self.topic = topic
        self.values: dict[bytes, bytes] = {}
        self._cluster = cluster
        self._partition = Partition(topic, 0)
        start = cluster.first_offsets([self._partition])
        self._consumer = cluster.consumer()
        self._consumer.assign(start)

    def catch_up(self, on_wait: WaitHook = lambda: None) -> None:
        """Read all that was written before this call, waiting for open transactions to end."""
        end = self._cluster.end_offsets([self._partition])
        for record in read_until(self._cluster, self._consumer, end, on_wait):
            self._apply(record)

    def refresh(self) -> None:
        """Take what has arrived, without waiting."""
        for record in self._consumer.poll(500, 0):
            self._apply(record)

    def close(self) -> None:
        self._consumer.close()

    def _apply(self, record: ConsumerRecord) -> None:
        if record.value is None:
            self.values.pop(record.key or b"", None)
        else:
            self.values[record.key or b""] = record.value


def read_compacted(
    cluster: Cluster, topic: str, on_wait: WaitHook = lambda: None
) -> dict[bytes, bytes]:
    with closing(CompactedTopic(cluster, topic)) as table:
        table.catch_up(on_wait)
        return table.values


class Blob:
    """A value of any size under one name: chunks keyed by generation, then a manifest."""

    def __init__(self, name: str, values: Mapping[bytes, bytes]) -> None:
        """`values` is the topic as it stands."""
        self._name = name
        self._chunk_keys = [key for key in values if key.startswith(f"{name}/".encode())]

    def replace(self, data: bytes, note: bytes = b"") -> Iterator[Message]:
        """The records that store `data` and delete its predecessor, for one transaction.

        Chunks are cut as they are sent, and a small `note` about the data goes in the manifest,
        so that neither needs another copy of it.
        """
        generation = secrets.token_hex(8)
        count = len(data) // CHUNK_BYTES
        digest = hashlib.sha256(data).digest()
        manifest = SavedManifest(generation, count, digest, data[count * CHUNK_BYTES :], note)
        old_keys, self._chunk_keys = self._chunk_keys, _chunk_keys(self._name, manifest)
        chunks = (data[i * CHUNK_BYTES : (i + 1) * CHUNK_BYTES] for i in range(count))
        return chain(
            ((key, chunk, ()) for key, chunk in zip(self._chunk_keys, chunks, strict=True)),
            [(self._name.encode(), MANIFEST.dumps(manifest), ())],
            [(key, None, ()) for key in old_keys],
        )


def read_blob(name: str, values: Mapping[bytes, bytes], topic: str) -> bytes | None:
    """None if the topic holds no such blob."""
    source = f"the {name} in topic {topic}"
    if (stored := values.get(name.encode())) is None:
        return None
    manifest = MANIFEST.loads(stored, SavedManifest, source)
    chunks = [values.get(key, b"") for key in _chunk_keys(name, manifest)]
    data = b"".join([*chunks, manifest.tail])
    if hashlib.sha256(data).digest() != manifest.sha256:
        raise FormatError(f"{source} is damaged: chunks are missing or fail its checksum")
    return data


def read_note(name: str, values: Mapping[bytes, bytes]) -> bytes:
    """Of a blob that `read_blob` has found."""
    return MANIFEST.loads(values[name.encode()], SavedManifest).note


def _chunk_keys(name: str, manifest: SavedManifest) -> list[bytes]:
    return [f"{name}/{manifest.generation}/{i}".encode() for i in range(manifest.chunks)]
