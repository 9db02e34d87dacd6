"""Records of everything that the pipeline remembers."""

from msgspec import Raw, Struct

from ketflow.saved.container import Format

_Label = bool | int | float | str


class SavedRules(Struct, frozen=True):
    """The settings that decide what input does to the state. A replay must use the same ones."""

    id: str
    label: str
    features: str
    ignore: tuple[str, ...]
    freeze: bool
    max_event_bytes: int
    max_pending: int
    max_pending_bytes: int


class SavedWaiting(Struct, array_like=True, gc=False):
    """An event that has had its prediction and not its label. It is a value in a store."""

    features: Raw
    baseline: _Label | None
    """The latest label when it came, which is the no-change baseline's prediction for it."""
    origin: str
    """On a learner, its partition and offset, which a scorer's prediction names too."""


class SavedStore(Struct):
    entries: dict[str, bytes]
    """Oldest first."""


class SavedFlags(Struct):
    newer: dict[str, bool]
    older: dict[str, bool]


class SavedJoin(Struct):
    waiting: SavedStore
    early: SavedStore
    closed: SavedFlags
    latest_label: _Label | None


class SavedPairing(Struct):
    predictions: SavedStore
    truths: SavedStore


class SavedScored(Struct):
    truths: list[_Label]
    predicted: list[_Label | None]
    probabilities: list[float]
    baselines: list[_Label | None]


class SavedLiveScores(Struct):
    window: SavedScored
    predicted: list[_Label | None]


class SavedSnapshot(Struct):
    model: bytes
    rules: SavedRules
    join: SavedJoin
    pairing: SavedPairing
    scores: SavedLiveScores
    counts: list[tuple[str, str, int]]


SNAPSHOT = Format("snapshot", 2, SavedSnapshot)
