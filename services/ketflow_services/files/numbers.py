"""Numbers as people write them, each read both with a decimal point and with a decimal comma."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

_CURRENCY = "(?:[€£¥₹₩₽₺]|[A-Z]{0,2}[$])"
_DECORATED = re.compile(
    rf"(?P<sign>[+-]?) ?(?P<before>{_CURRENCY}?) ?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?[.,]?(?:[eE][+-]?\d+)?)(?P<last_sign>-?)"
    rf"(?P<after> ?(?:{_CURRENCY}|%|°[CF]?)| [^\W\d][\w/]{{0,11}})?"
)
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u2019", "--'")
_IP_ADDRESS = re.compile(r"\d+(\.\d+){3}")

COULD_BE_A_NUMBER = rf"^[(+\-\u2212\u2013\s]*{_CURRENCY}?[\s\-]*[.,]?\d[^:]{{0,48}}$"
"""A cheap test that lets most text skip `read_number`."""


class Spelled(NamedTuple):
    """A reading is NaN where the text is not a number under that decimal mark."""

    with_point: float = math.nan
    with_comma: float = math.nan
    unit: str = ""


@lru_cache(maxsize=2**14)
def read_number(text: str) -> Spelled:
    """Read thousands separators, accountants' negatives, and a currency or unit.

    >>> read_number("($1,234.50)")
    Spelled(with_point=-1234.5, with_comma=nan, unit='$')
    >>> read_number("1,234 kg")
    Spelled(with_point=1234.0, with_comma=1.234, unit='kg')
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    parts = _DECORATED.fullmatch(text)
    if not parts or _IP_ADDRESS.fullmatch(digits := parts["digits"]):
        return Spelled()
    sign = parts["sign"] + parts["late_sign"] + parts["last_sign"]
    if len(sign) > 1:
        return Spelled()
    unit = parts["before"] + (parts["after"] or "").strip()
    return Spelled(_value(sign, digits, "."), _value(sign, digits, ","), unit)


def _value(sign: str, digits: str, mark: str) -> float:
    parts = _GROUPED[mark].fullmatch(digits)
    if not parts:
        return math.nan
    return float(sign + digits.replace(parts["gap"] or " ", "").replace(mark, "."))


def _grouped(mark: str, other: str) -> re.Pattern[str]:
    # Groups of two may come before the last, as in the Indian 12,34,567.
    groups = rf"[1-9]\d{{0,2}}(?P<gap>[{other}' ])(?:\d{{2,3}}(?P=gap))*\d{{3}}"
    return re.compile(rf"(?:{groups}|\d*)(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?")


_GROUPED = {".": _grouped(".", ","), ",": _grouped(",", ".")}
