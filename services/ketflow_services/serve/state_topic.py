"""The learning state as it is kept in Kafka: a snapshot, and the journal that follows it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import islice

from ketflow.errors import FormatError
from ketflow.saved.container import Format
from ketflow_services.classifier.pipeline import Pipeline, Role
from ketflow_services.kafka.compacted import WaitHook, read_blob, read_note
from ketflow_services.kafka.port import Cluster, Partition, Positions
from ketflow_services.serve.journal import Span, read_spans, replay
from ketflow_services.settings import Settings

SNAPSHOT_BLOB = "snapshot"


@dataclass(frozen=True)
class Wiring:
    """How input reached the pipeline. A replay must do the same."""

    role: Role
    events: str
    labels: str | None
    predictions: str | None

    @property
    def topics(self) -> list[str]:
        return [topic for topic in (self.events, self.labels, self.predictions) if topic]

    def restore(self, snapshot: bytes, settings: Settings) -> Pipeline:
        return Pipeline.restore(
            snapshot,
            settings,
            role=self.role,
            label_topic=self.labels,
            prediction_topic=self.predictions,
        )


@dataclass(frozen=True)
class Engine:
    """The settings of the native engine while the journal was written."""

    shots: int | None
    seed: int
    gradient: str | None

    @classmethod
    def of(cls, settings: Settings) -> "Engine":
        return cls(settings.shots, settings.seed, settings.gradient)


@dataclass(frozen=True)
class Checkpoint:
    """What the service adds to the pipeline's snapshot."""

    serial: int
    wiring: Wiring
    engine: Engine
    positions: list[tuple[Partition, int]] = field(default_factory=list)
    origins: list[bytes] = field(default_factory=list)
    """The SHA-256 of each model file that this state was started from or rolled back to."""
    rollback: bytes = b""
    """Names the last request for a rollback that has been dealt with."""


CHECKPOINT = Format("checkpoint", 1, Checkpoint)


@dataclass(frozen=True)
class StoredState:
    snapshot: bytes
    checkpoint: Checkpoint
    journal: list[Span]

    @classmethod
    def read(cls, values: Mapping[bytes, bytes], topic: str) -> "StoredState | None":
        """From the contents of the state topic. None if it is empty."""
        data = read_blob(SNAPSHOT_BLOB, values, topic)
        if data is None:
            if values:
                raise FormatError(f"topic {topic} holds records, but no snapshot")
            return None
        checkpoint = CHECKPOINT.loads(
            read_note(SNAPSHOT_BLOB, values), Checkpoint, f"the snapshot in topic {topic}"
        )
        return cls(data, checkpoint, read_spans(values, checkpoint.serial))

    @property
    def positions(self) -> Positions:
        """Where the last committed transaction left each partition."""
        return dict(self.checkpoint.positions) | {span.partition: span.end for span in self.journal}

    def rebuild(self, cluster: Cluster, settings: Settings, on_wait: WaitHook) -> Pipeline:
        """Load the snapshot and replay the journal. Those outputs are already committed.

        The result runs on the engine of that time, whatever backend the settings name today.
        """
        then = Settings(**asdict(self.checkpoint.engine))
        pipeline = self.checkpoint.wiring.restore(self.snapshot, then)
        if self.journal:
            starts, group = dict(self.checkpoint.positions), settings.application_id
            records = replay(cluster, group, starts, self.journal, settings.accept_gaps, on_wait)
            while batch := list(islice(records, 2000)):
                pipeline.process(batch)
        return pipeline
