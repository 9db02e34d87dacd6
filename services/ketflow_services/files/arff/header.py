"""The attributes that an ARFF file declares above its @data line."""

from collections.abc import Iterator
from itertools import chain
from typing import Literal, NamedTuple

from ketflow.data.times import read_clock, read_time
from ketflow.data.values import MISSING, is_code, read_number
from ketflow.errors import InputError
from ketflow_services.classifier.names import quoted
from ketflow_services.files.arff.dates import DEFAULT_PATTERN
from ketflow_services.files.arff.tokens import tokenize, unquote
from ketflow_services.files.lines import BadLine, Lines

MAX_HEADER_BYTES = 32 << 20


class Attribute(NamedTuple):
    name: str
    type: Literal["numeric", "nominal", "string", "date"]
    line: int
    values: tuple[str, ...] = ()
    """Of a nominal."""
    date_pattern: str = ""

    @property
    def default(self) -> str | None:
        """Its value in a sparse row that leaves it out."""
        return "0" if self.type == "numeric" else next(iter(self.values), None)

    @property
    def needs_declaring(self) -> bool:
        """Whether it is a nominal with values that would not be read as categories alone."""
        return any(
            read_number(text) is not None or is_code(text) or read_time(text) or read_clock(text)
            for text in map(str.strip, self.values)
            if text.lower() not in MISSING
        )


def read_header(parts: Iterator[Lines]) -> tuple[list[Attribute], Iterator[Lines]]:
    """The attributes, and the lines under @data."""
    attributes: list[Attribute] = []
    size = 0
    for lines in parts:
        is_end = lines.text.str.contains(r"(?i)^@data$").to_numpy()
        head = lines[: int(is_end.argmax())] if is_end.any() else lines
        if (size := size + int(head.text.str.len_bytes().sum())) > MAX_HEADER_BYTES:
            raise InputError(f"the ARFF header is over the limit of {MAX_HEADER_BYTES >> 20} MiB")
        is_declaration = ~head.text.str.contains(r"(?i)^@relation\b").to_numpy()
        declarations = Lines(head.text.filter(is_declaration), head.numbers[is_declaration])
        numbers = declarations.numbers.tolist()
        attributes += map(_attribute, tokenize(declarations).to_list(), numbers)
        if is_end.any():
            if not attributes:
                raise InputError("no @attribute line comes before @data")
            return attributes, filter(len, chain([lines[len(head) + 1 :]], parts))
    raise InputError("the ARFF file has no @data line")


def _attribute(tokens: list[str], line: int) -> Attribute:
    if not tokens or tokens[0].lower() != "@attribute":
        found = quoted(" ".join(tokens))
        raise BadLine(line, f"has {found} where ARFF has @attribute, or @data on a line of its own")
    if len(tokens) < 3:
        raise BadLine(line, "needs a name and a type after @attribute")
    name, kind, rest = unquote(tokens[1]), tokens[2].lower(), tokens[3:]
    if kind in ("numeric", "real", "integer"):
        return Attribute(name, "numeric", line)
    if kind == "string":
        return Attribute(name, "string", line)
    if kind == "date":
        return Attribute(name, "date", line, (), " ".join(map(unquote, rest)) or DEFAULT_PATTERN)
    if kind == "{" and rest[-1:] == ["}"]:
        return Attribute(name, "nominal", line, tuple(map(unquote, rest[:-1])))
    if kind == "{":
        raise BadLine(line, f"does not end the values of {quoted(name)} with }}")
    raise BadLine(
        line,
        f"gives {quoted(name)} the type {quoted(kind)}; ketflow reads numeric, {{nominal}}, string "
        "and date, and a name with a blank needs quotes",
    )
