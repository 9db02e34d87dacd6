"""Tells the user what the reader decided for them, without flooding the terminal."""

import logging
from collections.abc import Hashable

MAX_NOTES = 10

_log = logging.getLogger(__package__)


class Notes:
    """Each topic is noted once a file."""

    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._topics: set[Hashable] = set()

    def add(self, topic: Hashable, message: str) -> None:
        if topic in self._topics or len(self._topics) > MAX_NOTES:
            return
        self._topics.add(topic)
        if len(self._topics) > MAX_NOTES:
            message = f"there is more to note; only the first {MAX_NOTES} notes are shown"
        _log.warning("%s: %s", self._file_name, message)


def quoted(text: str, limit: int = 60) -> str:
    """A user's text for a message: short, on one line, with control characters escaped."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(names: list[str], limit: int = 100) -> str:
    """Names for a message. A long list keeps its end, where the label usually is."""
    shown = [quoted(name) for name in names]
    if len(shown) > limit:
        shown[limit - 10 : -10] = [f"({len(shown) - limit} more)"]
    return ", ".join(shown)
