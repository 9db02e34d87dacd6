"""The schemas that records name. Whoever feeds the pipeline fetches them, before each batch."""

from collections.abc import Callable, Collection, Container
from typing import Any

from ketflow.checks import require_extra
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.framing import schema_id
from ketflow_services.formats.json import read_json
from ketflow_services.saved.schema import SavedSchema

_MOST_KEPT, _MOST_KEPT_BYTES = 1000, 16 << 20

Read = Callable[[bytes], Any]


class Schemas:
    """They are part of a snapshot, so that a replay needs no registry and reads the same."""

    def __init__(self, saved: dict[bytes, SavedSchema] | None = None) -> None:
        self.by_frame = saved or {}
        self.has_registry = False
        self.asked: set[bytes] = set()
        """Those that this process has asked the registry for, and need not again."""
        self.not_keys: set[bytes] = set()
        """What binary keys start with."""

    def add(self, fetched: dict[bytes, SavedSchema], needed: Collection[bytes]) -> None:
        """When there are too many, only those that the next batch needs are kept."""
        kept = self.by_frame | fetched
        size = sum(each.n_bytes for each in kept.values())
        if len(kept) > _MOST_KEPT or size > _MOST_KEPT_BYTES:
            kept = {frame: kept[frame] for frame in needed if frame in kept}
        self.by_frame = kept
        self.asked &= kept.keys()


class SchemaReaders:
    def __init__(self, schemas: Schemas, named: Container[str]) -> None:
        """`named` are the fields that settings name."""
        self._schemas, self._named = schemas, named
        self._readers: dict[bytes, tuple[SavedSchema, Read]] = {}

    def read(self, frame: bytes, data: bytes) -> Any:
        if (schema := self._schemas.by_frame.get(frame)) is None:
            raise self._not_found(frame)
        if (found := self._readers.get(frame)) is None or found[0] is not schema:
            by_frame = self._schemas.by_frame
            self._readers = {key: each for key, each in self._readers.items() if key in by_frame}
            found = self._readers[frame] = schema, _reader(schema, self._named)
        try:
            return found[1](data)
        except Rejected as error:
            about = f"{schema.type} schema {schema_id(frame)}"
            if error.reason == "bad_schema":
                raise Rejected("bad_schema", f"{about} cannot be used: {error}") from None
            if error.reason in ("schema_mismatch", "invalid_json", "invalid_utf8"):
                raise Rejected("schema_mismatch", f"it does not fit {about}: {error}") from None
            raise

    def _not_found(self, frame: bytes) -> Rejected:
        if self._schemas.has_registry:
            return Rejected("unknown_schema", f"the registry shows no schema {schema_id(frame)}")
        return Rejected(
            "no_registry",
            f"it has Confluent Schema Registry framing, with schema {schema_id(frame)}; "
            "give `ketflow serve` the registry's URL with --schema-registry",
        )


def _reader(schema: SavedSchema, named: Container[str]) -> Read:
    """A bad schema is compiled once too."""
    try:
        return _compile(schema, named)
    except Rejected as error:
        problem = str(error)

    def refuse(_: bytes) -> None:
        raise Rejected("bad_schema", problem)

    return refuse


def _compile(schema: SavedSchema, named: Container[str]) -> Read:
    if schema.problem or schema.type not in ("AVRO", "JSON", "PROTOBUF"):
        raise Rejected("bad_schema", schema.problem or "it is not Avro, Protobuf or JSON Schema")
    if schema.type == "PROTOBUF":
        require_extra("grpc_tools", "registry", "Protobuf")
        from ketflow_services.formats.protobuf import ProtobufReader

        return ProtobufReader(schema.text, schema.references, named).read
    parsed = read_json(schema.text.encode())
    references = {name: read_json(text.encode()) for name, text in schema.references.items()}
    if schema.type == "AVRO":
        from ketflow_services.formats.avro import AvroReader

        return AvroReader(parsed, references.values(), named).read
    require_extra("jsonschema_rs", "registry", "JSON Schema")
    from ketflow_services.formats.json_schema import JsonSchemaReader

    return JsonSchemaReader(parsed, references).read
