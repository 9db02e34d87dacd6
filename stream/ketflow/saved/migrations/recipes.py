"""Migrations of what each recipe has learned."""

import numpy as np

from ketflow.saved.migrations.rows import (
    Body,
    column_from_1,
    fields_from_1,
    read_array,
    stored_array,
    table_from_1,
)


def paper_from_1(body: Body) -> Body:
    selected = list(map(column_from_1, body["selected"]))
    return body | {
        "selected": selected,
        "previous": table_from_1(body["previous"]),
        "previous_weights": stored_array(np.ones(read_array(body["previous_labels"]).size)),
        "fields": fields_from_1(selected),
    }


def reuploading_from_1(body: Body, n_slots: int) -> Body:
    """The networks keep their inputs and weights, and start with no token."""
    old, network = body["calibration"], body["network"] and _network_from_1(body["network"])
    calibration = {
        "inverse_temperature": old["sharpness"],
        "neighbour_distance": old["usual_step"],
        "bonus": old["bonus"],
        "last_inputs": body["last_inputs"],
        "last_label": body["last_label"],
    }
    inputs = network["encoder"]["inputs"] if network else []
    return body | {
        "network": network,
        "calibration": calibration,
        "replay": _replay_from_1(body["replay"], n_slots),
        "schedule": {
            "noisy_rows": 0.0,
            "calm_rows": 0,
            "loss": 0.0,
            "entropy": 0.0,
            "averaging": 0.8,
        },
        "runs": {
            "label": -1,
            "length": 0,
            "changes_since_long": 3,
            "is_sorted": False,
            "counts": stored_array(np.zeros(0)),
        },
        "fields": fields_from_1([column for column, *_ in inputs]),
        "earlier_networks": list(map(_network_from_1, body["retired"])),
    }


def _network_from_1(body: Body) -> Body:
    inputs = [(column_from_1(column), *rest) for column, *rest in body["encoder"]["inputs"]]
    numbers = sorted({column for column, *_ in inputs if not column[1]})
    no_rows = np.empty((0, read_array(body["to_angles"]).shape[-1] + 2), np.float32)
    # The average of the weights starts as the weights.
    layers = {name: read_array(body[name])[[0, 1, 2, 0]] for name in ("to_angles", "readout")}
    layers["weights"] = np.empty((4, 1, 0), np.float32)
    layers["gains"] = np.zeros((2, len({column for column, *_ in inputs}) + 1, 5), np.float32)
    layers["gains"][0] = 1
    return {name: stored_array(layer) for name, layer in layers.items()} | {
        "encoder": {
            "inputs": inputs,
            "quantities": numbers,
            "codes": [],
            "counts": [],
            "others": [],
        },
        "embedding": {"ids": stored_array(np.empty(0, np.int64)), "rows": stored_array(no_rows)},
    }


def _replay_from_1(body: Body, n_slots: int) -> Body:
    """Every row stays, in its order of arrival."""
    order = read_array(body["arrivals"]).argsort()
    arrivals = read_array(body["arrivals"])[order]
    columns = {
        "labels": read_array(body["labels"])[order],
        "weights": np.ones(len(order)),
        "times": arrivals + 1.0,
        "lots": (arrivals + 1) * (5**0.5 - 1) / 2 % 1,
        "trust": read_array(body["trust"])[order],
        "own_angles": np.zeros((len(order), n_slots), np.float32),
    }
    arrays = {name: stored_array(values) for name, values in columns.items()}
    rows = table_from_1(body["rows"], order)
    return body | arrays | {"rows": rows, "total_weight": float(body["n_seen"])}
