"""Labels out of a series, and answers back in the kind of frame that the rows came in.

pandas and polars are called directly: a layer over both costs more per block than the circuit.
Neither is imported unless the user passes one.
"""

import sys
from collections.abc import Sequence
from itertools import repeat
from typing import Any, Protocol

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.data.values import Label
from ketflow.errors import InputError


class Frame(Protocol):
    """A pandas or polars data frame."""

    @property
    def columns(self) -> Any: ...


def frame_kind(value: object) -> str | None:
    """ "pandas" or "polars" for one of their frames or series."""
    for name in ("pandas", "polars"):
        library = sys.modules.get(name)
        if library and isinstance(value, (library.DataFrame, library.Series)):
            return name
    return None


def frame_rows(frame: Any) -> list[dict[Any, Any]]:
    return list(frame.to_dict("records") if frame_kind(frame) == "pandas" else frame.to_dicts())


def label_list(labels: Any) -> Sequence[Any]:
    """Plain values from a list, an array or a series."""
    if isinstance(labels, Sequence) and not isinstance(labels, str):
        return labels
    if isinstance(labels, np.ndarray):
        return list(labels.tolist())
    if not hasattr(labels, "to_list"):
        raise InputError(f"labels are a list, array or series, not a {type(labels).__name__}")
    values: list[Any] = labels.to_list()
    return values


def series_like(rows: Any, choices: Sequence[Label | None], picks: Ints) -> Any:
    """`choices[picks]`, as a series for a frame and as a list for a list of rows."""
    kind, is_mixed = frame_kind(rows), len(set(map(type, choices))) > 1
    if kind == "pandas":
        values = np.array(choices, object if is_mixed else None)[picks]
        return sys.modules[kind].Series(values, index=rows.index, copy=False)
    picked = [choices[pick] for pick in picks.tolist()]
    if kind == "polars":
        return sys.modules[kind].Series(picked, dtype=object if is_mixed else None)
    return picked


def frame_like(rows: Any, values: Doubles, columns: Sequence[Label]) -> Any:
    """A frame for a frame, and a list of dictionaries for a list of rows."""
    kind = frame_kind(rows)
    if kind == "pandas":
        return sys.modules[kind].DataFrame(values, index=rows.index, columns=columns, copy=False)
    if kind == "polars":
        return sys.modules[kind].DataFrame(dict(zip(map(str, columns), values.T, strict=True)))
    return list(map(dict, map(zip, repeat(columns), values.tolist())))
