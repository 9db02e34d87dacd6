"""`ketflow serve` on each format, beside Quix Streams with River's ARF on the same records.

Goals: Avro and Protobuf at 2x the peer or more; nested JSON at 1.3x the cost of flat or less.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from statistics import median

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf.message_factory import GetMessageClass

from benchmarks.common import argument_parser, print_table
from benchmarks.kafka_load import elec2_rows
from benchmarks.kafka_speed import CLIENTS, Bench, peer_environment
from ketflow_services.formats.proto_files import load_schema
from tools.kafka.broker import Broker
from tools.kafka.registry import SchemaRegistry

Write = Callable[[dict], bytes]


def nested(event: dict) -> bytes:
    """The same values, in three objects within the features."""
    cells = list(event["features"].items())
    parts = {"a": cells[:3], "b": cells[3:5], "c": cells[5:]}
    return json.dumps(event | {"features": {k: dict(v) for k, v in parts.items()}}).encode()


def debezium(event: dict) -> bytes:
    row = {"id": event["id"], **event["features"], "label": event["label"]}
    source = {"connector": "postgresql", "db": "grid", "table": "prices", "lsn": event["id"]}
    return json.dumps({"before": None, "after": row, "source": source, "op": "c"}).encode()


def formats(url: str, names: list[str]) -> Iterator[tuple[str, Write, list[str]]]:
    """Each with its writer, and with the peer's arguments if that reads it too."""
    client = SchemaRegistryClient({"url": url})

    def writer(serializer: Callable, topic: str) -> Write:
        return partial(serializer, ctx=SerializationContext(topic, "value"))

    def record(name: str, fields: dict) -> dict:
        listed = [{"name": each, "type": kind} for each, kind in fields.items()]
        return {"type": "record", "name": name, "fields": listed}

    yield "Flat JSON", lambda event: json.dumps(event).encode(), ["plain"]
    yield "Nested JSON", nested, []
    yield "Debezium JSON", debezium, []

    features = record("Features", dict.fromkeys(names, "double"))
    avro = record("Event", {"id": "long", "features": features, "label": "string"})
    yield "Avro", writer(AvroSerializer(client, json.dumps(avro)), "avro"), ["avro", url]

    cells = "".join(f"double {name} = {at};" for at, name in enumerate(names, 1))
    text = f"""syntax = "proto3"; message Event {{ int32 id = 1; Features features = 2;
        string label = 3; }} message Features {{ {cells} }}"""
    descriptor = load_schema(text, {})[0].FindMessageTypeByName("Event")
    message = GetMessageClass(descriptor)
    write = writer(ProtobufSerializer(message, client), "protobuf")
    compiled = descriptor.file.serialized_pb.hex()
    yield "Protobuf", lambda event: write(message(**event)), ["protobuf", url, compiled]

    features = {"type": "object", "properties": {name: {"type": "number"} for name in names}}
    fields = {"id": {"type": "integer"}, "features": features, "label": {"type": "string"}}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": fields}
    serializer = JSONSerializer(
        json.dumps(schema | {"title": "Event"}), client, conf={"validate": False}
    )
    yield (
        "JSON Schema",
        writer(serializer, "json"),
        ["json-schema", url, json.dumps(schema | {"title": "Event"})],
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--peer-python", type=Path, help="has Quix Streams and River")
    arguments = parser.parse_args()
    count, rounds = (20_000, 1) if arguments.quick else (60_000, 3)
    peer_python = arguments.peer_python or peer_environment()
    names = list(json.loads(next(elec2_rows(arguments.data))[0]))

    def rows(bench: Bench, url: str) -> Iterator[list[object]]:
        flags, flat_cpu = ["--schema-registry", url], None
        for name, write, mode in formats(url, names):
            bench.recode = cache(lambda event, write=write: write(json.loads(event)))
            quick, other = (partial(bench.ketflow, each, flags=flags) for each in CLIENTS)
            runs = [bench.throughput(quick, count) for _ in range(rounds + (flat_cpu is None))]
            rate, cpu, _ = map(median, zip(*runs[-rounds:], strict=True))
            flat_cpu, other_rate = flat_cpu or cpu, bench.throughput(other, count)[0]
            row: list[object] = [name, rate, cpu, cpu / flat_cpu, other_rate]
            if mode:
                peer = bench.throughput(partial(bench.peer, mode=mode), count)[0]
                row += [peer, rate / peer, other_rate / peer]
            yield row + [""] * (8 - len(row))

    header = [
        "Format",
        "confluent, events/s",
        "CPU us/event",
        "Over flat",
        "kafka-python, events/s",
    ]
    header += ["Quix + ARF, events/s", "Ratio, confluent", "Ratio, kafka-python"]
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder, "k"), quick=False) as broker,
        SchemaRegistry(Path(folder, "r")) as registry,
    ):
        bench = Bench(broker.bootstrap_servers, arguments.data, Path(folder), peer_python)
        print_table(header, rows(bench, registry.url))


if __name__ == "__main__":
    main()
