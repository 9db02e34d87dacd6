"""The kernel that reads JSON of one shape, against Python's own reader."""

import json
import math
import random
from decimal import Decimal

import numpy as np
import pytest

from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.json import read_json
from ketflow_services.formats.json_shape import JsonLines, JsonShape


def match(example, records):
    return JsonShape(example).match(JsonLines(records), np.ones(len(records), bool))


def near_a_tie(draw):
    """18 digits of what lies half way between two doubles."""
    number = draw.choice([draw.random(), 2.0 ** draw.randrange(-9, 1)]) * 2 ** draw.randrange(50)
    return f"{(Decimal(number) + Decimal(math.nextafter(number, 0))) / 2:.18g}"


@pytest.mark.parametrize(
    "spell",
    [
        lambda draw: repr(draw.gauss(0, 1) * 10 ** draw.randrange(-3, 15)),
        lambda draw: f"{draw.gauss(0, 3):.{draw.randrange(6)}f}",
        lambda draw: f"{draw.randrange(10 ** draw.randrange(20))}E-{draw.randrange(23)}",
        near_a_tie,
    ],
)
def test_numbers_are_read_to_the_bit(spell):
    draw = random.Random(0)
    texts = [spell(draw) for _ in range(10_000)]
    numbers = match(b"[1]", [f"[{each}]".encode() for each in texts]).numbers[:, 0]
    is_read, expected = np.isfinite(numbers), np.array(list(map(json.loads, texts)), float)
    assert is_read.mean() > 0.8
    assert numbers[is_read].tobytes() == expected[is_read].tobytes()


def test_a_damaged_record_is_passed_over_or_read_as_it_is():
    example, draw, n_read = rb'{"a": -1.5e-3, "b\"": ["x\\", null], "c": true}', random.Random(0), 0
    shape = JsonShape(example)
    for _ in range(5000):
        at, bytes_ = draw.randrange(len(example) + 1), draw.choices(b'019-+.e"\\, ]}t\0\xff', k=2)
        record = (
            example[:at] + bytes(bytes_[: draw.randrange(3)]) + example[at + draw.randrange(3) :]
        )
        record = record[: draw.choice([at, None, None])]
        found = shape.match(JsonLines([record]), np.ones(1, bool))
        if not len(found.records):
            continue
        try:
            whole = read_json(record)
        except Rejected:
            with pytest.raises(Rejected):
                found.values((~found.is_read).nonzero()[0])
            continue
        n_read += 1
        values = [whole["a"], *whole['b"'], whole["c"]]
        assert found.values(range(4)) == [[each] for each in values]
        assert not found.is_read[0] or found.numbers[0, 0] == whole["a"]
    assert n_read > 300
