"""Notes on standard error about how a file was read, limited in number."""

import logging
import unicodedata
from collections.abc import Hashable, Iterable
from pathlib import Path

from ketflow_services.classifier.names import quoted

MAX_NOTES = 10
NEARLY_A_NUMBER = (
    r"^(?:[<>~≈≤≥]=? ?|[A-Z]{3} |[A-Z]{0,2}[$€£¥₹₩₽₺] ?)?[(+\-\u2212]?"
    r"\d+(?:[,' ]\d{3})*(?:\.\d{3},\d+|[.,]\d+)?(?:[)\-]| ?(?:[^\W\d]|[$€£¥₹₩₽₺%°+/])+)?$"
)
"""Text that gets a note if it stays a category: 12kg, <5, USD 1,250.50; but not a date."""

_MAX_SPELLINGS = 4096
_log = logging.getLogger(__package__)


class Notes:
    """Each topic is noted once a file."""

    def __init__(self, path: Path) -> None:
        self._file_name = name_of(path)
        self._spellings: dict[str, str] = {}
        self._topics: set[Hashable] = set()

    def add(self, topic: Hashable, message: str) -> None:
        if topic in self._topics or len(self._topics) > MAX_NOTES:
            return
        self._topics.add(topic)
        if len(self._topics) > MAX_NOTES:
            message = f"there is more to note; only the first {MAX_NOTES} notes are shown"
        _log.warning("%s: %s", self._file_name, message)

    def add_all(self, messages: Iterable[str]) -> None:
        for message in messages:
            self.add(message, message)

    def compare_labels(self, labels: Iterable[object]) -> None:
        """Note spellings that are probably meant as one class."""
        for label in labels:
            if not isinstance(label, str) or len(self._spellings) >= _MAX_SPELLINGS:
                continue
            loose = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            other = self._spellings.setdefault(loose, label)
            # Single letters are classes of their own in either case.
            if other != label and len(loose) > 1:
                self.add(
                    ("label", loose),
                    f"labels {quoted(other)} and {quoted(label)} are read as two classes; "
                    "spell them alike if they are one",
                )


def name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)
