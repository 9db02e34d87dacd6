"""LIBSVM and SVMlight files: a label, then INDEX:VALUE for each feature that is not zero.

scikit-learn's reader cannot stream a pipe, and names no line in an error.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from ketflow.arrays import Doubles, Ints
from ketflow.errors import InputError
from ketflow_services.classifier.events import Features
from ketflow_services.classifier.names import quoted
from ketflow_services.files.batches import TableBatch
from ketflow_services.files.chunks import LineChunk
from ketflow_services.files.ids_and_labels import IdLabelReader
from ketflow_services.files.lines import Lines, parse_lines, read_lines, refuse
from ketflow_services.files.notes import Notes
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.sparse import MAX_FILLED, check_indices, with_cells

FIRST_ROWS = 1000
"""These show how wide the file is, since nothing declares that."""

_ROWS_PER_BATCH = 8192
_INDEX = "[0-9]{1,18}"
_PAIR = f"{_INDEX}:[^ :]+"
_LABEL = "^([^ :]+)(?: |$)"
_LABEL_AND_QUERY = "^(?:[^ :]+(?: |$))?(?:qid:[0-9]+(?: |$))?"


class _SparseRows(NamedTuple):
    lines: Ints
    labels: pl.Series
    rows: Ints
    """The row of each index and value."""
    indices: Ints
    values: Doubles


def read_libsvm(
    chunks: Iterator[LineChunk], options: ReadOptions, notes: Notes
) -> Iterator[TableBatch]:
    if options.id is not None or options.label not in (None, "label"):
        raise InputError("a LIBSVM row starts with its label and has no id; drop --label and --id")
    ignored = [_index(name, "--ignore") for name in options.ignore]
    roles = {"--time": options.time, "--weight": options.weight}
    needed = {_index(name, flag) for flag, name in roles.items() if name is not None}
    known = [int(name) for name in options.known_features if re.fullmatch(_INDEX, name)]
    if options.known_features and not known:
        example = quoted(options.known_features[0])
        notes.add("absent", f"the model's features, such as {example}, are not LIBSVM indices")

    lines = read_lines(chunks, "#", lambda text: text.str.replace("#.*", ""))
    parts = parse_lines(lines, _parse, _ROWS_PER_BATCH)
    head, first_indices, fault = _read_head(parts)
    filled = sorted(needed.union(_dense_range([*known, *first_indices])).difference(ignored))
    reader = IdLabelReader(options, notes, is_typed=False)
    for part in chain(head, parts):
        features = _features(part, np.array(filled, np.int64), ignored)
        yield from reader.batch(features, None, part.labels, part.lines.tolist())
    if fault:
        raise fault


def _index(name: str, flag: str) -> int:
    if not re.fullmatch(_INDEX, name) or name != str(int(name)):
        raise InputError(f"{flag} {quoted(name)} is not a feature; in LIBSVM they are 1, 2, 3, ...")
    return int(name)


def _read_head(
    parts: Iterator[_SparseRows],
) -> tuple[list[_SparseRows], set[int], InputError | None]:
    """The parts that hold the first rows, those rows' indices, and any fault that ended them."""
    head: list[_SparseRows] = []
    indices: set[int] = set()
    n_wanted = FIRST_ROWS
    try:
        for part in parts:
            head.append(part)
            indices.update(np.unique(part.indices[part.rows < n_wanted]).tolist())
            n_wanted -= len(part.lines)
            if n_wanted <= 0 or max(indices, default=0) > MAX_FILLED:
                break
    except InputError as fault:
        return head, indices, fault
    return head, indices, None


def _dense_range(indices: list[int]) -> range:
    """Indices start at 1, unless the file has a 0."""
    if not indices or max(indices) > MAX_FILLED:
        return range(0)
    return range(min(1, *indices), max(indices) + 1)


def _features(part: _SparseRows, filled: Ints, ignored: list[int]) -> Features:
    is_filled = np.isin(part.indices, filled)
    matrix = np.zeros((len(filled), len(part.lines)))
    columns = np.searchsorted(filled, part.indices[is_filled])
    matrix[columns, part.rows[is_filled]] = part.values[is_filled]
    frame = pl.DataFrame(dict(zip(map(str, filled), matrix, strict=True)))
    others = ~is_filled & (part.values != 0) & ~np.isin(part.indices, ignored)
    names = map(str, part.indices[others].tolist())
    cells = zip(names, part.values[others].tolist(), strict=True)
    return with_cells(frame, len(part.lines), part.rows[others], cells)


def _parse(lines: Lines) -> _SparseRows:
    text, numbers = lines.text.str.replace_all(r"\s\s+|[^\S ]", " "), lines.numbers
    labels = text.str.extract(_LABEL)
    refuse(
        labels.str.contains(",", literal=True).fill_null(False).to_numpy(),
        numbers,
        lambda at: f"has several labels, {quoted(labels[at])}; ketflow learns one class a row",
    )
    pairs = text.str.replace(_LABEL_AND_QUERY, "")

    def not_a_pair(at: int) -> str:
        word = next(each for each in pairs[at].split(" ") if not re.fullmatch(_PAIR, each))
        return f"has {quoted(word)} where LIBSVM has INDEX:VALUE, with up to 18 digits in INDEX"

    refuse(~pairs.str.contains(f"^(?:{_PAIR}(?: |$))*$").to_numpy(), numbers, not_a_pair)
    sizes = pairs.str.count_matches(":", literal=True).to_numpy()
    pairs = pairs.filter(sizes > 0).str.replace_all(":", " ", literal=True)
    words, rows = pairs.str.split(" ").explode(), np.repeat(np.arange(len(lines)), sizes)
    indices = words.gather_every(2).cast(pl.Int64).to_numpy()
    values = words.gather_every(2, 1).cast(pl.Float64, strict=False)
    refuse(
        values.is_null().to_numpy(),
        numbers[rows],
        lambda at: f"gives index {indices[at]} the value {quoted(words[2 * at + 1])}, not a number",
    )
    check_indices(rows, indices, numbers)
    return _SparseRows(numbers, labels, rows, indices, values.to_numpy())
