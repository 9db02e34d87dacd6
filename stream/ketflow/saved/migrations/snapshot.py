"""A pipeline's snapshot, from format 1, which held the waiting events itself."""

from itertools import count
from typing import Any

import msgspec

_decode_waiting = msgspec.msgpack.Decoder(tuple[msgspec.Raw, Any, str]).decode


def snapshot_from_1(body: dict[str, Any]) -> dict[str, Any]:
    """The model inside has its own header, and is migrated when it is opened."""
    state = body["state"]
    join, scores = state["join"], _scores_from_1(state["scores"])
    # Format 1 kept no positions. Scored labels come first, then whatever waited, in its order.
    positions = count(scores["history"]["newest"] + 1)
    truths = {
        origin: msgspec.json.encode([*msgspec.json.decode(truth), next(positions), 1])
        for origin, truth in state["pairing"]["truths"]["entries"].items()
    }
    predictions = state["pairing"]["predictions"]["entries"]
    events, names = [], set()
    for id, stored in join["waiting"]["entries"].items():
        features, baseline, origin = _decode_waiting(stored)
        prediction = predictions.pop(origin or id, b"")
        events.append([id, bytes(features), baseline, origin, prediction, next(positions)])
        names.update(msgspec.msgpack.decode(features))
    labels = {id: msgspec.msgpack.decode(each) for id, each in join["early"]["entries"].items()}
    # The old limits were on memory. The journal is replayed without them, so that it drops nothing.
    rules = state["rules"] | {
        "max_pending": None,
        "max_pending_bytes": 1 << 62,
        "time_type": "time",
        "healthy_accuracy": None,
    }
    return body | {
        "rules": rules | dict.fromkeys(["time", "weight", "label_timeout", "default_label"]),
        "join": {
            "labelled": join["closed"],
            "latest_label": state["latest_label"],
            "clock": {"now": 0, "started": 0, "n_events": 0, "partitions": {}},
            "cut_offs": [],
            "limit_reached": None,
            "feature_names": sorted(names),
            "n_events": next(positions),
        },
        "pairing": {"predictions": predictions, "truths": truths},
        "scores": scores,
        "presence": {"n_events": 0, "n_cells": {}, "is_usual": {}, "missing": [], "constants": []},
        "store": {"number": 0, "deletes": [], "puts": {}, "prefixes": [], "totals": {}},
        "arrivals": {"events": events, "labels": labels},
        "schemas": {},
    }


def _scores_from_1(scores: dict[str, Any]) -> dict[str, Any]:
    """Only the true class's probability was kept, so the scores by class start afresh."""
    window = scores["window"]
    columns = (window[name] for name in ("truths", "predicted", "baselines", "probabilities"))
    rows = [row for row in zip(*columns, strict=True) if row[1] is not None]
    labels = [label for row in rows for label in row[:3]]
    index_of = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    return {
        "latest": {
            "positions": list(range(len(rows))),
            "weights": [1] * len(rows),
            "probabilities": [row[3] for row in rows],
            "classes": list(index_of),
            "labels": [index_of[label] for label in labels],
            "oldest": 0,
            "thinning": 0,
        },
        "history": {"classes": [], "lateness": [], "periods": [], "newest": len(rows) - 1},
        "verdicts": {
            "task": None,
            "since": 0,
            "levels": [],
            "rare_class": None,
            "episodes": [],
            "n_alarms": 0,
        },
        "predicted": scores["predicted"],
        "first_classes": list(dict.fromkeys(window["truths"]))[:2],
        "n_labels": len(window["truths"]),
        "runs": {"label": None, "length": 0, "n_changes": 0, "longest": []},
        "lateness": [],
        "longest_wait": [0, 0],
        "newest_at_step": 0,
    }
