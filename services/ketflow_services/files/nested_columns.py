"""A typed table's columns, under the dotted names that the same rows would have as JSON events.

Structs are taken apart here, as whole columns. Lists, maps and Spark vectors go row by row.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from ketflow.data.columns import MAX_FEATURES
from ketflow.data.nesting import MAX_DEPTH, flatten
from ketflow.errors import InputError
from ketflow_services.classifier.names import fold, quoted
from ketflow_services.files.columns import assign_roles
from ketflow_services.files.notes import Notes
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.spark_vectors import by_index, is_vector


class Leaf(NamedTuple):
    """A column, or a field of one, that is not a struct other than a Spark vector."""

    path: str
    values: pl.Expr
    dtype: Any


class NestedColumns:
    """If `--features` names a struct or a map, that alone holds the features."""

    def __init__(self, schema: pl.Schema, options: ReadOptions, notes: Notes) -> None:
        named = [options.label_name, options.id_name, options.time, options.weight]
        self._options, self._named = options, {fold(name): name for name in named if name}
        self._root: Leaf | None = None
        self._unused_ignores = list(options.ignore)
        self.leaves = [
            leaf
            for at, (name, dtype) in enumerate(schema.items())
            for leaf in self._walk(Leaf(name, pl.nth(at), dtype), 1)
        ]
        if self._root:
            self._keep_only_under_root()
        elif options.features != "features":
            message = f"--features {quoted(options.features)} is no struct or map, and is not used"
            notes.add("features", message)

        # As in an event, a feature keeps the longer name by which a setting knows it.
        spelled_out = {*self._named, *map(fold, options.fields)}
        paths = [each.path for each in self.leaves]
        names = [path if fold(path) in spelled_out else self._short(path) for path in paths]
        self._lists = tuple(
            "" if each is self._root else f"{name}."
            for name, each in zip(names, self.leaves, strict=True)
            if each.dtype.is_nested()
        )
        ignore = list(map(self._short, self._unused_ignores))
        self._skipped = {name for name in ignore if name.startswith(self._lists)}
        options = replace(
            options,
            ignore=tuple(name for name in ignore if name not in self._skipped),
            fields={k: v for k, v in options.fields.items() if not k.startswith(self._lists)},
            known_features=tuple(
                k for k in options.known_features if not k.startswith(self._lists)
            ),
        )
        inner = {at for at, path in enumerate(paths) if path != names[at]}
        counts = Counter(path for path in paths if self._short(path) not in ignore)
        if (path := next((path for path in counts if counts[path] > 1), None)) is not None:
            raise InputError(
                f"two columns are both called {quoted(path)} once nested names are joined by dots; "
                "rename one, or --ignore both"
            )
        self.roles = assign_roles(names, options, notes, only_features=inner)
        features = self.roles.features.items()
        self._vectors = [name for at, name in features if is_vector(self.leaves[at].dtype)]

    def flatten(self, row: dict[str, Any]) -> dict[str, Any]:
        for name in self._vectors:
            row[name] = by_index(row[name], name) if row[name] else {}
        if self._root and (self._root.dtype == pl.Map or self._root.path in self._vectors):
            row = (row.pop(self._root.path) or {}) | row
        if len(flat := flatten(row, self._skipped)) > MAX_FEATURES:
            raise InputError(f"there are {len(flat)} features; the limit is {MAX_FEATURES}")
        return flat

    def plain_type(self, path: str, dtype: Any, depth: int = 1) -> Any:
        """The type of a list or a map once its values are all booleans, numbers or text."""
        _check_depth(path, depth)
        if self._short(path) in self._skipped:
            return dtype
        if isinstance(dtype, pl.List | pl.Array):
            return pl.List(self.plain_type(path, dtype.inner, depth + 1))
        if isinstance(dtype, pl.Map):
            if dtype.key.is_nested():
                raise unreadable(path, dtype)
            return pl.Map(dtype.key, self.plain_type(path, dtype.value, depth + 1))
        if is_vector(dtype) and depth > 1:
            raise InputError(
                f"column {quoted(path)} has Spark vectors in a list or map; --ignore it"
            )
        if isinstance(dtype, pl.Struct):
            fields = dtype.to_schema().items()
            return pl.Struct({k: self.plain_type(f"{path}.{k}", v, depth + 1) for k, v in fields})
        if dtype in (pl.Binary, pl.Object, pl.Duration):
            raise unreadable(path, dtype)
        return scalar_type(dtype)

    def _walk(self, column: Leaf, depth: int) -> Iterator[Leaf]:
        path, values, dtype = column
        _check_depth(path, depth)
        entries: list[Leaf] = []
        if dtype == pl.Map and dtype.key == pl.String:
            # The entries that settings name become columns, and leave the map.
            names = [name for name in self._named.values() if name.startswith(f"{path}.")]
            if keys := [name.removeprefix(f"{path}.") for name in names]:
                entries = [Leaf(f"{path}.{key}", values.map.get(key), dtype.value) for key in keys]
                is_left = ~pl.element().struct.field("key").is_in(keys)
                left = values.map.entries().list.filter(is_left).list.to_map()
                column = column._replace(values=left)
        if is_vector(dtype) and self._use_ignore(path):
            return
        if dtype in (pl.Struct, pl.Map) and fold(path) == fold(self._options.features):
            self._root = column
        if dtype != pl.Struct or is_vector(dtype):
            yield from (column, *entries)
            return
        is_ignored = self._use_ignore(path)
        # polars takes a name such as ^a.*$ for a pattern.
        fields = values.struct.rename_fields(list(map(str, range(len(dtype.fields))))).struct
        for at, each in enumerate(dtype.fields):
            field = Leaf(f"{path}.{each.name}", fields.field(str(at)), each.dtype)
            for leaf in self._walk(field, depth + 1):
                if not is_ignored or fold(leaf.path) in self._named:
                    yield leaf
                else:
                    self._use_ignore(leaf.path)

    def _keep_only_under_root(self) -> None:
        kept = []
        for each in self.leaves:
            is_inside = each is self._root or self._short(each.path) != each.path
            if is_inside or fold(each.path) in self._named:
                kept.append(each)
        inside = {fold(self._short(each.path)) for each in kept}
        for each in self.leaves:
            if fold(self._short(each.path)) not in inside:
                self._use_ignore(each.path)
        self.leaves = kept

    def _use_ignore(self, path: str) -> bool:
        """Whether --ignore names the path. That name then needs no column."""
        spellings = fold(path), fold(self._short(path))
        self._unused_ignores = [
            each for each in self._unused_ignores if fold(each) not in spellings
        ]
        return any(fold(each) in spellings for each in self._options.ignore)

    def _short(self, path: str) -> str:
        return path.removeprefix(f"{self._root.path}.") if self._root else path


def scalar_type(dtype: pl.DataType) -> Any:
    if isinstance(dtype, pl.Decimal):
        # Databases export whole numbers so, and a long id does not fit in a double.
        return pl.Float64 if dtype.scale else pl.Int128
    return dtype if dtype.is_numeric() or dtype == pl.Boolean else pl.String


def unreadable(path: str, dtype: pl.DataType) -> InputError:
    return InputError(
        f"column {quoted(path)} holds {dtype.base_type()} values, not numbers, booleans or text; "
        "--ignore it"
    )


def _check_depth(path: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"column {quoted(path)} nests deeper than the limit of {MAX_DEPTH}")
