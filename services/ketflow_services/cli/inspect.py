"""`ketflow inspect`."""

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from ketflow_services.cli.terminal import printable

_MAX_LISTED = 40
_MAX_NAME_WIDTH = 40


def inspect(
    path: Annotated[Path, typer.Argument(help="A saved model.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every class.")] = False,
) -> None:
    """Show what a saved model holds, and draw its circuit."""
    from ketflow.circuits.drawing import draw
    from ketflow.learning.classifier import HybridQuantumClassifier
    from ketflow.saved.model import MODEL, SavedModel

    # Its own backend may be a device, or not installed here, and nothing is run.
    model = HybridQuantumClassifier.load(path, backend="native")
    saved = MODEL.load(path, SavedModel).backend
    description = model.describe() | {"backend": saved.name, "shots": saved.shots}
    if as_json:
        typer.echo(json.dumps(description, indent=2))
        return
    fields: Any = description.pop("fields")
    del description["features"]  # they are the fields that are used
    facts = list(_facts(description))
    width = max(len(name) for name, _ in facts)
    for name, value in facts:
        typer.echo(printable(f"{name:<{width}}  {value}"))
    if fields:
        typer.echo("\n" + "\n".join(_field_lines(fields)))
    typer.echo("\n" + draw(model.circuit, width=shutil.get_terminal_size().columns))


def _field_lines(fields: list[dict[str, Any]]) -> Iterator[str]:
    from rich.cells import cell_len

    rows = [(f"field ({len(fields):,})", "type", "used", "note")]
    rows += [
        (printable(each["name"]), each["type"], "yes" if each["used"] else "no", each["note"])
        for each in fields
    ]
    width = min(max(cell_len(row[0]) for row in rows), _MAX_NAME_WIDTH)
    for name, kind, used, note in rows:
        yield f"{name}{' ' * (width - cell_len(name))}  {kind:8}  {used:4}  {note}".rstrip()


def _facts(description: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    for key, value in description.items():
        name = key.removeprefix("n_").replace("_", " ")
        if isinstance(value, list):
            more = f", and {len(value) - _MAX_LISTED:,} more" if len(value) > _MAX_LISTED else ""
            yield f"{name} ({len(value):,})", ", ".join(map(str, value[:_MAX_LISTED])) + more
        else:
            yield name, "none" if value is None else str(value)
