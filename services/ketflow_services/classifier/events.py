"""What an event is, and the rules by which a record's fields make one, whatever their format."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import msgspec

from ketflow.data.columns import MAX_FEATURES
from ketflow.data.nesting import MAX_NAME_LENGTH, NestingError, flatten
from ketflow.data.times import instant
from ketflow.data.values import Label, read_label
from ketflow.data.weights import MAX_WEIGHT
from ketflow.errors import InputError
from ketflow_services.classifier.keys import id_in_key, read_key
from ketflow_services.classifier.paths import has_only, pop_path, within_row
from ketflow_services.formats.errors import Reason, Rejected
from ketflow_services.formats.schemas import SchemaReaders
from ketflow_services.saved.snapshot import SavedRules

if TYPE_CHECKING:
    import polars as pl

MAX_ID_LENGTH = 256
SOURCE_HEADER = "ketflow-source"

Id = str | int | float
Features: TypeAlias = "pl.DataFrame | list[dict[str, Any]]"
"""Of the rows of a table."""

CONTAINERS = frozenset({dict, list})
TIME_ZERO = 1 << 61
ID_TYPES = frozenset({str, int, float})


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
    features: Any
    """A dict or, in a `Chunk`, maybe a `ShapedRow`."""
    label: Label | None = None
    has_id: bool = True
    """False where its position stands in for one."""
    weight: float = 1.0
    time: int = 0
    """In milliseconds, shifted so that every time is above 0. Read only for a label timeout."""
    partition: int = 0
    problem: tuple[Reason, str] | None = None
    """Why it is a dead letter, unless it turns out to be a waiting event's label."""


def source_of(record: RecordLike) -> str:
    """Names an event within its topic, even where ids repeat."""
    return f"{record.partition}:{record.offset}"


def may_be_envelope(fields: dict[str, Any]) -> bool:
    """Of Debezium or of Kafka Connect."""
    return "op" in fields or "schema" in fields


def named_fields(rules: SavedRules, declared: Collection[str]) -> set[str]:
    """Every step of every path in the settings."""
    paths = rules.id, rules.label, rules.features, rules.time, rules.weight
    return {step for path in (*paths, *rules.ignore, *declared) for step in (path or "").split(".")}


def ignored_fields(rules: SavedRules) -> frozenset[str]:
    """Those that are no features, by every name that a row may have had for them."""
    return EventRules(rules, is_enveloped=True).ignored


class EventRules:
    def __init__(
        self,
        rules: SavedRules,
        declared: Collection[str] = (),
        readers: SchemaReaders | None = None,
        is_enveloped: bool = False,
    ) -> None:
        """For the row of an envelope, a path may start at the envelope or at the row."""
        in_row: Callable[[str], str] = within_row if is_enveloped else str
        self.id, self.label = in_row(rules.id), in_row(rules.label)
        self._features = in_row(rules.features)

        def as_feature(path: str) -> str:
            return in_row(path).removeprefix(f"{self._features}.")

        self._time, self._weight = as_feature(rules.time or ""), as_feature(rules.weight or "")
        self.paths = [*filter(None, (self.id, self.label, self._time, self._weight))]
        # A declared feature takes the name under which it was declared.
        spellings = [(as_feature(name), name) for name in (*declared, rules.time or "")]
        self._renames = {short: name for short, name in spellings if short and short != name}
        self._day_first = {"time:dmy": True, "time:mdy": False}.get(rules.time_type)
        self._needs_time = rules.label_timeout is not None
        self._has_extras = bool(self._time or self._weight or self._needs_time)
        self._own_columns = [
            (path, short)
            for path in filter(None, (rules.id, rules.label, rules.time, rules.weight))
            if (short := in_row(path)) != path
        ]
        # A path that finds no label, as through a list, must not leave it among the features.
        hidden = [*rules.ignore, *[rules.label] * ("." in rules.label)]
        self._ignore = frozenset([*map(as_feature, hidden), *(hidden if is_enveloped else ())])
        self.ignored = self._ignore.union(filter(None, (rules.weight, self._weight)))
        self._no_features = self._ignore.union(filter(None, (self._time, self._weight)))
        self._has_paths = any("." in each for each in (*self.paths, self._features, *self._ignore))
        self._pop: Callable[..., Any] = pop_path if self._has_paths else dict.pop
        self._readers = readers
        self.known_labels: set[Label | None] = {None}
        """Some that `read_label` takes as they are."""
        self.time_feature = self._renames.get(self._time, self._time)

    def read(
        self, fields: dict[str, Any], record: RecordLike, is_shallow: bool, is_label: bool
    ) -> Event:
        """Raises `Rejected` where the fields are no event, and cannot be a label either.

        `is_label` says that they come from the label topic. `is_shallow`, where the decoder has
        found objects at most one deep and no list, only saves checks.
        """
        pop = self._pop
        label = pop(fields, self.label, None)
        label = None if label is None else self.read_label(label)
        id = pop(fields, self.id, None)
        features = None if is_label else pop(fields, self._features, None)
        has_id = id is not None or bool(record.key)
        # A time, a weight or an ignored field does not make an event of a late label.
        if features is None and fields and not is_label:  # noqa: SIM102
            if label is None or not has_id or not self._has_no_features(fields):
                features, is_shallow = fields, False
        if features is None:
            if label is None:
                lack = "no label" if is_label else "neither features nor a label"
                raise Rejected("empty_event", f"it has {lack}")
            if not has_id:
                raise Rejected("bad_id", "a label without features needs an id or a key")
        elif type(features) is not dict:
            raise Rejected("bad_features", f"{self._features!r} must be an object")

        event = Event(self.read_id(id, record), features, label, has_id)
        if features is not None:
            try:
                if self._has_extras:
                    self._read_extras(event, features, fields, record)
                if not is_shallow and not CONTAINERS.isdisjoint(map(type, features.values())):
                    features = event.features = flatten(features, self._ignore)
                else:
                    for name in self._ignore:
                        features.pop(name, None)
                if self._renames:
                    self._rename(features)
                # JSON needs a byte for each letter of a name. A schema has the names itself.
                value = record.value or b""
                if len(value) > MAX_NAME_LENGTH or value[:1] != b"{" or record.headers:
                    _check_names(features)
            except (Rejected, NestingError) as error:
                event.problem = error.reason, str(error)
        return event

    def read_id(self, written: Any, record: RecordLike) -> Id:
        id = written
        if id is None:
            if record.key:
                id = id_in_key(self.key_of(record), self.id)
            else:
                id = source_of(record) if record.partition else record.offset
        if type(id) not in ID_TYPES or len(str(id)) > MAX_ID_LENGTH:
            raise Rejected(
                "bad_id", f"an id is a number or text of up to {MAX_ID_LENGTH} characters"
            )
        return id  # type: ignore[no-any-return]

    def read_label(self, written: Any) -> Label | None:
        if type(written) not in CONTAINERS and written in self.known_labels:
            return written  # type: ignore[no-any-return]
        try:
            label = read_label(written)
        except InputError as error:
            raise Rejected("bad_label", str(error)) from None
        if len(self.known_labels) < 1024 and type(label) is not float:
            self.known_labels.add(label)
        return label

    def read_time(self, written: object, record: RecordLike) -> int:
        """As an `Event` has it."""
        if not self._time:
            if record.timestamp is None:
                raise InputError("--label-timeout needs --time, since a file has no timestamps")
            return TIME_ZERO + min(max(record.timestamp, 0), TIME_ZERO)
        if written is None:
            raise Rejected("bad_time", f"it has no time in {self._time!r}")
        try:
            return TIME_ZERO + round(1000 * instant(written, self._day_first))
        except InputError as error:
            raise Rejected("bad_time", f"in {self._time!r}, {error}") from None

    def prefer_own_columns(self, row: dict[str, Any]) -> None:
        """In an envelope's row, for a path that starts with a column called payload or after."""
        for path, short in self._own_columns:
            if (value := pop_path(row, path)) is not None:
                row[short] = value

    def key_of(self, record: RecordLike) -> Any:
        return read_key(record.key or b"", record.headers, self._readers)

    def _has_no_features(self, fields: dict[str, Any]) -> bool:
        paths = self._no_features
        return has_only(fields, paths) if self._has_paths else paths.issuperset(fields)

    def _read_extras(
        self, event: Event, features: Any, fields: dict[str, Any], record: RecordLike
    ) -> None:
        """The time and the weight may stand among the features, or beside them."""
        pop, written = self._pop, None
        if self._time:
            inner = pop(features, self._time, None)
            if (written := pop(fields, self._time, None)) is None:
                written = inner
            if type(written) in CONTAINERS:
                written = None
            if written is not None:
                features[self._time] = written
        if self._weight:
            inner, outer = pop(features, self._weight, None), pop(fields, self._weight, None)
            event.weight = read_weight(inner if outer is None else outer)
        if self._needs_time:
            event.partition = record.partition
            event.time = self.read_time(written, record)

    def _rename(self, features: dict[str, Any]) -> None:
        for short, name in self._renames.items():
            if short in features:
                features[name] = features.pop(short)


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
