"""Limits on events, their schemas, and requests to /predict."""

import json
from functools import partial, reduce
from io import BytesIO
from itertools import count, islice
from pathlib import Path

import fastavro
import numpy as np

from benchmarks.limits.limit import MIB, Command, Limit, call, plain_events, run_events


def one_odd_event(make, folder: Path, size: int, *flags: object) -> Command:
    """It comes in the first block, so it is trained on."""
    first, *others = plain_events()
    return run_events(folder, [first | make(size), *others], *flags)


def of_length(size: int, event: dict[str, object]) -> dict[str, object]:
    """The event with a text of distinct words that brings its JSON to this many bytes."""
    room = size - len(json.dumps(event | {"note": ""}))
    return event | {"note": " ".join(islice(map("w{}".format, count()), room // 2))[:room]}


def long_events(folder: Path, size: int, *flags: object) -> Command:
    events = plain_events()
    return run_events(folder, [*(of_length(size, each) for each in events[:4]), *events], *flags)


def wide_events(folder: Path, size: int, *, as_vector: bool = False) -> Command:
    rows = np.random.default_rng(0).normal(size=(400, size)).round(2).tolist()
    features = ({"v": row} if as_vector else dict(enumerate(row)) for row in rows)
    return run_events(folder, (each | {"label": at % 2} for at, each in enumerate(features)))


def large_sets(folder: Path, size: int) -> Command:
    """Together they have more members than the model remembers."""
    sets = ([f"m{at * 1000 + each}" for each in range(size)] for at in range(400))
    return run_events(folder, ({"tags": each, "label": at % 2} for at, each in enumerate(sets)))


def many_classes(folder: Path, size: int) -> Command:
    return run_events(folder, ({"x": at % size, "label": f"c{at % size}"} for at in range(3000)))


def nested(depth: int) -> dict[str, object]:
    return reduce(lambda inner, _: {"a": inner}, range(depth), 1)


def posted(make, folder: Path, size: int) -> Command:
    (path := folder / "body").write_text(json.dumps(make(size)))
    return call("predict", path)


def record(name: str, fields: dict[str, object]) -> dict[str, object]:
    listed = [{"name": each, "type": kind} for each, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def registered(
    folder: Path, data: bytes, schema: object, *parts: object, chained=False, kind="AVRO"
) -> Command:
    """The schema refers to each part, or if they are `chained`, each to the next."""

    def write(path: str, schema: object, referred: range) -> None:
        references = [{"name": f"P{at}", "subject": f"P{at}", "version": 1} for at in referred]
        (folder / path).parent.mkdir(parents=True)
        answer = {"schema": json.dumps(schema), "schemaType": kind, "references": references}
        (folder / path).write_text(json.dumps(answer))

    every = range(len(parts))
    write("schemas/ids/1", schema, every[:1] if chained else every)
    for at, part in enumerate(parts):
        write(f"subjects/P{at}/versions/1", part, every[at + 1 : at + 1 + chained])
    (folder / "record").write_bytes(data)
    return call("decode", folder)


def long_schema(folder: Path, size: int) -> Command:
    schema = record("R", {f"f{at}": "int" for at in range(60_000)}) | {"doc": ""}
    schema["doc"] = "d" * (size - len(json.dumps(schema)))
    return registered(folder, bytes(60_000), schema)


def many_references(folder: Path, size: int, *, chained: bool = False) -> Command:
    parts = [record(f"P{at}", {"x": "int"}) for at in range(size)]
    schema = record("R", {f"f{at}": f"P{at}" for at in range(size)})
    return registered(folder, bytes(size), schema, *parts, chained=chained)


def many_values(folder: Path, size: int) -> Command:
    """The limit is on values, and a byte counts as two: itself, and a record around it."""
    schema = record("R", {"v": {"type": "array", "items": "int"}})
    fastavro.schemaless_writer(data := BytesIO(), schema, {"v": [0] * (size - 5)})
    return registered(folder, data.getvalue(), schema)


def many_checks(folder: Path, size: int, n_values: int = 8192) -> Command:
    """They apply to each number of a vector. The array and its item count as two."""
    schema = {"items": {"allOf": [{"minimum": -at} for at in range(size - 2)]}}
    return registered(folder, json.dumps([1.5] * n_values).encode(), schema, kind="JSON")


def many_checks_in_all(folder: Path, size: int) -> Command:
    """The array itself takes one."""
    each = next(n for n in range(10_000, 2, -1) if (size - 1) % n == 0)
    return many_checks(folder, each, (size - 1) // each)


LIMITS = [
    Limit("Bytes of an event", MIB, long_events, "too_large"),
    Limit(
        "The same, with the largest `--max-event-bytes`",
        16 * MIB,
        lambda folder, size: long_events(folder, size, "--max-event-bytes", 16 * MIB),
        "too_large",
    ),
    Limit("Features", 8192, wide_events, "too_many_features"),
    Limit("Numbers in a vector", 8192, partial(wide_events, as_vector=True), "too_many_features"),
    Limit("Members of a set", 8192, large_sets, "too_many_features"),
    Limit("Levels of nesting", 32, partial(one_odd_event, nested), "too_deep"),
    Limit("Classes", 1000, many_classes, "too_many_classes"),
    Limit("Name length", 1024, partial(one_odd_event, lambda n: {"n" * n: 1}), "bad_features"),
    Limit("Label length", 256, partial(one_odd_event, lambda n: {"label": "l" * n}), "bad_label"),
    Limit("Id length", 256, partial(one_odd_event, lambda n: {"id": "i" * n}), "bad_id"),
    Limit(
        "Sample weight",
        10**15,
        lambda folder, size: one_odd_event(lambda n: {"w": n}, folder, size, "--weight", "w"),
        "bad_weight",
    ),
    Limit(
        "Rows in a block",
        20_000,
        lambda folder, size: run_events(folder, plain_events(41_000), "--block-size", size),
        "block.size",
    ),
    Limit(
        "Reasons",
        10,
        lambda folder, size: [*wide_events(folder, 200), "--explain", size],
        "explain must be at most",
    ),
    Limit(
        "Events to `/predict`",
        1000,
        partial(posted, lambda n: [{"x": at} for at in range(n)]),
        "too_many_events",
    ),
    Limit("Bytes to `/predict`", MIB, partial(posted, lambda n: of_length(n, {})), "too_large"),
    Limit("Bytes of a schema", 2 * MIB, long_schema, "over the limit"),
    Limit("Its references", 200, many_references, "over 200 references"),
    Limit("Their depth", 32, partial(many_references, chained=True), "over 32 levels"),
    Limit("Bytes of a flat Avro record", 2 * MIB, many_values, "over the limit"),
    Limit("Checks of a value by a JSON Schema", 10_000, many_checks, "over 10,000 times"),
    Limit("Checks of a whole record", 100_000_000, many_checks_in_all, "100,000,000 checks"),
]
