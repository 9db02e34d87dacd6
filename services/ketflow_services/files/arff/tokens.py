"""Splits lines as Weka does: at commas and blanks, outside quotes of either kind."""

import re

import polars as pl

from ketflow_services.files.lines import Lines, refuse

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ESCAPE = re.compile(r"\\(?:u(?![dD][89a-fA-F])([0-9a-fA-F]{4})|([0-3]?[0-7]{1,2})|(.))")
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))


def uncomment(text: pl.Series) -> pl.Series:
    return text.str.replace(rf"""^((?:[^%'"]|{_QUOTED})*)%.*""", "$1")


def tokenize(lines: Lines) -> pl.Series:
    """A list for each line. Quoted tokens keep their quotes, and braces are tokens."""
    text = lines.text
    if not text.str.contains(r"""[\x00- '"{}]|,,|^,|,$""").any():
        return text.str.split(",")
    refuse(
        ~text.str.contains(f"""^(?:[^'"]|{_QUOTED})*$""").to_numpy(),
        lines.numbers,
        lambda _: "opens a quote that does not close; inside quotes, write a quote as \\'",
    )
    return text.str.extract_all(rf"""{_QUOTED}|[{{}}]|[^\x00- ,'"{{}}]+""")


def unquote(token: str) -> str:
    return _ESCAPE.sub(_unescape, token[1:-1]) if token.startswith(("'", '"')) else token


def values_of(tokens: pl.Series) -> pl.Series:
    """What each token stands for. Only a bare question mark is missing."""
    written = tokens.filter(tokens.str.contains("""^['"]""")).unique().to_list()
    meant = pl.Series([None, *map(unquote, written)], dtype=pl.String)
    return tokens.replace(pl.Series(["?", *written]), meant)


def _unescape(match: re.Match[str]) -> str:
    hexadecimal, octal, other = match.groups()
    if other:
        return _CONTROLS.get(other, other)
    return chr(int(hexadecimal, 16) if hexadecimal else int(octal, 8))
