"""Records of everything that the pipeline remembers."""

from msgspec import Struct

from ketflow.saved.container import Format
from ketflow_services.saved.live_scores import SavedLiveScores
from ketflow_services.saved.schema import SavedSchema
from ketflow_services.saved.store import SavedChanges

_Label = bool | int | float | str


class SavedRules(Struct, frozen=True):
    """The settings that decide what input does to the state. A replay must use the same ones."""

    id: str
    label: str
    features: str
    ignore: tuple[str, ...]
    freeze: bool
    max_event_bytes: int
    max_pending: int | None
    max_pending_bytes: int
    time: str | None
    time_type: str
    """As declared, which settles the order of day and month."""
    weight: str | None
    label_timeout: str | None
    default_label: str | None
    healthy_accuracy: float | None


class SavedFlags(Struct):
    newer: dict[str, bool]
    older: dict[str, bool]


class SavedPartitionClock(Struct):
    times: list[int]
    """Since the last median."""
    median: int
    last_event: int


class SavedClock(Struct):
    """Times are as in an `Event`, and 0 is none."""

    now: int
    started: int
    n_events: int
    partitions: dict[int, SavedPartitionClock]


class SavedJoin(Struct):
    """The part of the join that is not in the store."""

    labelled: SavedFlags
    """The latest ids that came with their label."""
    latest_label: _Label | None
    clock: SavedClock
    cut_offs: list[int]
    limit_reached: str | None
    """The setting at which events were last evicted, unless the limits have changed since."""
    feature_names: list[str] | None
    """Of all the events that have waited. None once there are too many."""
    n_events: int
    ignored_since: int = 0
    """The position of the first event that was read without the fields now left out."""


class SavedPairing(Struct):
    """On a learner, each by its event's origin, oldest first."""

    predictions: dict[str, bytes]
    """Those that were read before their event."""
    truths: dict[str, bytes]
    """Labels that were read before their event's prediction."""


class SavedArrival(Struct, array_like=True):
    id: str
    features: bytes
    baseline: _Label | None
    origin: str
    prediction: bytes
    position: int


class SavedArrivals(Struct):
    """Events and early labels that have yet to be put in the store, oldest first."""

    events: list[SavedArrival]
    labels: dict[str, _Label]


class SavedPresence(Struct):
    """Of the events' fields, by name."""

    n_events: int
    n_cells: dict[str, int]
    """In the stretch of events that is under way."""
    is_usual: dict[str, bool]
    missing: list[str]
    """The usual fields that the last whole stretch lacked."""
    constants: list[tuple[str, int, float]]
    """The name, kind and value of each that has had one value, in all of the first stretch."""


class SavedSnapshot(Struct):
    model: bytes
    rules: SavedRules
    join: SavedJoin
    pairing: SavedPairing
    scores: SavedLiveScores
    presence: SavedPresence
    counts: list[tuple[str, str, int]]
    store: SavedChanges
    """What the store's disk lacks."""
    arrivals: SavedArrivals
    """Only a migration leaves any."""
    schemas: dict[bytes, SavedSchema]
    """By the frame that names each."""


SNAPSHOT = Format("snapshot", 2, SavedSnapshot)
