"""What one cell or label means, in a dictionary, a frame, a file or an event."""

import math
import numbers
import re
import zlib
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from functools import lru_cache

import numpy as np

from ketflow.errors import InputError

Label = bool | int | float | str

NO_LABEL = frozenset(
    {"", "?", "null", "<na>", "\\n", "nan"}
    | {sign + word for sign in "+-" for word in ("nan", "inf", "infinity")}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
"""Text, stripped and in lower case, by which a file that has no null leaves a label out."""
MISSING_OR_CLASS = frozenset({"na", "n/a", "nat", "inf", "infinity", "."})
"""The same, but a class may be called this too."""
MISSING = NO_LABEL | MISSING_OR_CLASS | {"none", "-", "--", "\u2013", "\u2014"}
"""Missing as a feature, wherever it comes from. A model can still learn from that."""
TRUTHS = {"true": 1.0, "false": 0.0}

CODE = r"[+-]?0[0-9]+(?:[eE][0-9]+)?"
"""A leading zero and no decimal mark, as in the postcode 00100, make a category."""
MAX_LABEL_LENGTH = 256

_NUMBER = re.compile(rf"(?!{CODE}$)[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LABEL_TYPES = frozenset({bool, int, float, str, type(None)})
_NUMBER_TYPES = (float, int, numbers.Real, Decimal, np.bool_)
_MISSING_CELL = (math.nan, False)
_CACHED_TEXT_LENGTH = 64


def read_cell(name: str, value: object) -> tuple[float, bool]:
    """Return (number, is_category). Missing is NaN; a category is a hash of its text."""
    if isinstance(value, str):
        return (_read_short_text if len(value) <= _CACHED_TEXT_LENGTH else _read_text)(value)
    if value is None:
        return _MISSING_CELL
    if isinstance(value, _NUMBER_TYPES) and not isinstance(value, np.timedelta64):
        try:
            number = float(value)
        except OverflowError:
            return _MISSING_CELL
        return (number, False) if math.isfinite(number) else _MISSING_CELL
    if isinstance(value, Mapping | list | tuple | set | np.ndarray):
        raise InputError(
            f"feature {name!r} holds a {type(value).__name__}; "
            "features are numbers, booleans, text or missing"
        )
    return _read_text(str(value))


def read_label(value: object) -> Label | None:
    """Return the label as a plain Python value, or None where it is absent, NaN or blank.

    Any other text is a class: a caller that means no label can pass None.
    """
    if type(value) not in _LABEL_TYPES:
        value = _plain_label(value)
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    assert isinstance(value, Label)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise InputError("a whole-number label must fit in 64 bits")
    if isinstance(value, str) and len(value) > MAX_LABEL_LENGTH:
        raise InputError(f"a label of {len(value)} characters is over {MAX_LABEL_LENGTH}")
    if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
        raise InputError(f"the label {value!r} is not valid Unicode")
    return None if isinstance(value, str) and not value.strip() else value


def class_key(label: Label) -> str | int | float:
    """Equal for every spelling of one class.

    >>> len({class_key(label) for label in (1, 1.0, "1", "1.", True, "true")})
    1
    """
    if not isinstance(label, str):
        return label
    text = label.strip()
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return TRUTHS.get(text.lower(), text)


def _plain_label(value: object) -> Label | None:
    """numpy's scalars, enum members and pandas' NA as the plain values that can be saved."""
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, Enum) and isinstance(value, Label):
        value = value.value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind(value)
    raise InputError(f"a label is a boolean, number or text, not a {type(value).__name__}")


def _read_text(value: str) -> tuple[float, bool]:
    text = value.strip()
    if _NUMBER.fullmatch(text):
        number = float(text)
        return (number, False) if math.isfinite(number) else _MISSING_CELL
    folded = text.lower()
    if folded in MISSING:
        return _MISSING_CELL
    if folded in TRUTHS:
        return TRUTHS[folded], False
    return float(zlib.crc32(text.encode(errors="surrogatepass"))), True


_read_short_text = lru_cache(maxsize=8192)(_read_text)
