"""Sends each image's features to the classifier's topic, exactly once."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack

import msgspec

from ketflow.errors import InputError
from ketflow_services.classifier.events import MAX_ID_LENGTH
from ketflow_services.kafka.clients.connection import connect
from ketflow_services.kafka.compacted import read_compacted
from ketflow_services.kafka.limits import read_limits
from ketflow_services.kafka.port import Message
from ketflow_services.kafka.topics import (
    ApplicationNames,
    ensure_compacted,
    ensure_topic,
    partitions_of,
)
from ketflow_services.kafka.transaction import commit
from ketflow_services.quanvolution.images import RawImage, SkippedImage
from ketflow_services.quanvolution.task import ChunkResult, Task
from ketflow_services.saved.sidecar import RECEIPT, SavedReceipt
from ketflow_services.settings import Settings

BANK_HEADER = "ketflow-bank"


class TopicSink:
    """A chunk's events and its receipt are one transaction.

    The receipts are in a compacted topic, so a job resumes on any machine, a folder that has
    grown sends only what is new, and the topic's bank is known.
    """

    def __init__(self, settings: Settings, source_name: str) -> None:
        self._settings = settings
        self._events = ApplicationNames.of(settings).events
        self._receipts = f"{self._events}-quanvolve"
        with ExitStack() as stack:
            self._cluster = connect(settings)
            stack.callback(self._cluster.close)
            ensure_topic(self._cluster, self._events, settings.partitions)
            ensure_compacted(self._cluster, self._receipts)
            # First fence an earlier run on these images, so that its receipts are final.
            self._producer = self._cluster.producer(
                f"{self._receipts}-{_short_hash(source_name)}",
                read_limits(self._cluster, self._events).max_bytes,
            )
            stack.callback(self._producer.close)
            self._earlier = self._read_receipts()
            self.close = stack.pop_all().close

    def has_work_of(self, task: Task) -> bool:
        return any(receipt.identity == task.identity for receipt in self._earlier.values())

    def begin(self, task: Task, force: bool) -> None:
        self._task = task
        self._sent = self._keep_own(self._earlier, force)

    def unfinished(self, number: int, items: list[RawImage]) -> list[RawImage]:
        return [item for item in items if item.digest not in self._sent]

    def write(self, number: int, result: ChunkResult) -> None:
        if result.ids:
            events = list(self._messages(result))
            key = _short_hash(f"{self._task.identity} {result.digests[0].hex()}").encode()
            receipt = RECEIPT.dumps(SavedReceipt(self._task.identity, result.digests))
            commit(self._producer, {self._events: events, self._receipts: [(key, receipt, ())]})

    def finish(self, skipped: list[SkippedImage]) -> None:
        """Every chunk is committed already."""

    def _read_receipts(self) -> dict[bytes, SavedReceipt]:
        stored = read_compacted(self._cluster, self._receipts)
        source = f"a record in topic {self._receipts}"
        return {key: RECEIPT.loads(value, SavedReceipt, source) for key, value in stored.items()}

    def _keep_own(self, receipts: dict[bytes, SavedReceipt], force: bool) -> set[bytes]:
        """Delete the void receipts, and return the digests in the others."""
        ends = self._cluster.end_offsets(partitions_of(self._cluster, self._events))
        # A topic that has never held a record has been created again, so the receipts are void.
        identity = self._task.identity if any(ends.values()) else None
        void = [key for key, receipt in receipts.items() if receipt.identity != identity]
        if void and identity and not force:
            raise InputError(
                f"topic {self._events} has been fed by {receipts[void[0]].identity}, and this "
                f"job is {identity}; use another --application-id, or switch over with --force"
            )
        if void:
            commit(self._producer, {self._receipts: [(key, None, ()) for key in void]})
        return {
            digest
            for receipt in receipts.values()
            if receipt.identity == identity
            for digest in receipt.digests
        }

    def _messages(self, result: ChunkResult) -> Iterator[Message]:
        settings = self._settings
        headers = [(BANK_HEADER, self._task.bank.fingerprint.encode())]
        # polars spells a float32 in its fewest digits, which halves the size of an event.
        rows = self._task.feature_frame(result.features).write_ndjson().splitlines()
        for id, label, row in zip(map(_event_id, result.ids), result.labels, rows, strict=True):
            event = {settings.id: id, settings.features: msgspec.Raw(row), settings.label: label}
            yield id.encode(), msgspec.json.encode(event), headers


def _event_id(id: str) -> str:
    if len(id) <= MAX_ID_LENGTH:
        return id
    return f"{_short_hash(id)}{id[-200:]}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
