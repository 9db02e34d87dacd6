"""Checks each value against its attribute, and makes batches of the rows.

SciPy's reader loads the whole file, and takes neither strings nor sparse rows. liac-arff takes
neither dates nor weights.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from ketflow.arrays import Doubles
from ketflow.errors import InputError
from ketflow_services.classifier.names import matches, quoted
from ketflow_services.files.arff.dates import DateFormat
from ketflow_services.files.arff.header import Attribute, read_header
from ketflow_services.files.arff.rows import Values, split_rows
from ketflow_services.files.arff.tokens import uncomment
from ketflow_services.files.batches import TableBatch
from ketflow_services.files.chunks import LineChunk
from ketflow_services.files.columns import LABEL_NAMES, ColumnRoles, assign_roles
from ketflow_services.files.ids_and_labels import IdLabelReader
from ketflow_services.files.lines import BadLine, Lines, parse_lines, read_lines, refuse
from ketflow_services.files.notes import Notes
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.sparse import MAX_FILLED, check_indices, with_cells

_CELLS_PER_BATCH = 2**20


def read_arff(
    chunks: Iterator[LineChunk], options: ReadOptions, notes: Notes
) -> Iterator[TableBatch]:
    attributes, parts = read_header(read_lines(chunks, "%", uncomment))
    if (first := next(parts, None)) is None:
        return
    has_sparse_rows = first.text[0].startswith("{")
    is_sparse = len(attributes) > MAX_FILLED and has_sparse_rows
    names, words = [each.name for each in attributes], _words(attributes, has_sparse_rows)
    label = _default_label(attributes, words)
    roles = assign_roles(
        names, options, notes, default_label=label, words=words, is_sparse=is_sparse
    )
    table = _RowReader(attributes, roles, options, notes, is_sparse=is_sparse)
    step = _CELLS_PER_BATCH // (MAX_FILLED if is_sparse else len(attributes)) + 1
    for values, numbers in parse_lines(chain([first], parts), table.parse, step):
        yield from table.batch(values, numbers)


def _words(attributes: list[Attribute], has_sparse_rows: bool) -> set[int]:
    """Weka's StringToWordVector writes the class, and then a numeric attribute for each word."""
    if has_sparse_rows or attributes[0].name == LABEL_NAMES[0]:
        return {at for at, each in enumerate(attributes) if each.type == "numeric"}
    return set()


def _default_label(attributes: list[Attribute], words: set[int]) -> int | None:
    others = [at for at in range(len(attributes)) if at not in words]
    nominals = [at for at in others if attributes[at].type == "nominal"]
    for group, wanted in ((nominals, LABEL_NAMES), (others, ["label"])):
        for name in wanted:
            for found in matches([attributes[at].name for at in group], name):
                return group[found]
    if (last := len(attributes) - 1) not in words:
        return last
    return 0 if nominals == [0] else None


class _RowReader:
    def __init__(
        self,
        attributes: list[Attribute],
        roles: ColumnRoles,
        options: ReadOptions,
        notes: Notes,
        *,
        is_sparse: bool,
    ) -> None:
        self._attributes, self._roles, self._is_sparse = attributes, roles, is_sparse
        names = [each.name for each in attributes]
        has_classes = roles.label is not None and attributes[roles.label].type != "numeric"
        self._reader = IdLabelReader(options, notes, is_typed=False, has_nulls=has_classes)
        self._keeps_weights = options.weight is None

        positions, self._names = list(roles.features), np.empty(len(names), object)
        self._names[positions] = features = list(roles.features.values())
        extras = [at for at in (roles.id, roles.label) if at is not None]
        used = {at: attributes[at] for at in (*positions, *extras)}
        self._types = {
            name: "category"
            for at, name in roles.features.items()
            # In sparse rows, the second value of two is only a flag.
            if len(used[at].values) > 2 * is_sparse and used[at].needs_declaring
        } | {features[at]: kind for at, kind in roles.types.items()}

        needed = (matches(features, name) for name in (options.time, options.weight) if name)
        self._filled = [positions[at] for at in {*chain(*needed)}] if is_sparse else positions
        self._columns = [*self._filled, *extras]
        self._column_of = np.full(len(names), -1)
        self._column_of[self._columns] = range(len(self._columns))
        self._is_listed, self._is_numeric, self._is_nominal = np.zeros((3, len(names)), bool)
        self._is_listed[positions] = self._column_of[positions] < 0
        self._is_numeric[[at for at, each in used.items() if each.type == "numeric"]] = True
        self._is_nominal[[at for at, each in used.items() if each.type == "nominal"]] = True
        self._defaults = pl.Series([each.default for each in attributes], dtype=pl.String)
        self._declared = pl.DataFrame(
            [(at, value) for at, each in used.items() for value in each.values],
            {"attribute": pl.Int64, "text": pl.String},
            orient="row",
        )
        self._dates = {at: _date_format(each) for at, each in used.items() if each.type == "date"}

    def parse(self, lines: Lines) -> tuple[Values, Doubles]:
        """The values with their dates in ISO form, and each as a number, or else NaN."""
        values = split_rows(lines, len(self._attributes))
        text, attributes = values.text, values.attributes
        if self._is_sparse:  # It may have dense rows too.
            check_indices(values.rows, attributes, values.lines)
        is_there = text.is_not_null().to_numpy()
        numbers = text.cast(pl.Float64, strict=False)
        is_bad = self._is_numeric[attributes] & is_there & numbers.is_null().to_numpy()
        if len(at := np.flatnonzero(self._is_nominal[attributes] & is_there)):
            found = pl.DataFrame({"attribute": attributes[at], "text": text.gather(at), "at": at})
            undeclared = found.join(self._declared, on=["attribute", "text"], how="anti")
            is_bad[undeclared["at"].to_numpy()] = True
        for attribute, dates in self._dates.items():
            if len(at := np.flatnonzero((attributes == attribute) & is_there)):
                written = text.gather(at).to_list()
                meant = {each: dates.to_iso(each) for each in set(written)}
                iso = pl.Series(list(map(meant.get, written)), dtype=pl.String)
                is_bad[at], text = iso.is_null().to_numpy(), text.clone().scatter(at, iso)
        refuse(is_bad, values.lines[values.rows], lambda at: self._misfit(values, at))
        return values._replace(text=text), numbers.to_numpy()

    def batch(self, values: Values, numbers: Doubles) -> Iterator[TableBatch]:
        text, rows, attributes, lines, weights = values
        # Where each cell of the filled columns is in `text`, which is followed by the defaults.
        at = np.repeat(len(text) + np.arange(len(self._columns))[:, None], len(lines), axis=1)
        cells = np.flatnonzero(self._column_of[attributes] >= 0)
        at[self._column_of[attributes[cells]], rows[cells]] = cells
        all_text = pl.concat([text, self._defaults.gather(self._columns)], rechunk=True)
        all_numbers = np.concatenate([numbers, np.zeros(len(self._columns))])
        features = {
            self._names[attribute]: all_numbers[column]
            if self._is_numeric[attribute]
            else all_text.gather(column).str.normalize("NFC")
            for attribute, column in zip(self._filled, at, strict=False)
        }
        ids, labels = (
            None if each is None else all_text.gather(at[self._column_of[each]])
            for each in (self._roles.id, self._roles.label)
        )

        cells = np.flatnonzero(self._is_listed[attributes])
        listed, attributes, numbers = text.gather(cells), attributes[cells], numbers[cells]
        is_numeric = self._is_numeric[attributes]
        is_other = listed.ne_missing(self._defaults.gather(attributes)).to_numpy()
        kept = np.where(is_numeric, numbers != 0, is_other)
        meant = np.where(is_numeric, numbers.astype(object), listed.str.normalize("NFC").to_numpy())
        pairs = zip(self._names[attributes[kept]], meant[kept], strict=True)
        rows_read = with_cells(pl.DataFrame(features), len(lines), rows[cells[kept]], pairs)
        weights = weights if self._keeps_weights else None
        return self._reader.batch(
            rows_read, ids, labels, lines.tolist(), weights=weights, types=self._types
        )

    def _misfit(self, values: Values, at: int) -> str:
        attribute = self._attributes[values.attributes[at]]
        wanted = {
            "numeric": "a number",
            "nominal": f"one of the values on line {attribute.line}",
            "date": f"a date of the form {quoted(attribute.date_pattern)}",
        }[attribute.type]
        return f"gives {quoted(attribute.name)} {quoted(values.text[at])}, which is not {wanted}"


def _date_format(attribute: Attribute) -> DateFormat:
    try:
        return DateFormat(attribute.date_pattern)
    except InputError as error:
        raise BadLine(attribute.line, f"{error}; declare it a string, or --ignore it") from None
