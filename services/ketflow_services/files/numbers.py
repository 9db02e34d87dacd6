"""Numbers as people write them: with a decimal comma, thousands separators or a unit."""

import numpy as np
import polars as pl

from ketflow.arrays import Doubles
from ketflow_services.files.notes import NEARLY_A_NUMBER

_CURRENCY = "(?:[€£¥₹₩₽₺]|[A-Z]{0,2}[$])"
_WITH_UNIT = (
    rf"^(?P<sign>[+-]?) ?(?P<before>{_CURRENCY}?) ?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?[.,]?(?:[eE][+-]?[0-9]+)?)(?P<last_sign>-?)"
    rf"(?P<after> ?(?:{_CURRENCY}|%|°[CF]?)| \p{{L}}[\w/]*)?$"
)
_COULD_BE_A_NUMBER = r"^[^a-z:]*\d[^:]*$"  # a quick test that most text and times fail
_TO_ASCII = dict(zip("\u2212\u2013\u2019\xa0\u2009\u202f", "--'   ", strict=True))
_TO_ASCII |= {chr(code + 0xFEE0): chr(code) for code in range(ord("$"), ord(":"))}  # full-width
_IP_ADDRESS = r"^[0-9]+(?:\.[0-9]+){3}$"


def read_numbers(text: pl.Series, mark: str) -> Doubles:
    """NaN where the text is not a number with this decimal mark.

    >>> read_numbers(pl.Series(["1.234,5", "1 234", "1.5"]), ",").tolist()
    [1234.5, 1234.0, nan]
    """
    values, gaps = np.full(len(text), np.nan), ".,' ".replace(mark, "")
    # Groups of two may come before the last, as in the Indian 12,34,567.
    groups = "|".join(f"(?:[{gap}][0-9]{{2,3}})*[{gap}][0-9]{{3}}" for gap in gaps)
    grouped = f"[1-9][0-9]{{0,2}}(?:{groups})(?:[{mark}][0-9]*)?"
    ungrouped = f"(?:[0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    fits = text.str.contains(f"^[+-]?(?:{grouped}|{ungrouped})$").to_numpy()
    if fits.any():
        text = text.filter(fits)
        if text.str.contains(f"[{gaps}]").any():
            text = text.str.replace(_IP_ADDRESS, "nan").str.replace_many(list(gaps), [""])
        values[fits] = text.str.replace(mark, ".", literal=True).cast(pl.Float64).to_numpy()
    return values


def count_wordy(text: pl.Series) -> int:
    """Cells of words. Where most are, the few that look like numbers need no note.

    >>> count_wordy(pl.Series(["call me at 5", "12 kg", "Udine", "2026-01-31"]))
    2
    """
    lettered = text.filter(text.str.contains(r"\p{L}{2}"))
    return int((~lettered.str.contains(NEARLY_A_NUMBER)).sum())


def split_units(text: pl.Series) -> tuple[pl.Series, pl.Series, pl.Series]:
    """The position, signed digits and unit of each number. Brackets make one negative.

    >>> [part.to_list() for part in split_units(pl.Series(["($1,234.50)", "Udine", "12 kg"]))]
    [[0, 2], ['-1,234.50', '12'], ['$', 'kg']]
    """
    rows = text.str.contains(_COULD_BE_A_NUMBER).arg_true()
    text = text.gather(rows).str.replace_many(_TO_ASCII).str.replace(r"^\((.*)\)$", "-$1")
    fits = text.str.contains(_WITH_UNIT)
    rows, text = rows.filter(fits), text.filter(fits)
    if rows.is_empty():  # polars compiles the pattern anew for each extraction
        return rows, text, text
    parts = text.str.extract_groups(_WITH_UNIT).struct.unnest().fill_null("")
    digits = parts["sign"] + parts["late_sign"] + parts["last_sign"] + parts["digits"]
    return rows, digits, parts["before"] + parts["after"].str.strip_chars()
