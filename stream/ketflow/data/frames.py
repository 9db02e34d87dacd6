"""Labels out of a series, and answers back in the kind of frame that the rows came in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ketflow.arrays import Doubles, Ints
from ketflow.data.table import Table
from ketflow.data.values import Label


def label_list(labels: Any) -> Sequence[Any]:
    """Plain values from a list, an array or a series, with None where a series has a gap."""
    if isinstance(labels, Sequence):
        return labels
    if isinstance(labels, np.ndarray):
        return list(labels.tolist())
    import narwhals as nw

    series = nw.from_native(labels, series_only=True)
    values = series.to_list()
    # Only pandas spells a gap in ways of its own, and asking it is slow.
    if not set(map(type, values)) <= {bool, int, float, str, type(None)}:
        values = [
            None if gap else value for value, gap in zip(values, series.is_null(), strict=True)
        ]
    return values


def series_like(rows: Any, choices: Sequence[Label | None], picks: Ints) -> Any:
    """`choices[picks]`, as a series for a frame and as a list for a list of rows."""
    if isinstance(rows, Sequence | Table):
        return [choices[pick] for pick in picks.tolist()]
    from river.utils import dataframe

    frame = dataframe.into_frame(rows)
    is_mixed = len(set(map(type, choices))) > 1
    if is_mixed and not frame.implementation.is_pandas_like():
        choices = [str(choice) for choice in choices]  # only pandas holds mixed types
    elif is_mixed:
        return dataframe.to_native_series(np.array(choices, object)[picks], name=None, like=frame)
    return dataframe.to_native_series(np.array(choices)[picks], name=None, like=frame)


def frame_like(rows: Any, values: Doubles, columns: Sequence[Label]) -> Any:
    """A frame for a frame, and a list of dictionaries for a list of rows."""
    if isinstance(rows, Sequence | Table):
        return [dict(zip(columns, row, strict=True)) for row in values.tolist()]
    from river.utils import dataframe

    return dataframe.to_native_frame(values, like=dataframe.into_frame(rows), columns=columns)
