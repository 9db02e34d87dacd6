"""`ketflow inspect`."""

from pathlib import Path


def inspect(path: Path) -> None:
    """Show what a saved model holds, and draw its circuit."""
