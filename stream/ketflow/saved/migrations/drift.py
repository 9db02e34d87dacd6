"""Migrations of the drift tests' state."""

from typing import Any


def block_monitor_from_1(body: dict[str, Any]) -> dict[str, Any]:
    return body
