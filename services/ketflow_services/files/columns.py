"""Which column of a table is the label, which the id, and which are features."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from ketflow.data.table import MAX_FEATURES
from ketflow.errors import InputError
from ketflow_services.classifier.events import MAX_NAME_LENGTH
from ketflow_services.files.notes import Notes, listed, quoted
from ketflow_services.files.read_options import ReadOptions


@dataclass(frozen=True)
class ColumnRoles:
    """Positions in the header. `features` maps each to the name that the model will know."""

    features: dict[int, str]
    label: int | None
    id: int | None


def tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def fold(name: str) -> str:
    """Equal for names that differ only in case or spacing."""
    return " ".join(tidy(name).casefold().split())


def assign_roles(header: Sequence[str], options: ReadOptions, notes: Notes) -> ColumnRoles:
    names = [tidy(name) or f"column {at + 1}" for at, name in enumerate(header)]
    ignored = {at for name in options.ignore for at in _find(names, name, "--ignore")}
    label = _find_one(names, options.label, "label", ignored)
    row_id = _find_one(names, options.id, "id", ignored | {label})
    if label is not None and label == row_id:
        raise InputError(f"column {quoted(names[label])} cannot be both the label and the id")

    present = set(names)
    spellings = {fold(name): name for name in options.known_features if name not in present}
    known = set(options.known_features)
    positions: dict[str, int] = {}
    for at, name in enumerate(names):
        if at in ignored or at in (label, row_id):
            continue
        name = name if name in known else spellings.get(fold(name), name)
        if len(name) > MAX_NAME_LENGTH:
            raise InputError(f"the name of column {at + 1} is over {MAX_NAME_LENGTH} characters")
        if positions.setdefault(name, at) != at:
            raise _duplicate(name, positions[name], at)
    if not positions:
        raise InputError(f"no column is left as a feature; the columns are {listed(names)}")
    if len(positions) > MAX_FEATURES:
        raise InputError(f"there are {len(positions)} features; the limit is {MAX_FEATURES}")
    if not tidy(header[0]) and 0 in positions.values():  # pandas and R write row numbers there
        message = "is read as a feature; if it numbers the rows, pass --id 'column 1'"
        notes.add("unnamed", f"the first column has no name, and {message}")
    if absent := [name for name in options.known_features if name not in positions]:
        message = f"the model's features {listed(absent, 20)} are not here, and count as missing"
        notes.add("absent", message)
    return ColumnRoles({at: name for name, at in positions.items()}, label, row_id)


def _find_one(
    names: list[str], chosen: str | None, default: str, taken: set[int] | set[int | None]
) -> int | None:
    if chosen is None:
        found = [at for at in _matches(names, default) if at not in taken]
    else:
        found = _find(names, chosen, f"--{default}")
    if len(found) > 1:
        raise _duplicate(names[found[0]], found[0], found[1])
    return found[0] if found else None


def _find(names: list[str], wanted: str, flag: str) -> list[int]:
    if found := _matches(names, wanted):
        return found
    raise InputError(f"{flag} {quoted(wanted)} is not a column; the columns are {listed(names)}")


def _matches(names: list[str], wanted: str) -> list[int]:
    exact, folded = tidy(wanted), fold(wanted)
    return [at for at, name in enumerate(names) if name == exact] or [
        at for at, name in enumerate(names) if fold(name) == folded
    ]


def _duplicate(name: str, first: int, second: int) -> InputError:
    return InputError(
        f"columns {first + 1} and {second + 1} are both called {quoted(name)}; rename one"
    )
