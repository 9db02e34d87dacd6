"""Random shapes, spellings and rules: columns and dictionaries must read a record alike."""

import random

import pytest

from ketflow_services.classifier.chunks import in_chunks
from ketflow_services.classifier.decode import RecordDecoder, Topics
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import rules_of
from ketflow_services.classifier.results import BatchResult
from ketflow_services.classifier.seen_names import SeenNames
from ketflow_services.classifier.shaped_rows import ShapedRow
from ketflow_services.classifier.stored_rows import RowPacker
from ketflow_services.settings import Settings

NAMES = ["id", "label", "features", "at", "w", "a", "A", "b", "a.b", "a.0", "", "\\u0061", "é"]
NUMBERS = ["0", "-0", "-0.0", "-0e0", "1", "1.0", "1E2", "1e+2", "25e-1", "0.1e1", "1e22", "1e-22"]
NUMBERS += ["1e23", "5e-324", "1e-400", "1e400"]
NUMBERS += [str(2**53 + 1), f"{2**53 + 1}.0", str(2**63), str(-(2**64) - 1), "9" * 400]
NUMBERS += ["0." + "0" * 19 + "12", "0.1" + "0" * 20, "0.30000000000000004", "1e0" + "0" * 20]
WORDS = ["true", "false", "null", "NaN", "-Infinity"]
TEXTS = ["", " ", "NA", "007", "2.5", "true", "Red box", "2026-01-31 10:00", "x" * 300, "é", "},"]
TEXTS += ["\\\\", '\\"', "\\u0000", "\\ud83d\\ude00"]
BROKEN = ["01", "-01", "1.", ".5", "+1", "-", "1e", "1e+", "0x1", "1.5.2", "nul", "True", "nullx"]
BROKEN += ['"\\ud800"', '"\\x"', '"\n"', '"\udcff"', '"\0"', '"a', '"\\', "1,2", "", "[1]", "{}"]
VALUES = [
    lambda draw: repr(draw.gauss(0, 1) * 10 ** draw.randrange(-9, 19)),
    lambda draw: f"{draw.uniform(0, 9):.2f}",
    lambda draw: str(draw.randrange(10 ** draw.randrange(1, 11))),
    lambda draw: f'"{draw.choice(TEXTS)}"',
    lambda draw: draw.choice(NUMBERS),
    lambda draw: draw.choice(WORDS),
]
RULES = {
    "id": ["a.id", "b"],
    "label": ["a.label", "features.label", "a.b"],
    "features": ["a", "b.features"],
    "ignore": [("a",), ("a.0", "at"), ("features.b", "b.a")],
    "time": ["at", "features.at", "a.at"],
    "weight": ["w", "features.w"],
    "label_timeout": ["60s"],
}


def frame(draw, depth=0):
    """JSON with %s for each value. A name may occur twice."""
    kind, gap = (
        draw.choice("{[" + "%" * 4 * depth) if depth else "{",
        draw.choice(["", " ", "\n\t"]),
    )
    if kind == "%":
        return f"{gap}%s"
    inner = [frame(draw, depth + 1) for _ in range(draw.randrange(4 if depth else 7))]
    if kind == "[":
        return f"[{','.join(inner)}]"
    return "{" + ",".join(f'"{draw.choice(NAMES)}"{gap}:{each}' for each in inner) + "}" + gap


def stream(draw):
    frames = [frame(draw) for _ in range(2)]
    usual = {each: draw.choices(VALUES, k=each.count("%s")) for each in frames}
    for at in range(150):
        spellers = usual[shape := draw.choice(frames)]
        values = [(draw.choice(VALUES) if draw.random() < 0.03 else it)(draw) for it in spellers]
        if values and draw.random() < 0.004:
            values[draw.randrange(len(values))] = draw.choice(BROKEN)
        value = (shape % tuple(values)).encode(errors="surrogateescape")
        if draw.random() < 0.02:
            value = draw.choice([value[: draw.randrange(len(value))], value + b"\0", value + b"}"])
        key, topic = draw.choice([None, b"7", b'{"id": "k"}']), draw.choice("eeeel")
        yield Record(value, key, topic, at % 2, at, timestamp=at)


def described(chunks, result):
    """By `repr`, which tells 1 from 1.0 and from True."""
    found = []
    for chunk in chunks:
        packer = RowPacker(chunk.table)
        for source, event, row in chunk:
            facts = event.id, event.label, event.weight, event.time, event.partition, event.has_id
            found.append([source, repr(facts), event.problem])
            if row >= 0:
                found[-1].append(packer.pack(row, SeenNames().add(event.features)))
                found[-1].append({name for name, value in event.features.items() if value is None})
    return found, [each.encode() for each in result.dead_letters], result.counts


@pytest.mark.parametrize("seed", range(2))
def test_no_record_depends_on_the_path_or_the_batch_that_reads_it(seed):
    draw, n_shaped = random.Random(seed), 0
    for _ in range(80):
        chosen = {name: draw.choice(each) for name, each in RULES.items() if draw.random() < 0.25}
        rules, declared = rules_of(Settings(**chosen)), draw.choice([(), ("features.a",)])
        records = list(stream(draw))[: draw.randrange(60, 151)]
        plain, quick = (RecordDecoder(rules, Topics("l"), declared) for _ in range(2))
        expected = described(in_chunks(plain.events(records, slow := BatchResult())), slow)
        chunks = list(quick.chunks(records, result := BatchResult()))
        assert described(chunks, result) == expected, chosen
        n_shaped += sum(type(event.features) is ShapedRow for it in chunks for event in it.events)
    assert n_shaped > 1500
