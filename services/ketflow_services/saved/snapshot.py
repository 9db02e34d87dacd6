"""Records of everything that the pipeline remembers."""

from msgspec import Raw, Struct

from ketflow.saved.container import Format

_Label = bool | int | float | str


class RulesRecord(Struct, frozen=True):
    """The settings that decide what input does to the state. A replay must use the same ones."""

    id: str
    label: str
    features: str
    ignore: tuple[str, ...]
    freeze: bool
    max_event_bytes: int
    max_pending: int
    max_pending_bytes: int


class WaitingRecord(Struct, array_like=True, gc=False):
    """An event that has had its prediction and not its label. It is a value in a store."""

    features: Raw
    baseline: _Label | None
    """The latest label when it came, which is the no-change baseline's prediction for it."""
    origin: str
    """On a learner, its partition and offset, which a scorer's prediction names too."""


class StoreRecord(Struct):
    entries: dict[str, bytes]
    """Oldest first."""


class FlagsRecord(Struct):
    newer: dict[str, bool]
    older: dict[str, bool]


class JoinRecord(Struct):
    waiting: StoreRecord
    early: StoreRecord
    closed: FlagsRecord
    latest_label: _Label | None


class PairingRecord(Struct):
    predictions: StoreRecord
    truths: StoreRecord


class ScoredRecord(Struct):
    truths: list[_Label]
    predicted: list[_Label | None]
    probabilities: list[float]
    baselines: list[_Label | None]


class LiveScoresRecord(Struct):
    window: ScoredRecord
    predicted: list[_Label | None]


class SnapshotRecord(Struct):
    model: bytes
    rules: RulesRecord
    join: JoinRecord
    pairing: PairingRecord
    scores: LiveScoresRecord
    counts: list[tuple[str, str, int]]


SNAPSHOT = Format("snapshot", 2, SnapshotRecord)
