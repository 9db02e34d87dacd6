"""The record that ties together the chunks of a value too large for one Kafka record."""

from msgspec import Struct

from ketflow.saved.container import Format


class SavedManifest(Struct):
    generation: str
    """Part of every chunk's key, so that the chunks of two values are never mixed."""
    chunks: int
    sha256: bytes
    tail: bytes
    """What follows the full chunks. A small value is this alone, and leaves nothing to delete."""
    note: bytes


MANIFEST = Format("manifest", 1, SavedManifest)
