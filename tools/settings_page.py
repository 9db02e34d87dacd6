"""Writes the tables of docs/settings.md from the settings. `make docs` runs it."""

from dataclasses import MISSING, Field
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from ketflow_services.settings import GROUPS

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
_MARK = "<!-- `make docs` writes the rest. -->\n"


def current_page() -> str:
    """The page's own introduction, and then a table for each group."""
    lines = []
    for name, settings in GROUPS.items():
        lines += ["", f"## {name.capitalize()}", "", "| Setting | Default | Meaning |"]
        lines += ["|---|---|---|", *map(_row, settings)]
    introduction = PAGE.read_text(encoding="utf-8").partition(_MARK)[0]
    return introduction + _MARK + "\n".join(lines) + "\n"


def _row(setting: Field[Any]) -> str:
    about = setting.metadata
    kind = get_args(setting.type)[0] if setting.default is None else setting.type
    meaning = [about["help"]]
    if get_origin(kind) is Literal:
        meaning.append(f"One of {', '.join(f'`{choice}`' for choice in get_args(kind))}.")
    if about["high"] is not None:
        meaning.append(f"From {about['low']:,} to {about['high']:,}.")
    if about["secret"]:
        meaning.append("Secret.")
    return f"| `{setting.name}` |{_default(setting.default)}| {' '.join(meaning)} |"


def _default(value: object) -> str:
    if value in (None, MISSING, ()):
        return ""
    return f" `{str(value).lower() if isinstance(value, bool) else value}` "


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
