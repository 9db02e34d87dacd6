"""Reads dates and times in their usual spellings."""

import re
from datetime import datetime, timedelta, timezone

from ketflow.errors import InputError

DAY = 86_400

_EPOCH = datetime(1970, 1, 1).toordinal()
_LONGEST = 64
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_ISO = re.compile(r"[0-9]{4}(?:-[0-9][0-9]-[0-9][0-9](?:$|[T ])|[0-9]{4}T)")
_EPOCH_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]*)?(e\+?[0-9]+)?")

_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[ap])\.?m\.?)? ?(?:z|utc|[a-z]{2,3}t)?"
    r" ?(?:(?P<hours>[+-]\d\d):?(?P<minutes>\d\d)?)?(?: ?[\[(][\w/+-]+[\])]| [a-z]{2,3}t)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_THEN_CLOCK = rf"(?:(?:,? +(?:at )?|t|(?<=\d{{4}}):){_CLOCK})?"
_SPELLINGS = [
    re.compile(_WEEKDAY + spelling, re.ASCII)
    for spelling in (
        rf"(?P<either>\d\d?)(?P<mark>[/-])(?P<other>\d\d?)(?P=mark){_YEAR}{_THEN_CLOCK}",
        rf"(?P<year>\d{{4}})(?P<mark>[/.-])(?P<month>\d\d?)(?P=mark){_DAY}{_THEN_CLOCK}",
        # Points put the day first wherever they are used. 1.2.10 is a version.
        rf"(?=\d\d\.\d\d|.*\d{{4}}){_DAY}\. ?(?P<month>\d\d?)\. ?{_YEAR}{_THEN_CLOCK}",
        rf"{_DAY}[ /-]?{_MONTH},?[ /-]?{_YEAR}{_THEN_CLOCK}",
        rf"{_MONTH} +{_DAY},? {_YEAR}{_THEN_CLOCK}",
        rf"{_MONTH} +{_DAY} {_CLOCK} (?P<year>\d{{4}})",
    )
]
_CLOCK_ALONE = re.compile(rf"(?:(?:{'|'.join(_MONTHS)}) +\d\d? )?{_CLOCK}", re.ASCII)
_MAY_BE_A_TIME = re.compile(r"[0-9]{1,4}[/.: -]|[0-9]{1,2}[A-Za-z]|[A-Za-z]{3,9}\.?,? .*[0-9]")


def read_time(text: str) -> tuple[datetime, ...]:
    """No reading for other text, and two if it is ambiguous: day first, then month first.

    >>> [str(each) for each in read_time("Sat, 31 Jan 2026 2:05 PM")]
    ['2026-01-31 14:05:00']
    >>> [str(each.date()) for each in read_time("03/04/2026")]
    ['2026-04-03', '2026-03-04']
    """
    text = text[1:-1] if text[:1] == "[" and text[-1] == "]" else text  # as in server logs
    if _ISO.match(text):
        try:
            return (datetime.fromisoformat(text),)
        except ValueError:
            pass  # such as one that ends in UTC
    if len(text) <= _LONGEST and _MAY_BE_A_TIME.match(text):
        lower = text.lower()
        for spelling in _SPELLINGS:
            if match := spelling.fullmatch(lower):
                return _readings(match.groupdict())
    return ()


def read_clock(text: str) -> float | None:
    """Seconds since midnight, for a time of day with no date, or with no year as in syslog.

    >>> read_clock("00:01"), read_clock("Dec 10 01:00:05"), read_time("Dec 10 01:00:05")
    (60.0, 3605.0, ())
    """
    match = _CLOCK_ALONE.fullmatch(text.lower()) if ":" in text[:10] else None
    found = _readings(match.groupdict() | {"year": "70", "month": "1", "day": "1"}) if match else ()
    return wall_clock(found[0]) if found else None


def wall_clock(moment: datetime) -> float:
    """Whole seconds since 1970 on the clock of its own zone, which is what people act by."""
    days = moment.toordinal() - _EPOCH
    return float(days * DAY + moment.hour * 3600 + moment.minute * 60 + moment.second)


def epoch_seconds(number: float) -> float:
    """Seconds, or else milli-, micro- or nanoseconds: whichever comes before the year 5138."""
    for _ in range(3):
        if abs(number) >= 1e11:
            number /= 1000
    return number


def instant(value: object, day_first: bool | None = None) -> float:
    """Seconds since the epoch. A time with no offset is taken as UTC."""
    text = str(value).strip()
    if _EPOCH_NUMBER.fullmatch(text) and abs(seconds := epoch_seconds(float(text))) < 1e11:
        return seconds
    readings = read_time(text)
    if len(readings) > 1 and day_first is None:
        raise InputError(f"the day and month of {text!r} are ambiguous; write the year first")
    readings = readings if day_first else readings[::-1]
    if not readings:
        raise InputError(f"{text[:_LONGEST]!r} is not a time")
    offset = readings[0].utcoffset() or timedelta()
    return wall_clock(readings[0]) + readings[0].microsecond / 1e6 - offset.total_seconds()


def _readings(parts: dict[str, str]) -> tuple[datetime, ...]:
    if "either" in parts:
        pair = int(parts["either"]), int(parts["other"])
        days_and_months = list(dict.fromkeys([pair, (pair[1], pair[0])]))
    else:
        name = parts["month"]
        number = int(name) if name.isdigit() else _MONTHS.index(name) + 1
        days_and_months = [(int(parts["day"]), number)]
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX reads it
    if parts["half"] and hour <= 12:
        hour = hour % 12 + 12 * (parts["half"] == "p")
    second, fraction = divmod(float((parts["second"] or "0").replace(",", ".")), 1)
    clock = (
        hour,
        int(parts["minute"] or 0),
        min(int(second), 59),
        min(round(fraction * 1e6), 999_999),
    )
    found = []
    for day, month in days_and_months:
        try:
            found.append(datetime(year, month, day, *clock, _zone(parts)))
        except ValueError:
            continue  # no such day or hour
    return tuple(found)


def _zone(parts: dict[str, str]) -> timezone | None:
    if not (hours := parts["hours"]):
        return None
    minutes = int(hours[0] + (parts["minutes"] or "0"))
    return timezone(timedelta(hours=int(hours), minutes=minutes))
