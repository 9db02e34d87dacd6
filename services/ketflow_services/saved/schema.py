"""A schema as its registry gave it."""

from msgspec import Struct


class SavedSchema(Struct):
    type: str
    """AVRO, PROTOBUF or JSON."""
    text: str
    references: dict[str, str]
    """Their texts by name, each after those that it refers to."""
    problem: str
    """Why it could not be fetched whole, if so."""

    @property
    def n_bytes(self) -> int:
        return len(self.text) + sum(map(len, self.references.values()))
