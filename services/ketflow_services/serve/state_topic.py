"""Reads the state topic: a snapshot of the pipeline, and the journal that follows it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import asdict

from ketflow.errors import FormatError, InputError
from ketflow_services.classifier.pipeline import Pipeline, model_in_snapshot
from ketflow_services.kafka.compacted import read_blob, read_compacted, read_note
from ketflow_services.kafka.consuming import WaitHook
from ketflow_services.kafka.port import Cluster, ConsumerRecord, Partition, Positions
from ketflow_services.saved.checkpoint import CHECKPOINT, SavedCheckpoint, SavedInputs
from ketflow_services.saved.journal import SavedJournalEntry
from ketflow_services.saved.store import SavedReads
from ketflow_services.serve.journal import read_journal, read_reads, replay
from ketflow_services.serve.local_copy import LocalCopy
from ketflow_services.settings import Settings
from ketflow_services.store.disk import Disk

SNAPSHOT_BLOB = "snapshot"


@dataclass(frozen=True)
class StoredState:
    snapshot: bytes
    checkpoint: SavedCheckpoint
    journal: list[SavedJournalEntry]
    reads: SavedReads

    @classmethod
    def from_values(cls, values: Mapping[bytes, bytes], topic: str) -> "StoredState | None":
        """From the contents of the state topic. None if it holds no snapshot.

        A topic that was created again under a running service holds the journal alone.
        """
        data = read_blob(SNAPSHOT_BLOB, values, topic)
        if data is None:
            return None
        note = read_note(SNAPSHOT_BLOB, values)
        checkpoint = CHECKPOINT.loads(note, SavedCheckpoint, f"the snapshot in topic {topic}")
        serial = checkpoint.serial
        return cls(
            data, checkpoint, read_journal(values, serial), read_reads(values, serial, topic)
        )

    @property
    def positions(self) -> Positions:
        """Where the last committed transaction left each partition."""
        ends = self.checkpoint.positions + [(each.partition, each.end) for each in self.journal]
        return {Partition(*partition): end for partition, end in ends}

    def without(self, topics: Collection[str]) -> "StoredState":
        """As if it had no positions in these topics."""
        positions = [each for each in self.checkpoint.positions if each[0][0] not in topics]
        checkpoint = msgspec.structs.replace(self.checkpoint, positions=positions)
        journal = [each for each in self.journal if each.partition[0] not in topics]
        n_stored = sum(
            each.partition[0] not in topics for each in self.journal[: self.reads.entries]
        )
        reads = msgspec.structs.replace(self.reads, entries=n_stored)
        return replace(self, checkpoint=checkpoint, journal=journal, reads=reads)

    def rebuild(
        self,
        cluster: Cluster,
        settings: Settings,
        on_wait: WaitHook = lambda: None,
        copy: LocalCopy | None = None,
    ) -> Pipeline:
        """Load the snapshot and replay the journal. Those outputs are already committed.

        The result runs on the engine of that time, whatever backend the settings name today.
        The local copy has gone on since the snapshot, so the journal's own reads stand in for it
        up to its last segment. Without a copy, the result lacks the waiting events.
        """
        if copy and not self.reads.token:
            disk = copy.disk
        else:
            disk = Disk.temporary(copy.scratch_folder if copy else None)
            disk.write(self.reads.values.items(), ())
        then, inputs = Settings(**asdict(self.checkpoint.engine)), self.checkpoint.inputs
        pipeline = Pipeline.restore(self.snapshot, then, disk=disk, **pipeline_options(inputs))
        starts = {Partition(*each): offset for each, offset in self.checkpoint.positions}

        def batches(entries: list[SavedJournalEntry]) -> Iterator[list[ConsumerRecord]]:
            if entries:
                records = replay(cluster, starts, entries, settings.accept_gaps, on_wait)
                yield from iter(lambda: list(islice(records, 2000)), [])
                starts.update({Partition(*each.partition): each.end for each in entries})

        n_stored = self.reads.entries if copy else len(self.journal)
        for batch in batches(self.journal[:n_stored]):
            pipeline.process(batch)
            pipeline.store.spill()
        if copy and self.reads.token:
            pipeline.replace_store(copy.open_store())
            disk.close()
        for batch in batches(self.journal[n_stored:]):
            pipeline.process(batch)
        return pipeline

    def model_bytes(self, cluster: Cluster, settings: Settings) -> bytes:
        """The model as of the last commit."""
        if not self.journal:
            return model_in_snapshot(self.snapshot)
        return self.rebuild(cluster, settings).model.to_bytes()


def read_stored_state(cluster: Cluster, topic: str) -> StoredState:
    """For use from outside the service, whether or not that is running."""
    try:
        stored = StoredState.from_values(read_compacted(cluster, topic), topic)
    except FormatError:
        # The service is not fenced, so it may have replaced the snapshot during the read.
        stored = StoredState.from_values(read_compacted(cluster, topic), topic)
    if stored is None:
        raise InputError(f"topic {topic} holds no model yet")
    return stored


def input_topics(inputs: SavedInputs) -> list[str]:
    return [*filter(None, (inputs.events, inputs.labels, inputs.predictions))]


def pipeline_options(inputs: SavedInputs) -> dict[str, Any]:
    return {
        "role": inputs.role,
        "label_topic": inputs.labels,
        "prediction_topic": inputs.predictions,
    }
