"""What an event is, and the rules by which a record's fields make one, whatever their format."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Protocol

import msgspec

from ketflow.data.columns import MAX_FEATURES
from ketflow.data.times import instant
from ketflow.data.values import Label, read_label
from ketflow.data.weights import MAX_WEIGHT
from ketflow.errors import InputError
from ketflow_services.saved.snapshot import SavedRules

MAX_ID_LENGTH = 256
MAX_NAME_LENGTH = 1024
SOURCE_HEADER = "ketflow-source"

Id = str | int | float
Reason = Literal[
    "too_large",
    "unreadable",
    "invalid_utf8",
    "invalid_json",
    "not_an_object",
    "too_deep",
    "nested_feature",
    "bad_features",
    "too_many_features",
    "bad_id",
    "bad_label",
    "bad_time",
    "bad_weight",
    "empty_event",
    "too_many_classes",
]

CONTAINERS = frozenset({dict, list})
_TIME_ZERO = 1 << 61
_ID_TYPES = frozenset({str, int, float})


class RecordLike(Protocol):
    """What the pipeline reads of a transport's record."""

    @property
    def value(self) -> bytes | None: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def topic(self) -> str: ...
    @property
    def partition(self) -> int: ...
    @property
    def offset(self) -> int: ...
    @property
    def headers(self) -> Sequence[tuple[str, bytes | None]] | None: ...
    @property
    def timestamp(self) -> int | None: ...


class Record(msgspec.Struct, gc=False):
    value: bytes | None
    key: bytes | None = None
    topic: str = ""
    partition: int = 0
    offset: int = 0
    headers: Sequence[tuple[str, bytes | None]] | None = None
    timestamp: int | None = None
    """Milliseconds since the epoch."""


class CutLine(bytes):
    """The start of a line too long to hold, with the length and hash of all of it."""

    length: int
    sha256: str


class UnreadableValue(bytes):
    """Empty, in place of a value that the transport could not decompress."""


class Event(msgspec.Struct, gc=False, omit_defaults=True):
    """Without features it is a late label for the event with this id."""

    id: Id
    features: dict[str, Any] | None
    label: Label | None = None
    has_id: bool = True
    """False where its position stands in for one."""
    weight: float = 1.0
    time: int = 0
    """In milliseconds, shifted so that every time is above 0. Read only for a label timeout."""
    partition: int = 0
    problem: tuple[Reason, str] | None = None
    """Why it is a dead letter, unless it turns out to be a waiting event's label."""


class Rejected(InputError):
    """A record that is not an event."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def source_of(record: RecordLike) -> str:
    """Names an event within its topic, even where ids repeat."""
    return f"{record.partition}:{record.offset}"


class EventRules:
    def __init__(self, rules: SavedRules) -> None:
        self._id, self._label, self._features = rules.id, rules.label, rules.features
        self._time, self._weight = rules.time, rules.weight
        self._day_first = {"time:dmy": True, "time:mdy": False}.get(rules.time_type)
        self._needs_time = rules.label_timeout is not None
        self._has_extras = bool(rules.time or rules.weight or self._needs_time)
        self._ignore = frozenset(rules.ignore)
        self._no_features = self._ignore.union(filter(None, (rules.time, rules.weight)))
        self._good_labels: set[Label] = set()

    def read(
        self,
        fields: dict[str, Any],
        record: RecordLike,
        size: int,
        is_shallow: bool,
        is_label: bool,
    ) -> Event:
        """Raises `Rejected` where the fields are no event, and cannot be a label either.

        `is_label` says that they come from the label topic. The record's `size` in bytes, and
        `is_shallow` where the decoder has found no deep nesting, only save checks.
        """
        label = fields.pop(self._label, None)
        if label is not None and (type(label) in CONTAINERS or label not in self._good_labels):
            label = self._check_label(label)
        features = None if is_label else fields.pop(self._features, None)
        id = fields.pop(self._id, None)
        has_id = id is not None or bool(record.key)
        # A time, a weight or an ignored field does not make an event of a late label.
        if features is None and fields and not is_label:  # noqa: SIM102
            if label is None or not has_id or not self._no_features.issuperset(fields):
                features, is_shallow = fields, False
        if features is None:
            if label is None:
                lack = "no label" if is_label else "neither features nor a label"
                raise Rejected("empty_event", f"it has {lack}")
            if not has_id:
                raise Rejected("bad_id", "a label without features needs an id or a key")
        elif type(features) is not dict:
            raise Rejected("bad_features", f"{self._features!r} must be an object")

        if id is None:
            if key := record.key:
                id = key.decode(errors="backslashreplace")
            else:
                id = source_of(record) if record.partition else record.offset
        if type(id) not in _ID_TYPES or len(str(id)) > MAX_ID_LENGTH:
            raise Rejected(
                "bad_id", f"an id is a number or text of up to {MAX_ID_LENGTH} characters"
            )
        event = Event(id, features, label, has_id)
        if features is not None:
            try:
                if self._has_extras:
                    self._read_extras(event, features, fields, record)
                for name in self._ignore:
                    features.pop(name, None)
                if not is_shallow and not CONTAINERS.isdisjoint(map(type, features.values())):
                    name = next(name for name in features if type(features[name]) in CONTAINERS)
                    detail = f"feature {name[:80]!r} is an object or a list"
                    raise Rejected("nested_feature", detail)
                if size > MAX_NAME_LENGTH:
                    _check_names(features)
            except Rejected as error:
                event.problem = error.reason, str(error)
        return event

    def _read_extras(
        self, event: Event, features: dict[str, Any], fields: dict[str, Any], record: RecordLike
    ) -> None:
        """The time and the weight may stand among the features, or beside them."""
        if self._time and self._time in fields:
            features[self._time] = fields[self._time]
        if self._weight:
            inner = features.pop(self._weight, None)
            event.weight = read_weight(fields.get(self._weight, inner))
        if self._needs_time:
            event.partition = record.partition
            event.time = _TIME_ZERO + self._milliseconds(features, record)

    def _milliseconds(self, features: dict[str, Any], record: RecordLike) -> int:
        if not self._time:
            if record.timestamp is None:
                raise InputError("--label-timeout needs --time, since a file has no timestamps")
            return min(max(record.timestamp, 0), _TIME_ZERO)
        if (written := features.get(self._time)) is None:
            raise Rejected("bad_time", f"it has no time in {self._time!r}")
        try:
            return round(1000 * instant(written, self._day_first))
        except InputError as error:
            raise Rejected("bad_time", f"in {self._time!r}, {error}") from None

    def _check_label(self, written: object) -> Label | None:
        try:
            label = read_label(written)
        except InputError as error:
            raise Rejected("bad_label", str(error)) from None
        if label is not None and len(self._good_labels) < 1024 and type(label) is not float:
            self._good_labels.add(label)
        return label


def read_weight(written: object) -> float:
    """A missing weight is 1."""
    if written is None or (type(written) is float and math.isnan(written)):
        return 1.0
    try:
        weight = msgspec.convert(written, float, strict=False)
    except msgspec.ValidationError:
        weight = math.nan
    if not 0 <= weight <= MAX_WEIGHT:
        detail = f"a weight is a number from 0 to {MAX_WEIGHT:g}, not {str(written)[:80]!r}"
        raise Rejected("bad_weight", detail)
    return weight


def _check_names(features: dict[str, Any]) -> None:
    if len(features) > MAX_FEATURES:
        detail = f"{len(features)} features is over the limit of {MAX_FEATURES}"
        raise Rejected("too_many_features", detail)
    if max(map(len, features), default=0) > MAX_NAME_LENGTH:
        raise Rejected("bad_features", f"a feature's name is over {MAX_NAME_LENGTH} characters")
