"""The logical types of Avro, Connect and Debezium. Times become ISO text, and decimals numbers."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from operator import index
from typing import Any
from uuid import UUID

from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.json import read_json

Convert = Callable[[Any], Any]

UNCHANGED = "__debezium_unavailable_value"
"""In place of a large column that an update has not changed."""
CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"

_EPOCH = datetime(1970, 1, 1)
# A double has room for no more.
_MOST_DIGITS, _MOST_BYTES = 308, 128
_MILLI, _MICRO, _NANO = 10**3, 10**6, 10**9
_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium."


def timestamp(count: int, per_second: int, zone: str = "Z") -> str | None:
    """Missing past the year 9999, which is how databases write "never".

    >>> timestamp(1_790_812_800_250, 1000), timestamp(2**63 - 1, 1000)
    ('2026-10-01T00:00:00.250000Z', None)
    """
    try:
        return (_EPOCH + timedelta(0, 0, index(count) * _MICRO // per_second)).isoformat() + zone
    except OverflowError:
        return None


def time_of_day(count: int, per_second: int) -> str | None:
    text = timestamp(index(count) % (86_400 * per_second), per_second, "")
    return text and text[11:]


def decimal(unscaled: bytes | str | float, scale: int) -> float | None:
    """JSON has the bytes in Base64, or else the number itself. With no scale it stays whole."""
    if isinstance(unscaled, int | float):
        return unscaled
    data = b64decode(unscaled, validate=True) if isinstance(unscaled, str) else unscaled
    if len(data) > _MOST_BYTES or abs(scale) > _MOST_DIGITS:
        return None
    whole = int.from_bytes(data, signed=True)
    number: float = whole / 10**scale if scale > 0 else whole * 10**-scale
    return number


def bytes_as_text(data: bytes) -> str:
    """As JSON would carry them."""
    return b64encode(data).decode()


def _date(days: int) -> str | None:
    text = timestamp(index(days) * 86_400, 1, "")
    return text and text[:10]


def _json(text: str) -> Any:
    try:
        return read_json(text.encode())
    except Rejected:
        return None if text == UNCHANGED else text


def _uuid(value: bytes | str) -> str:
    return value if isinstance(value, str) else str(UUID(bytes=value))


_CONVERTERS: dict[str, Convert] = {
    "date": _date,
    "uuid": _uuid,
    f"{_CONNECT}Date": _date,
    f"{_CONNECT}Time": partial(time_of_day, per_second=_MILLI),
    f"{_CONNECT}Timestamp": partial(timestamp, per_second=_MILLI),
    f"{_DEBEZIUM}time.Date": _date,
    f"{_DEBEZIUM}data.Json": _json,
    f"{_DEBEZIUM}data.VariableScaleDecimal": lambda each: decimal(each["value"], each["scale"]),
}
for _avro, _debezium, _unit in (
    ("millis", "", _MILLI),
    ("micros", "Micro", _MICRO),
    ("nanos", "Nano", _NANO),
):
    _local = partial(timestamp, per_second=_unit, zone="")
    _clock = partial(time_of_day, per_second=_unit)
    _CONVERTERS |= {
        f"timestamp-{_avro}": partial(timestamp, per_second=_unit),
        f"local-timestamp-{_avro}": _local,
        f"time-{_avro}": _clock,
        f"{_DEBEZIUM}time.{_debezium}Timestamp": _local,
        f"{_DEBEZIUM}time.{_debezium}Time": _clock,
    }


def converter(name: object, parameters: object) -> Convert | None:
    """None for a name that is not a logical type. `parameters` may have a decimal's scale."""
    if name in ("decimal", CONNECT_DECIMAL):
        scale = parameters.get("scale", 0) if isinstance(parameters, dict) else 0
        return partial(decimal, scale=int(scale))
    return _CONVERTERS.get(name) if isinstance(name, str) else None


def converting(fields: dict[str, Convert | None]) -> Convert | None:
    """Of an object, in place."""
    needed = [(name, convert) for name, convert in fields.items() if convert]

    def convert_fields(value: dict[str, Any]) -> dict[str, Any]:
        for name, convert in needed:
            if (each := value.get(name)) is not None:
                value[name] = convert(each)
        return value

    return convert_fields if needed else None


def converting_each(convert: Convert | None) -> Convert | None:
    """Of a list's items, or a map's values."""
    if convert is None:
        return None

    def convert_items(items: Any) -> Any:
        if isinstance(items, dict):
            return dict(zip(items, convert_items(list(items.values())), strict=True))
        return [None if each is None else convert(each) for each in items]

    return convert_items


MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""What a converter raises for a value of another type, and a walk for a malformed schema."""
