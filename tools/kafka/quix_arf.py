"""The peer in the Kafka benchmarks: River's ARF in Quix Streams, exactly once.

It runs in an environment of its own, and does the job of `ketflow serve` on the same events.
Arguments: bootstrap servers, application id, commit interval in seconds, and a mode. `join` is for
labels that come late, keyed by their event's id, which are then joined in its state store. `avro`,
`protobuf` and `json-schema` are followed by a registry's URL, and the last two by their schema.
"""

import json
import sys
import tempfile

from quixstreams import Application
from river.forest import ARFClassifier

bootstrap_servers, name, commit_interval, *mode = sys.argv[1:]
model = ARFClassifier(seed=0)


def answer(event):
    probabilities = model.predict_proba_one(event["features"])
    prediction = max(probabilities, key=probabilities.get, default=None)
    if event.get("label") is not None:
        model.learn_one(event["features"], event["label"])
    return {"id": event["id"], "prediction": prediction, "probabilities": probabilities}


def join(record, state):
    if "features" in record:
        if record.get("label") is None:
            state.set("features", record["features"])
        return answer(record)
    if (features := state.get("features")) is not None:
        state.delete("features")
        model.learn_one(features, record["label"])
    return None


def deserializer(kind="plain", url=None, schema=None):
    if url is None:
        return "json"
    from quixstreams.models import JSONDeserializer, SchemaRegistryClientConfig
    from quixstreams.models.serializers.avro import AvroDeserializer
    from quixstreams.models.serializers.protobuf import ProtobufDeserializer

    registry = {"schema_registry_client_config": SchemaRegistryClientConfig(url=url)}
    if kind == "avro":
        return AvroDeserializer(**registry)
    if kind == "json-schema":
        return JSONDeserializer(schema=json.loads(schema), **registry)
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto.FromString(bytes.fromhex(schema))
    return ProtobufDeserializer(message_factory.GetMessages([file])["Event"], **registry)


with tempfile.TemporaryDirectory() as state:
    app = Application(
        broker_address=bootstrap_servers,
        consumer_group=name,
        processing_guarantee="exactly-once",
        commit_interval=float(commit_interval),
        auto_offset_reset="earliest",
        # As in ketflow. The default stalls a consumer for a second whenever its queue has filled.
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        state_dir=state,
        loglevel="WARNING",
    )
    events = app.dataframe(app.topic(f"{name}-events", value_deserializer=deserializer(*mode)))
    if mode == ["join"]:
        answers = events.apply(join, stateful=True).filter(lambda each: each is not None)
    else:
        answers = events.apply(answer)
    answers.to_topic(app.topic(f"{name}-predictions"))
    app.run()
