"""Splits text into words, in any script."""

import re
import unicodedata

MAX_TEXT_LENGTH = 20_000
"""Words are taken from this many characters, so that one cell has a bounded cost."""

# Thai and Lao, Myanmar, Khmer, kana and Han put no space between words.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U000323af]+"
)
_PIECES = re.compile(r".{1,256}(?= |$)|.{1,256}", re.DOTALL)


class _Spacing(dict[int, str]):
    """For `str.translate`. A regular expression's `\\w` would cut words at combining marks."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category in ("Sc", "So"):  # a currency sign or an emoji is a word
            spaced = f" {character} "
        else:
            spaced = character if category[0] in "LMN" else " "
        self[code] = spaced
        return spaced


_SPACING = _Spacing()


def split_words(text: str) -> list[str]:
    """In lower case. A script without spaces gives its characters and their pairs.

    >>> split_words("Refund £20, PLEASE!")
    ['refund', '£', '20', 'please']
    >>> split_words("退款 ok")
    ['退', '款', '退款', 'ok']
    """
    text = text[:MAX_TEXT_LENGTH]
    if not text.isascii():
        # In pieces, since normalising takes quadratic time on a long run of combining marks.
        pieces = (unicodedata.normalize("NFKC", piece) for piece in _PIECES.findall(text))
        text = _UNSPACED.sub(_characters_and_pairs, "".join(pieces))
    return text.casefold().translate(_SPACING).split()


def _characters_and_pairs(match: re.Match[str]) -> str:
    run = match.group()
    return " ".join(["", *run, *map(str.__add__, run, run[1:]), ""])
