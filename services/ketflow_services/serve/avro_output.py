"""Predictions as Avro. Ids and classes are text, since few consumers take a union of types."""

import json
from io import BytesIO

import fastavro

from ketflow_services.classifier.predictions import decode_prediction
from ketflow_services.formats.framing import frame_for
from ketflow_services.kafka.registry import Registry
from ketflow_services.scoring.classes import class_name

SCHEMA = {
    "type": "record",
    "name": "Prediction",
    "namespace": "ketflow",
    "fields": [
        {"name": "id", "type": "string"},
        {"name": "prediction", "type": ["null", "string"], "default": None},
        {"name": "probabilities", "type": {"type": "map", "values": "double"}},
        {"name": "model_version", "type": "long"},
    ],
}


class AvroOutput:
    def __init__(self, registry: Registry, topic: str) -> None:
        """Registers the schema under the subject that Confluent's clients expect."""
        self._frame = frame_for(registry.register(f"{topic}-value", json.dumps(SCHEMA)))
        self._schema = fastavro.parse_schema(SCHEMA)

    def __call__(self, message: bytes) -> bytes:
        found, stream = decode_prediction(message), BytesIO()
        record = {
            "id": str(found.id),
            "prediction": None if found.prediction is None else class_name(found.prediction),
            "probabilities": found.probabilities,
            "model_version": found.model_version,
        }
        fastavro.schemaless_writer(stream, self._schema, record)
        return self._frame + stream.getvalue()
