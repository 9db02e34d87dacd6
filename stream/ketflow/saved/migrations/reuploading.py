"""Migrations of the default recipe's state."""

from typing import Any


def reuploading_from_1(body: dict[str, Any]) -> dict[str, Any]:
    return body
