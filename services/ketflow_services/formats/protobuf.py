"""Protobuf messages as dictionaries. The library's own conversion takes several times as long."""

from collections.abc import Callable, Container
from io import BytesIO
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from ketflow.data.nesting import MAX_DEPTH
from ketflow_services.formats import limits
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.logical import (
    MISFITS,
    Convert,
    bytes_as_text,
    decimal,
    time_of_day,
    timestamp,
)
from ketflow_services.formats.proto_files import load_schema

_NANO = 10**9
_WRAPPERS = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")


def _clock(time: Any) -> str | None:
    seconds = 3600 * time.hours + 60 * time.minutes + time.seconds
    return time_of_day(seconds * _NANO + time.nanos, _NANO)


# Messages that stand for one value.
_VALUES: dict[str, Convert] = {
    "google.protobuf.Timestamp": lambda each: timestamp(each.seconds * _NANO + each.nanos, _NANO),
    "google.protobuf.Duration": lambda each: each.seconds + each.nanos / _NANO,
    "google.protobuf.Any": attrgetter("type_url"),
    "google.type.Date": lambda each: f"{each.year:04}-{each.month:02}-{each.day:02}",
    "google.type.TimeOfDay": _clock,
    "google.type.Decimal": attrgetter("value"),
    "google.type.Money": lambda each: {
        "amount": (each.units * _NANO + each.nanos) / _NANO,
        "currency_code": each.currency_code,
    },
    "confluent.type.Decimal": lambda each: decimal(each.value, each.scale),
    "VariableScaleDecimal": lambda each: decimal(each.value, each.scale),  # in each table's package
}
# Messages that stand for the one field that they have set.
_HOLDERS = {
    f"google.protobuf.{name}"
    for name in ("Struct", "Value", "ListValue", *(f"{each}Value" for each in _WRAPPERS))
}


class ProtobufReader:
    def __init__(self, text: str, references: dict[str, str], named: Container[str] = ()) -> None:
        """`named` are the fields that settings name. In those, empty text is no value."""
        self._pool, self._file = load_schema(text, references)
        self._named, self._n_values = named, 0
        self._parsers: dict[tuple[int, ...], tuple[Callable[[bytes], Any], Convert]] = {}
        self._converters: dict[str, Convert] = {}

    def read(self, data: bytes) -> Any:
        """The data starts with the indexes that say which of the schema's messages it is."""
        indexes, start = ((0,), 1) if data[:1] == b"\0" else _read_indexes(data)
        parse, convert = self._parsers.get(indexes) or self._parser(indexes)
        self._n_values = 0
        try:
            return convert(parse(data[start:]))
        except Rejected:
            raise
        except (DecodeError, *MISFITS) as error:
            raise Rejected("schema_mismatch", str(error)) from None

    def _parser(self, indexes: tuple[int, ...]) -> tuple[Callable[[bytes], Any], Convert]:
        names, messages = [self._file.package], self._file.message_type
        for index in indexes:
            if not 0 <= index < len(messages):
                raise Rejected("schema_mismatch", f"it names message {[*indexes]}, which is none")
            names, messages = [*names, messages[index].name], messages[index].nested_type
        descriptor = self._pool.FindMessageTypeByName(".".join(names).lstrip("."))
        try:
            parse = GetMessageClass(descriptor).FromString
        except RecursionError:
            raise Rejected("bad_schema", "its messages hold one another too deeply") from None
        return self._parsers.setdefault(indexes, (parse, self._converter(descriptor)))

    def _converter(self, message: Any) -> Convert:
        if (name := message.full_name) not in self._converters:
            self._converters[name] = (
                _VALUES.get(name) or _VALUES.get(message.name) or self._fields_converter(message)
            )
        return self._converters[name]

    def _fields_converter(self, descriptor: Any) -> Convert:
        converters = {field.name: self._field_converter(field) for field in descriptor.fields}
        optional = [field.name for field in descriptor.fields if field.has_presence]
        # A field with no presence reads as zero when it is not sent, and zero is a value.
        plain = [field.name for field in descriptor.fields if not field.has_presence]
        values_of = attrgetter(*plain, "DESCRIPTOR")  # One more, so that it gives a tuple.
        converted = [(name, convert) for name, convert in converters.items() if convert]
        is_holder = descriptor.full_name in _HOLDERS

        def convert_message(message: Any) -> Any:
            self._count(1 + len(converters))
            fields = dict(zip(plain, values_of(message), strict=False)) if plain else {}
            for name in optional:
                fields[name] = getattr(message, name) if message.HasField(name) else None
            for name, convert in converted:
                if (value := fields[name]) is not None:
                    fields[name] = convert(value)
            if is_holder:
                return next((each for each in fields.values() if each is not None), None)
            return fields

        return convert_message

    def _field_converter(self, field: Any) -> Convert | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            of_value = self._item_converter(field.message_type.fields_by_name["value"])
            # In order, since a map's own varies from one process to the next.
            return lambda items: {
                str(key): of_value(items[key]) if of_value else items[key] for key in sorted(items)
            }
        of_item = self._item_converter(field)
        if field.is_repeated:
            return (lambda items: list(map(of_item, items))) if of_item else list
        if field.type == FieldDescriptor.TYPE_STRING and field.name in self._named:
            return lambda text: _checked(text) or None
        return of_item

    def _item_converter(self, field: Any) -> Convert | None:
        if message := field.message_type:  # Looked up when it is met, as it may hold itself.
            return lambda value: self._converter(message)(value)
        if field.enum_type:
            names = {each.number: each.name for each in reversed(field.enum_type.values)}
            if names.get(0, "").endswith(("UNSPECIFIED", "NULL_VALUE")):
                names[0] = None
            return lambda number: names.get(number, str(number))
        if field.type == FieldDescriptor.TYPE_STRING and (field.has_presence or field.is_repeated):
            return _checked
        return bytes_as_text if field.type == FieldDescriptor.TYPE_BYTES else None

    def _count(self, n_values: int) -> None:
        self._n_values += n_values
        if self._n_values > limits.MAX_VALUES:
            raise limits.too_many_values()


def _checked(text: str | bytes) -> str:
    """proto2 gives text that is not UTF-8 as bytes."""
    return text if isinstance(text, str) else text.decode()


def _read_indexes(data: bytes) -> tuple[tuple[int, ...], int]:
    """A count, then that many indexes, all as zigzag varints. Returns where the message starts."""
    stream = BytesIO(data)

    def read_varint() -> int:
        value = 0
        for shift in range(0, 35, 7):
            if not (byte := stream.read(1)):
                break
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return (value >> 1) ^ -(value & 1)
        raise Rejected("schema_mismatch", "it does not start with the index of a message")

    if not 0 < (count := read_varint()) <= MAX_DEPTH:
        raise Rejected("schema_mismatch", "it does not start with the index of a message")
    return tuple(read_varint() for _ in range(count)), stream.tell()
