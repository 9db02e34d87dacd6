"""Dates under the patterns of Java's SimpleDateFormat."""

import re
from datetime import datetime

from ketflow.errors import InputError
from ketflow_services.classifier.names import quoted

DEFAULT_PATTERN = "yyyy-MM-dd'T'HH:mm:ss"

_PARTS = re.compile(r"'((?:[^']|'')+)'|([A-Za-z])\2*|''|.", re.DOTALL)
# The longest of these that a run of letters starts with applies.
_DIRECTIVES = {"y": "%Y", "yy": "%y", "yyy": "%Y", "M": "%m", "MMM": "%b", "MMMM": "%B"}
_DIRECTIVES |= {"d": "%d", "D": "%j", "E": "%a", "EEEE": "%A", "a": "%p", "H": "%H", "h": "%I"}
_DIRECTIVES |= {"m": "%M", "s": "%S", "SSS": "%f", "Z": "%z", "X": "%z"}


class DateFormat:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self._directives = _PARTS.sub(_directive, pattern)
        used = set(re.findall("%(.)", self._directives))
        self._has_date = not used.isdisjoint("YymbBdj")
        self._has_clock = not used.isdisjoint("HIMS")

    def to_iso(self, text: str) -> str | None:
        """None for text that does not fit."""
        try:
            moment = datetime.strptime(text, self._directives)
        except (ValueError, re.error):  # the second where the pattern repeats a part
            return None
        if self._has_date == self._has_clock:
            return moment.isoformat()
        return moment.date().isoformat() if self._has_date else moment.time().isoformat()


def _directive(part: re.Match[str]) -> str:
    if not part[2]:
        return (part[1] or part[0]).replace("''", "'").replace("%", "%%")
    for length in (4, 3, 2, 1):
        if directive := _DIRECTIVES.get(part[0][:length]):
            return directive
    raise InputError(f"has {quoted(part[0])} in its date format, which cannot be read")
