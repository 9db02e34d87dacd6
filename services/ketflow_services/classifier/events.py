"""What an event is, and the rules by which a record's fields make one, whatever their format."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

import msgspec

from ketflow.data.columns import MAX_FEATURES
from ketflow.data.values import Label, read_label
from ketflow.errors import InputError

MAX_ID_LENGTH = 256
MAX_NAME_LENGTH = 1024
SOURCE_HEADER = "ketflow-source"

Id = str | int | float
Reason = Literal[
    "too_large",
    "invalid_utf8",
    "invalid_json",
    "not_an_object",
    "too_deep",
    "nested_feature",
    "bad_features",
    "too_many_features",
    "bad_id",
    "bad_label",
    "empty_event",
    "too_many_classes",
]

CONTAINERS = frozenset({dict, list})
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


class Record(msgspec.Struct, gc=False):
    value: bytes | None
    key: bytes | None = None
    topic: str = ""
    partition: int = 0
    offset: int = 0
    headers: Sequence[tuple[str, bytes | None]] | None = None


class CutLine(bytes):
    """The start of a line too long to hold, with the length and hash of all of it."""

    length: int
    sha256: str


class Event(msgspec.Struct, gc=False):
    """Without features it is a late label for the event with this id."""

    id: Id
    features: dict[str, Any] | None
    label: Label | None = None


class Rejected(InputError):
    """A record that is not an event."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def source_of(record: RecordLike) -> str:
    """Names an event within its topic, even where ids repeat."""
    return f"{record.partition}:{record.offset}"


class EventRules:
    def __init__(self, id: str, label: str, features: str, ignore: Sequence[str]) -> None:
        self._id, self._label, self._features = id, label, features
        self._ignore = frozenset(ignore)
        self._good_labels: set[Label] = set()

    def read(
        self,
        fields: dict[str, Any],
        record: RecordLike,
        size: int,
        is_shallow: bool,
        is_label: bool,
    ) -> Event:
        """Raises `Rejected` where the fields are no event.

        `is_label` says that they come from the label topic. The record's `size` in bytes, and
        `is_shallow` where the decoder has found no deep nesting, only save checks.
        """
        label = fields.pop(self._label, None)
        if label is not None and (type(label) in CONTAINERS or label not in self._good_labels):
            label = self._check_label(label)
        features = None if is_label else fields.pop(self._features, None)
        id = fields.pop(self._id, None)
        if features is None and fields and not is_label:
            # Fields that are all ignored, such as a time, do not make an event of a late label.
            is_late = label is not None and (id is not None or record.key)
            if not (is_late and self._ignore.issuperset(fields)):
                features, is_shallow = fields, False
        if features is None:
            if label is None:
                lack = "no label" if is_label else "neither features nor a label"
                raise Rejected("empty_event", f"it has {lack}")
            if id is None and not record.key:
                raise Rejected("bad_id", "a label without features needs an id or a key")
        elif type(features) is not dict:
            raise Rejected("bad_features", f"{self._features!r} must be an object")
        else:
            for name in self._ignore:
                features.pop(name, None)
            if not is_shallow and not CONTAINERS.isdisjoint(map(type, features.values())):
                name = next(name for name in features if type(features[name]) in CONTAINERS)
                raise Rejected("nested_feature", f"feature {name[:80]!r} is an object or a list")
            if size > MAX_NAME_LENGTH:
                _check_names(features)

        if id is None:
            if key := record.key:
                id = key.decode(errors="backslashreplace")
            else:
                id = source_of(record) if record.partition else record.offset
        if type(id) not in _ID_TYPES or len(str(id)) > MAX_ID_LENGTH:
            raise Rejected(
                "bad_id", f"an id is a number or text of up to {MAX_ID_LENGTH} characters"
            )
        return Event(id, features, label)

    def _check_label(self, written: object) -> Label | None:
        try:
            label = read_label(written)
        except InputError as error:
            raise Rejected("bad_label", str(error)) from None
        if label is not None and len(self._good_labels) < 1024 and type(label) is not float:
            self._good_labels.add(label)
        return label


def _check_names(features: dict[str, Any]) -> None:
    if len(features) > MAX_FEATURES:
        detail = f"{len(features)} features is over the limit of {MAX_FEATURES}"
        raise Rejected("too_many_features", detail)
    if max(map(len, features), default=0) > MAX_NAME_LENGTH:
        raise Rejected("bad_features", f"a feature's name is over {MAX_NAME_LENGTH} characters")
