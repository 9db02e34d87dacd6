"""A pipeline's snapshot, from format 1, which held the waiting events itself."""

from typing import Any

import msgspec

_decode_waiting = msgspec.msgpack.Decoder(tuple[msgspec.Raw, Any, str]).decode


def snapshot_from_1(body: dict[str, Any]) -> dict[str, Any]:
    """The model inside has its own header, and is migrated when it is opened."""
    state = body["state"]
    join, scores = state["join"], state["scores"]
    predictions = state["pairing"]["predictions"]["entries"]
    events, names = [], set()
    for id, stored in join["waiting"]["entries"].items():
        features, baseline, origin = _decode_waiting(stored)
        events.append([id, bytes(features), baseline, origin, predictions.pop(origin or id, b"")])
        names.update(msgspec.msgpack.decode(features))
    labels = {id: msgspec.msgpack.decode(each) for id, each in join["early"]["entries"].items()}
    truths = scores["window"]["truths"]
    # The old limits were on memory. The journal is replayed without them, so that it drops nothing.
    rules = state["rules"] | {
        "max_pending": None,
        "max_pending_bytes": 1 << 62,
        "time_type": "time",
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
        },
        "pairing": {"predictions": predictions, "truths": state["pairing"]["truths"]["entries"]},
        "scores": scores
        | {"weights": [1] * len(truths), "first_classes": list(dict.fromkeys(truths))[:2]},
        "store": {"number": 0, "deletes": [], "puts": {}, "prefixes": [], "totals": {}},
        "arrivals": {"events": events, "labels": labels},
        "schemas": {},
    }
