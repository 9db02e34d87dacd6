"""Migrations of what each recipe has learned."""

import numpy as np

from ketflow.saved.migrations.rows import (
    Body,
    column_from_1,
    dense_from_1,
    fields_from_1,
    read_array,
    stored_array,
    table_from_1,
)


def paper_from_1(body: Body) -> Body:
    selected = list(map(column_from_1, body["selected"]))
    return body | {
        "selected": selected,
        "previous": dense_from_1(body["previous"]),
        "previous_weights": stored_array(np.ones(read_array(body["previous_labels"]).size)),
        "fields": fields_from_1(selected),
    }


def reuploading_from_1(body: Body, n_slots: int, n_classes: int) -> Body:
    """The networks keep their inputs and weights, and start with no token."""
    old, network = body["calibration"], body["network"] and _network_from_1(body["network"])
    calibration = {
        "inverse_temperature": old["sharpness"],
        "neighbour_distance": old["usual_step"],
        "bonus": old["bonus"],
        "last_inputs": body["last_inputs"],
        "last_label": body["last_label"],
        "offsets": stored_array(np.zeros((2, 0))),
        "curvature": 0.0,
    }
    replay = _replay_from_1(body["replay"], n_slots)
    labels = read_array(replay["labels"]).clip(0, n_classes - 1)
    totals = [np.bincount(rows, minlength=n_classes) for rows in (labels[-1000:], labels)]
    inputs = network["encoder"]["inputs"] if network else []
    return body | {
        "network": network,
        "calibration": calibration,
        "replay": replay,
        "priors": {"totals": stored_array(np.array(totals, np.float64))},
        "fields": fields_from_1([column for column, *_ in inputs]),
        "earlier_networks": list(map(_network_from_1, body["retired"])),
        "settled": float(body["n_rows"]),
    }


def _network_from_1(body: Body) -> Body:
    inputs = [(column_from_1(column), *rest) for column, *rest in body["encoder"]["inputs"]]
    numbers = sorted({column for column, *_ in inputs if not column[1]})
    no_rows = np.empty((0, read_array(body["to_angles"]).shape[-1] + 2), np.float32)
    return body | {
        "encoder": {"inputs": inputs, "quantities": numbers, "codes": [], "counts": []},
        "embedding": {"ids": stored_array(np.empty(0, np.int64)), "rows": stored_array(no_rows)},
    }


def _replay_from_1(body: Body, n_slots: int) -> Body:
    """Rows go in their order of arrival, and ages count the remembered rows of each class."""
    order = read_array(body["arrivals"]).argsort()
    columns = {name: read_array(body[name])[order] for name in ("labels", "arrivals", "trust")}
    ages = np.zeros(len(order), np.int64)
    for label in np.unique(columns["labels"]):
        is_member = columns["labels"] == label
        ages[is_member] = np.arange(is_member.sum())[::-1]
    columns |= {"ages": ages, "weights": np.ones(len(order))}
    columns["own"] = np.zeros((len(order), n_slots), np.float32)
    arrays = {name: stored_array(values) for name, values in columns.items()}
    return body | arrays | {"rows": table_from_1(body["rows"], order)}
