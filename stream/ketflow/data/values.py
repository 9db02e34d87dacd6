"""What one number or label means, in a dictionary, a frame, a file or an event."""

import math
import numbers
import re
from decimal import Decimal
from enum import Enum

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
_LONGEST_WORD = max(map(len, MISSING))

is_code = re.compile(CODE).fullmatch


def read_number(value: object) -> float | None:
    """The number that a feature's value is or spells, NaN if it is missing, and otherwise None."""
    if isinstance(value, str):
        text = value.strip()
        if not _NUMBER.fullmatch(text):
            folded = text.lower() if len(text) <= _LONGEST_WORD else text
            return math.nan if folded in MISSING else TRUTHS.get(folded)
        number = float(text)
    elif isinstance(value, _NUMBER_TYPES):
        try:
            number = float(value)
        except OverflowError:
            return math.nan
    else:
        return math.nan if value is None else None
    return number if math.isfinite(number) else math.nan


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
