"""Which column of a table is the label, which the id, and which are features."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from ketflow.data.columns import MAX_FEATURES
from ketflow.data.nesting import MAX_NAME_LENGTH
from ketflow.errors import InputError
from ketflow_services.classifier.names import fold, listed, matches, quoted, tidy
from ketflow_services.files.notes import Notes
from ketflow_services.files.read_options import ReadOptions

LABEL_NAMES = ("@@class@@", "label", "class")
"""The first is Weka's, for the class of a folder of texts."""


@dataclass(frozen=True)
class ColumnRoles:
    """Positions in the header. `features` maps each to the name that the model will know."""

    features: dict[int, str]
    label: int | None
    id: int | None
    types: dict[int, str]
    """The declared types, by position among the features."""


def assign_roles(
    header: Sequence[str],
    options: ReadOptions,
    notes: Notes,
    *,
    default_label: int | None = None,
    words: Set[int] = frozenset(),
    is_sparse: bool = False,
    only_features: Set[int] = frozenset(),
) -> ColumnRoles:
    """`default_label` applies where the user names no label, unless that column has another part.

    `words` are columns that may be called `label` or `id` by chance.
    """
    names = [tidy(name) or f"column {at + 1}" for at, name in enumerate(header)]
    ignored = {at for name in options.ignore for at in _find(names, name, "--ignore")}
    # These stand in an object of features, where `id` and `label` mean nothing special.
    outer = [f"{options.features}.{n}" if at in only_features else n for at, n in enumerate(names)]
    if options.label is None and default_label is not None:
        label = _as_label(names, default_label, options, notes)
    elif options.label is None and words:
        label = None
        notes.add("last", "no attribute is plainly the label; --label names one")
    else:
        label = _find_one(outer, options.required_label, "label", ignored)
    row_id = _find_one(outer, options.id, "id", {*ignored, *words, label})
    if label is not None and label == row_id:
        raise InputError(f"column {quoted(names[label])} cannot be both the label and the id")

    if options.time is not None:
        _find(names, options.time, "--time")
    if options.weight and {*ignored, label, row_id} & {*_find(names, options.weight, "--weight")}:
        raise InputError(f"--weight {quoted(options.weight)} is the label, the id or ignored")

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
    if len(positions) > MAX_FEATURES and not is_sparse:
        raise InputError(f"there are {len(positions)} features; the limit is {MAX_FEATURES}")
    if not tidy(header[0]) and 0 in positions.values():  # pandas and R write row numbers there
        message = "is read as a feature; if it numbers the rows, pass --id 'column 1'"
        notes.add("unnamed", f"the first column has no name, and {message}")
    if absent := [name for name in options.known_features if name not in positions]:
        message = f"the model's features {listed(absent, 20)} are not here, and count as missing"
        notes.add("absent", message)
    features = {at: name for name, at in positions.items()}
    return ColumnRoles(features, label, row_id, _declared_types(list(positions), options))


def _as_label(names: list[str], at: int, options: ReadOptions, notes: Notes) -> int | None:
    """Unless it has another part, as in a file of unlabelled rows for a loaded model."""
    taken = [options.id_name, options.time, options.weight, *options.ignore]
    if fold(names[at]) in {fold(name) for name in (*taken, *options.known_features) if name}:
        return None
    if fold(names[at]) not in LABEL_NAMES:
        column = "the last column" if at == len(names) - 1 else f"column {at + 1}"
        notes.add("last", f"the label is {column}, {quoted(names[at])}; --label names another")
    return at


def _declared_types(features: list[str], options: ReadOptions) -> dict[int, str]:
    types: dict[int, str] = {}
    for name, kind in options.fields.items():
        found = matches(features, name)
        if not found and name not in options.known_features:
            raise InputError(
                f"--field {quoted(name)} is not a feature; the features are {listed(features)}"
            )
        if len(found) > 1:
            names = listed([features[at] for at in found])
            raise InputError(f"--field {quoted(name)} could be any of {names}; spell it exactly")
        if found and types.setdefault(found[0], kind) != kind:
            raise InputError(f"--field gives two types to column {quoted(features[found[0]])}")
    return types


def _find_one(
    names: list[str], chosen: str | None, default: str, taken: set[int] | set[int | None]
) -> int | None:
    if chosen is None:
        found = [at for at in matches(names, default) if at not in taken]
    else:
        found = _find(names, chosen, f"--{default}")
    if len(found) > 1:
        raise _duplicate(names[found[0]], found[0], found[1])
    return found[0] if found else None


def _find(names: list[str], wanted: str, flag: str) -> list[int]:
    if found := matches(names, wanted):
        return found
    raise InputError(f"{flag} {quoted(wanted)} is not a column; the columns are {listed(names)}")


def _duplicate(name: str, first: int, second: int) -> InputError:
    return InputError(
        f"columns {first + 1} and {second + 1} are both called {quoted(name)}; rename one"
    )
