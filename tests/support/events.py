"""Seeded events, and ways to put them through a pipeline."""

import json
import random

from ketflow_services.classifier.dead_letters import DeadLetterMessage
from ketflow_services.classifier.events import Record


def as_records(events, topic="events", start=0):
    """Dictionaries are encoded as Python's `json` writes them; bytes and None stay as they are."""
    values = (json.dumps(event).encode() if isinstance(event, dict) else event for event in events)
    return [Record(value, topic=topic, offset=at) for at, value in enumerate(values, start)]


def labelled_events(count, seed=0, swap_at=None):
    """Two classes that `x` tells apart. From `swap_at` on, the labels swap meaning."""
    rng = random.Random(seed)
    for at in range(count):
        side = rng.random() < 0.5
        features = {
            "x": round(rng.gauss(2 * side - 1, 0.5), 4),
            "noise": round(rng.gauss(0, 1), 4),
            "city": rng.choice(["Udine", "Oslo", "Lima"]),
        }
        swapped = swap_at is not None and at >= swap_at
        yield {"id": f"e{at}", "features": features, "label": "fraud" if side != swapped else "ok"}


def rare_events(count, rate, seed=0, separation=3.0):
    """`x` is higher for the rare class."""
    rng = random.Random(seed)
    for at in range(count):
        is_rare = rng.random() < rate
        features = {"x": round(rng.gauss(separation * is_rare, 1), 4)}
        yield {"id": f"r{seed}-{at}", "features": features, "label": "fraud" if is_rare else "ok"}


def late_by(delay, events):
    """Each event without its label, and that label `delay` events later."""
    for at in range(len(events) + delay):
        if at < len(events):
            yield {"id": events[at]["id"], "features": events[at]["features"]}
        if at >= delay:
            yield {"id": events[at - delay]["id"], "label": events[at - delay]["label"]}


def unlabelled(events):
    return [{"id": event["id"], "features": event["features"]} for event in events]


def labels_of(events):
    return [{"id": event["id"], "label": event["label"]} for event in events]


def untidy_events(count, seed=0):
    """Labels come at once, late, early, twice or never, among reused ids and broken records."""
    rng = random.Random(seed)
    timeline = []
    for at, event in enumerate(labelled_events(count, seed, swap_at=count // 2)):
        if rng.random() < 0.05:
            event["id"] = f"e{rng.randrange(at + 1)}"
        if rng.random() < 0.02:
            event["label"] = rng.choice([1, "1.0", True, "rare"])
        for _ in range(rng.choice([0, 1, 1, 1, 2]) if rng.random() < 0.6 else 0):
            label = {"id": event["id"], "label": event["label"]}
            timeline.append((at + rng.uniform(-10, 60), label))
        if rng.random() < 0.6:
            del event["label"]
        timeline.append((at, event))
        if rng.random() < 0.03:
            timeline.append((at, rng.choice([None, b"{", b"[]", b"\xff"])))
    return [event for _, event in sorted(timeline, key=lambda entry: entry[0])]


def outputs(pipeline, records, batch_size=None):
    """What the pipeline wrote for these records, each beside the index of its record."""
    found = {"predictions": [], "dead_letters": [], "alerts": []}
    size = batch_size or len(records)
    for start in range(0, len(records), size):
        batch = pipeline.process(records[start : start + size])
        made = zip(batch.predictions.sources, batch.predictions.messages(), strict=True)
        found["predictions"] += [(start + source, message) for source, message in made]
        for kind in ("dead_letters", "alerts"):
            found[kind] += [(start + each.source, each.encode()) for each in getattr(batch, kind)]
    return found


def read_original(dead_letter):
    return DeadLetterMessage.decode(dead_letter).value


def parsed(batch):
    return [json.loads(message) for message in batch.predictions.messages()]


def timeline(steps):
    """Events, from pairs of a moment and an event."""
    return [event for _, event in sorted(steps, key=lambda step: step[0])]
