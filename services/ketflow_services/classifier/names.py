"""The names of columns and fields: how one that was typed is matched, and how one is shown."""

import unicodedata
from collections.abc import Sequence


def tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def fold(name: str) -> str:
    """Equal for names that differ only in case or spacing."""
    return " ".join(tidy(name).casefold().split())


def matches(names: Sequence[str], wanted: str) -> list[int]:
    """The positions of the names that equal it, or else of those that do once folded."""
    exact, folded = tidy(wanted), fold(wanted)
    return [at for at, name in enumerate(names) if name == exact] or [
        at for at, name in enumerate(names) if fold(name) == folded
    ]


def spelling_in(names: Sequence[str], wanted: str) -> str:
    """The first name that matches, or else the wanted one."""
    return next((names[at] for at in matches(names, wanted)), wanted)


def shortened(name: str, length: int = 120) -> str:
    """Long names often differ only at their end, so the middle goes.

    Half a surrogate pair has no UTF-8 form, and is replaced.
    """
    if len(name) > length:
        name = f"{name[: length // 2]}…{name[length // 2 + 1 - length :]}"
    return name.encode(errors="replace").decode()


def quoted(name: object) -> str:
    """For a message: short, on one line, with control characters escaped."""
    return repr(shortened(name) if isinstance(name, str) else name)


def listed(names: Sequence[object], limit: int = 100) -> str:
    """For a message. A long list keeps its end, where the label usually is.

    >>> listed(range(9), 5)
    '0, 1, 2, 3, (4 more), 8'
    """
    shown, n_last = list(map(quoted, names)), max(1, limit // 10)
    if len(shown) > limit:
        shown[limit - n_last : -n_last] = [f"({len(shown) - limit:,} more)"]
    return ", ".join(shown)
