"""Tells the text formats apart, by their first lines or else by the file's name."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Literal

from ketflow.errors import InputError
from ketflow_services.files.chunks import MAX_LINE_BYTES, LineChunk

TextFormat = Literal["json_lines", "arff", "libsvm", "delimited"]

_BY_SUFFIX: dict[str, TextFormat] = {
    ".jsonl": "json_lines",
    ".ndjson": "json_lines",
    ".csv": "delimited",
    ".arff": "arff",
    ".svm": "libsvm",
    ".libsvm": "libsvm",
    ".svmlight": "libsvm",
}
# Not blank, a comment of ARFF or LIBSVM, or a LIBSVM row of zeros, which is a bare number.
_DISTINCTIVE_LINE = re.compile(rb"^[ \t]*+(?![%#]|[-+.\d]*+\s*?$).+", re.MULTILINE)
_JSON_DOCUMENT = re.compile(rb'\s*(\[\s*(\{|$)|\{[ \t]*\n(\s*"|$))')
_ARFF = re.compile(rb"\s*@(relation|attribute)\s", re.IGNORECASE)
_LIBSVM = re.compile(
    rb"\s*+[-+.\d]++(?:,[-+.\d]++)*+(?:\s++(?:qid|\d++):[-+.\deEnaif]++)++\s*+(?:#|$)"
)


def detect(chunks: Iterator[LineChunk], path: Path) -> tuple[TextFormat, Iterator[LineChunk]]:
    """The format, and all the chunks again, but for the blank lines that lead JSON Lines."""
    n_blank = 0
    for first in chunks:
        if not first.data.isspace():
            break
        n_blank += first.data.count(b"\n")
    else:
        raise InputError("the file is empty")
    if _JSON_DOCUMENT.match(first.data):
        raise InputError(
            "the file is one JSON document, not JSON Lines; put each event on a line of its own, "
            "as jq -c does"
        )
    suffixes = [each.lower() for each in reversed(path.suffixes[-2:])]
    named = next(filter(None, map(_BY_SUFFIX.get, suffixes)), None)
    if named == "json_lines" or first.data.lstrip().startswith(b"{"):
        return "json_lines", chain([first], chunks)

    head, size = [LineChunk(b"\n" * n_blank + first.data, 1)], len(first.data)
    while not (found := _DISTINCTIVE_LINE.search(head[-1].data)) and size < MAX_LINE_BYTES:
        if (more := next(chunks, None)) is None:
            break
        head.append(more)
        size += len(more.data)
    line = found[0] + b"\n" if found else b""
    if _ARFF.match(line):
        return "arff", chain(head, chunks)
    return "libsvm" if _LIBSVM.match(line) else named or "delimited", chain(head, chunks)
