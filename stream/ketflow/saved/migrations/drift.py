"""Migrations of the drift tests' state."""

from typing import Any

import numpy as np

from ketflow.saved.migrations.rows import (
    Body,
    column_from_1,
    read_array,
    stored_array,
    table_from_1,
)


def block_monitor_from_1(body: Body) -> Body:
    shares = _tests_from_1(body["mix"])
    dtype, (*directions, n_classes), data = shares["statistics"]
    shares["statistics"] = [dtype, [*directions, 1, n_classes], data]
    return body | {
        "labelled": _features_from_1(body["labelled"]),
        "unlabelled": _features_from_1(body["unlabelled"]),
        "class_shares": {"tests": shares},
        "loss": body["loss"] | {"inflation": _inflation_from_1(body["loss"]["noise"])},
        "waiting_labelled": _windows_from_1(body["labelled_rows"]["waiting"]),
        "waiting_unlabelled": _windows_from_1(body["unlabelled_rows"]["waiting"]),
        "reset_deferred": body["last_look"],
        "recent_labelled": [table_from_1(window["rows"]) for window in body["primer"]],
    }


def _windows_from_1(windows: list[Body]) -> list[Body]:
    return [window | {"rows": table_from_1(window["rows"])} for window in windows]


def _features_from_1(body: Body) -> Body:
    # Format 1 kept these for each channel: three for a number and seven for a category. All but
    # a column's first channel held the same, so format 2 keeps the first two.
    widths = [7 if is_category else 3 for _, is_category in body["columns"]]
    channels = np.cumsum([0, *widths])[:-1, None] + [0, 1]

    def by_part(name: str) -> Any:
        dtype, shape, data = body["habits"][name]
        if shape != [sum(widths)]:
            raise ValueError("the drift monitor's trends are out of shape")
        return np.frombuffer(data, dtype)[channels]

    # No level is known yet. Steps that were expected for good are expected for 16 windows more.
    steps = np.zeros((len(widths), 2, 5))
    steps[..., :2], steps[..., 4] = np.nan, 16.0 * by_part("excused")
    low, high, covered = read_array(body["habits"]["ranges"])
    bounds = np.where(covered > 0, low, np.inf), np.where(covered > 0, high, -np.inf)
    trends = {
        "trend_share": stored_array(by_part("stillness")),
        "repeat_share": stored_array(by_part("repeats")),
        "steps": stored_array(steps),
        "ranges": stored_array(np.column_stack([*bounds * 3, covered, 0 * covered])),
    }
    columns = list(map(column_from_1, body["columns"]))
    n_groups = len(read_array(body["centroids"]["medians"]))
    return body | {
        "watched": {"columns": columns, "last_seen": body["last_seen"]},
        "tests": _tests_from_1(body),
        "trends": trends,
        "vocabulary": _empty_vocabulary([bool(kind) for _, kind in columns], n_groups),
    }


def _empty_vocabulary(is_category: list[bool], n_groups: int) -> Body:
    """It covers the categories and the pool."""
    width, n_tests = sum(is_category) + 1, 1 if n_groups < 2 else 1 + min(n_groups, 8)
    sums, hashes, counts = _zeros(7, width), _zeros(8, dtype="<i4"), _zeros(8, dtype="<f4")
    return {
        "has_tokens": stored_array(np.array([*is_category, True])),
        "history": _zeros(3, width),
        "novelty": {
            "baseline": _zeros(3, n_groups, width),
            "statistics": _zeros(2, n_tests, width),
            "inflation": {"accepted": sums, "pending": sums, "last_totals": _zeros(width)},
            "log_penalty": _zeros(width),
            "repeat_countdown": _zeros(width),
            "calm": _zeros(5, width),
        },
        "values": {"tags": hashes, "last_seen": hashes, "counts": counts, "statistics": counts},
        "class_rows": _zeros(16),
        "n_windows": 0,
    }


def _tests_from_1(body: Body) -> Body:
    return {
        "baseline": body["baseline"]["moments"],
        "statistics": body["statistics"],
        "inflation": _inflation_from_1(body["noise"]),
        "log_penalty": body["noise"]["caution"],
        "repeat_countdown": body["noise"]["wary_for"],
        "calm": _zeros(5, read_array(body["noise"]["caution"]).size),
    }


def _inflation_from_1(body: Body) -> Body:
    return body | {"accepted": body["settled"], "pending": body["held"]}


def _zeros(*shape: int, dtype: str = "<f8") -> list[Any]:
    return stored_array(np.zeros(shape, dtype))
