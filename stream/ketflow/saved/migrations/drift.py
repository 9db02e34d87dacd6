"""Migrations of the drift tests' state."""

from typing import Any

import numpy as np

from ketflow.saved.migrations.rows import Body, column_from_1, dense_from_1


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
        "recent_labelled": [dense_from_1(window["rows"]) for window in body["primer"]],
    }


def _windows_from_1(windows: list[Body]) -> list[Body]:
    return [window | {"rows": dense_from_1(window["rows"])} for window in windows]


def _features_from_1(body: Body) -> Body:
    # Format 1 kept these for each channel: three for a number and seven for a category. All but
    # a column's first channel held the same, so format 2 keeps the first two.
    widths = [7 if is_category else 3 for _, is_category in body["columns"]]
    channels = np.cumsum([0, *widths])[:-1, None] + [0, 1]

    def by_part(name: str) -> list[Any]:
        dtype, shape, data = body["habits"][name]
        if shape != [sum(widths)]:
            raise ValueError("the drift monitor's trends are out of shape")
        return [dtype, channels.shape, np.frombuffer(data, dtype)[channels].tobytes()]

    trends = {
        "trend_share": by_part("stillness"),
        "repeat_share": by_part("repeats"),
        "steps_expected": by_part("excused"),
        "ranges": body["habits"]["ranges"],
    }
    columns = list(map(column_from_1, body["columns"]))
    return body | {"columns": columns, "tests": _tests_from_1(body), "trends": trends}


def _tests_from_1(body: Body) -> Body:
    return {
        "baseline": body["baseline"]["moments"],
        "statistics": body["statistics"],
        "inflation": _inflation_from_1(body["noise"]),
        "log_penalty": body["noise"]["caution"],
        "repeat_countdown": body["noise"]["wary_for"],
    }


def _inflation_from_1(body: Body) -> Body:
    return body | {"accepted": body["settled"], "pending": body["held"]}
