"""What the service stores with each snapshot of the pipeline."""

from typing import Literal

from msgspec import Struct

from ketflow.saved.container import Format


class SavedInputs(Struct):
    """The role and the topics that fed the pipeline. A replay must use the same."""

    role: Literal["all", "learner", "scorer"]
    events: str
    labels: str | None
    predictions: str | None


class SavedEngine(Struct):
    """The settings of the native engine while the journal was written."""

    shots: int | None
    seed: int
    gradient: str | None


class SavedCheckpoint(Struct, rename={"inputs": "wiring"}):
    serial: int
    inputs: SavedInputs
    engine: SavedEngine
    positions: list[tuple[tuple[str, int], int]]
    origins: list[bytes]
    rollback: bytes
    topic_ids: dict[str, str]
    """Of the topics in which the positions were reached."""


CHECKPOINT = Format("checkpoint", 2, SavedCheckpoint)
