"""JSON Lines. The lines are events, so only what is wrong with the whole file is checked here."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from ketflow.data.values import read_number
from ketflow.errors import InputError
from ketflow_services.classifier.events import CutLine
from ketflow_services.classifier.names import listed, quoted
from ketflow_services.classifier.paths import within_row
from ketflow_services.files.batches import LineBatch
from ketflow_services.files.chunks import LineChunk
from ketflow_services.files.notes import NEARLY_A_NUMBER, Notes
from ketflow_services.files.read_options import ReadOptions

_SAMPLE_BYTES = 2**14
_SHORT_TEXT = re.compile(r'"([^"]{1,100})"\s*:\s*"([^"]{1,40})"')


def read_json_lines(
    chunks: Iterator[LineChunk], options: ReadOptions, notes: Notes
) -> Iterator[LineBatch]:
    # A stream may start without labels, so a wrong name shows only once the file has ended.
    named = [("--label", options.required_label), ("--id", options.id)]
    named += [("--time", options.time), ("--weight", options.weight)]
    named += [("--ignore", name) for name in options.ignore]
    unseen = [(flag, name) for flag, name in named if name]
    first_event = b""
    for data, first_line in chunks:
        unseen = [(flag, name) for flag, name in unseen if not _mentions(data, name)]
        raw: list[bytes] = [data] if isinstance(data, CutLine) else data.split(b"\n")[:-1]
        lines: range | list[int] = range(first_line, first_line + len(raw))
        if not all(map(bytes.strip, raw)):
            lines = [line for line, event in zip(lines, raw, strict=True) if event.strip()]
            raw = list(filter(bytes.strip, raw))
        if raw:
            if not first_event:
                first_event = raw[0]
                _note_first_events(data[: max(_SAMPLE_BYTES, len(first_event))], options, notes)
            yield LineBatch(raw, lines)
    for flag, name in unseen:
        message = f"{flag} {quoted(name)} is in no event{_fields_of(first_event)}"
        if flag != "--ignore":
            raise InputError(message)
        notes.add(name, message)  # events need not all have the same features


def _note_first_events(start: bytes, options: ReadOptions, notes: Notes) -> None:
    known = options.known_features
    if known and not any(_mentions(start, name) for name in known[:100]):
        message = f"the first events have none of the model's features, such as {quoted(known[0])}"
        notes.add("absent", message)
    others = {options.label_name, options.id_name, *options.ignore}
    others |= {name for name, kind in options.fields.items() if kind != "number"}
    for name, text in _SHORT_TEXT.findall(start[:_SAMPLE_BYTES].decode(errors="replace")):
        is_number = not text.isdigit() and re.match(NEARLY_A_NUMBER, text)
        if is_number and name not in others and read_number(text) is None:
            notes.add(name, f"{quoted(text)} in {quoted(name)} is text, and is read as a category")


def _mentions(data: bytes, path: str) -> bool:
    """By its whole name, or by each step but the places in a list."""
    steps = [step for step in within_row(path).split(".") if not step.isdigit()]
    return _has_name(data, path) or (bool(steps) and all(_has_name(data, each) for each in steps))


def _has_name(data: bytes, field: str) -> bool:
    spellings = (json.dumps(field, ensure_ascii=escaped) for escaped in (False, True))
    starts = [spelling.encode(errors="replace")[:-1] for spelling in spellings]
    # A document that is itself text has its quotes escaped.
    return any(start + end in data for start in starts for end in (b'"', b'\\"'))


def _fields_of(event: bytes) -> str:
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        fields = msgspec.json.decode(event, type=dict[str, msgspec.Raw])
        return f"; the first has the fields {listed(list(fields))}"
    return ""
