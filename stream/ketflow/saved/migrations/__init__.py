"""Every migration. Each takes a body of one format, as plain values, to the next format."""

from collections.abc import Callable
from typing import Any

MIGRATIONS: dict[tuple[str, int], Callable[[Any], Any]] = {}
"""By kind and by the version that is read."""
