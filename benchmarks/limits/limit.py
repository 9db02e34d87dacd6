"""What a limit's trial needs, and the commands that trials share."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

MIB = 1 << 20
KETFLOW = ["-c", "from ketflow_services.cli.main import main; main()"]

Command = list[object]
"""Python's arguments."""


class Limit(NamedTuple):
    name: str
    value: int
    """As the manual has it, so that a constant that has left the manual behind is found."""
    prepare: Callable[[Path, int], Command]
    """Writes an input of this size into the folder."""
    refusal: str
    """A pattern that standard error has past the limit, and not at it."""
    cap_gib: int = 2


def run_file(folder: Path, content: str | bytes, *flags: object) -> Command:
    (path := folder / "input").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return [*KETFLOW, "run", path, *flags]


def run_events(folder: Path, events: Iterable[object], *flags: object) -> Command:
    return run_file(folder, "".join(f"{json.dumps(each)}\n" for each in events), *flags)


def plain_events(count: int = 400) -> list[dict[str, object]]:
    """Two blocks by default, so that the model trains and then predicts."""
    return [{"x": at * 37 % 101, "y": at % 7, "label": at * 37 % 101 > 50} for at in range(count)]


def call(name: str, *arguments: object) -> Command:
    return ["-m", "benchmarks.limits.calls", name, *arguments]
