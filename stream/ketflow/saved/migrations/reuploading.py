"""Migrations of the default recipe's state."""

from typing import Any


def reuploading_from_1(body: dict[str, Any]) -> dict[str, Any]:
    old = body["calibration"]
    calibration = {
        "inverse_temperature": old["sharpness"],
        "neighbour_distance": old["usual_step"],
        "bonus": old["bonus"],
        "last_inputs": body["last_inputs"],
        "last_label": body["last_label"],
    }
    return body | {"calibration": calibration, "earlier_networks": body["retired"]}
