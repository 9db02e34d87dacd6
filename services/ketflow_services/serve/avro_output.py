"""Predictions as Avro. Ids and classes are text, since few consumers take a union of types."""

import json
from io import BytesIO

import fastavro
import msgspec

from ketflow_services.classifier.predictions import decode_explained
from ketflow_services.formats.framing import frame_for
from ketflow_services.kafka.registry import Registry
from ketflow_services.scoring.classes import class_name

_DOUBLES = {"type": "map", "values": "double"}
_REASON = {
    "type": "record",
    "name": "Reason",
    "fields": [
        {"name": "field", "type": "string"},
        {"name": "contribution", "type": "double"},
        {"name": "words", "type": ["null", _DOUBLES], "default": None},
    ],
}
SCHEMA = {
    "type": "record",
    "name": "Prediction",
    "namespace": "ketflow",
    "fields": [
        {"name": "id", "type": "string"},
        {"name": "prediction", "type": ["null", "string"], "default": None},
        {"name": "probabilities", "type": _DOUBLES},
        {"name": "model_version", "type": "long"},
        {"name": "reasons", "type": ["null", {"type": "array", "items": _REASON}], "default": None},
    ],
}


class AvroOutput:
    def __init__(self, registry: Registry, topic: str) -> None:
        """Registers the schema under the subject that Confluent's clients expect."""
        self._frame = frame_for(registry.register(f"{topic}-value", json.dumps(SCHEMA)))
        self._schema = fastavro.parse_schema(SCHEMA)

    def __call__(self, message: bytes) -> bytes:
        found, stream = decode_explained(message), BytesIO()
        record = {
            "id": str(found.id),
            "prediction": None if found.prediction is None else class_name(found.prediction),
            "probabilities": found.probabilities,
            "model_version": found.model_version,
            "reasons": msgspec.to_builtins(found.reasons),
        }
        fastavro.schemaless_writer(stream, self._schema, record)
        return self._frame + stream.getvalue()
