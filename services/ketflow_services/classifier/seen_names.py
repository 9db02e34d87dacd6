"""The features of the events that came without a label. A late label has none of them."""

from collections.abc import Container, Iterable

from ketflow.data.columns import MAX_FEATURES
from ketflow_services.classifier.shaped_rows import EventFeatures, ShapedRow
from ketflow_services.classifier.stored_rows import pack_names, unpack_names


class SeenNames:
    def __init__(self, names: Iterable[str] | None = ()) -> None:
        self.names = None if names is None else set(names)
        """None once there are too many."""
        self._latest = b""

    def add(self, features: EventFeatures) -> bytes:
        """Returns their names, packed."""
        packed = (
            features.rows.layout.packed_names
            if isinstance(features, ShapedRow)
            else pack_names(tuple(features))
        )
        if packed is not self._latest and self.names is not None:
            self._latest = packed
            self.names.update(unpack_names(packed).values())
            if len(self.names) > MAX_FEATURES:
                self.names = None
        return packed

    def are_missing_from(self, fields: EventFeatures, time: str | None) -> bool:
        """False where no name is known."""
        return bool(self.names and has_none_of(self.names, fields, time))


def has_none_of(names: Container[str], fields: EventFeatures, time: str | None) -> bool:
    """Whether these fields have a value for none of the names. A label may have a time too."""
    for name, value in fields.items():
        if name in names and value is not None and name != time:
            return False
    return True
