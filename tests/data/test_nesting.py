import random

import numpy as np
import pandas as pd
import polars as pl
import pytest

from ketflow import HybridQuantumClassifier
from ketflow.data.columns import MAX_FEATURES
from ketflow.data.nesting import MAX_DEPTH, NestingError, flatten


def nested(depth, wrap):
    value = 1.5
    for _ in range(depth - 1):
        value = wrap(value)
    return {"a": value}


@pytest.mark.parametrize(
    ("row", "flat"),
    [
        ({"a": {"b": {"c": 1}, "d": None}, 7: "x"}, {"a.b.c": 1, "a.d": None, "7": "x"}),
        ({"a": {}, "b": [], "c": [{}]}, {}),
        ({"a": [0.5, None, 2]}, {"a.0": 0.5, "a.1": None, "a.2": 2}),
        ({"a": [True, False]}, {"a.0": True, "a.1": False}),
        ({"a": [[0.5], [1.5, 2.5]]}, {"a.0": 0.5, "a.1": 1.5, "a.2": 2.5}),
        ({"a": np.array([[0.5], [1.5]])}, {"a.0": 0.5, "a.1": 1.5}),
        ({"a": (np.float32(0.5), 1.5)}, {"a.0": 0.5, "a.1": 1.5}),
        ({"a": [7, 9.0]}, {"a.0": 7, "a.1": 9.0, "a": ("7", "9")}),
        ({"a": {7}}, {"a": ("7",)}),
        ({"a": ["x", 2, None]}, {"a": ("x", "2")}),
        (
            {"a": [{"b": ["x"], "c": None}, {"b": ["y"], "c": 0.5}]},
            {"a.b": ("x", "y"), "a.c.0": 0.5},
        ),
    ],
)
def test_shapes(row, flat):
    assert flatten(row) == flat == flatten(flat)


def test_a_skipped_name_takes_all_that_is_under_it():
    row = {"a": {"b": {"c": 1}, "d": 2}, "v": [0.5, 1.5], "items": [{"x": "p", "y": "q"}]}
    assert flatten(row, {"a.b", "v.0", "items.x"}) == {"a.d": 2, "v.1": 1.5, "items.y": ("q",)}


@pytest.mark.parametrize(
    ("row", "reason", "message"),
    [
        ({"a.b": 1, "a": {"b": 2}}, "name_clash", "both called 'a.b'"),
        ({"a": {"b": 2}, "a.b": ["x"]}, "name_clash", "both called 'a.b'"),
        ({"a.1": 1, "a": [0.5, 2]}, "name_clash", "both called 'a.1'"),
        (nested(MAX_DEPTH + 1, lambda x: {"a": x}), "too_deep", "deeper than the limit of 32"),
        (nested(5000, lambda x: [x]), "too_deep", "deeper than the limit of 32"),
        (nested(5000, lambda x: [{"a": x}]), "too_deep", "deeper than the limit of 32"),
        ({"a": [0.5] * (MAX_FEATURES + 1)}, "too_many_features", "8,193 numbers in 'a'"),
        ({"a": ["x"] * (MAX_FEATURES + 1)}, "too_many_features", "'a' lists 8,193 values"),
        ({"n" * 2000: {"a": 1}}, "bad_features", "over 1024 characters"),
    ],
)
def test_refusals(row, reason, message):
    with pytest.raises(NestingError, match=message) as caught:
        HybridQuantumClassifier().learn_one(row, 1)
    assert caught.value.reason == reason


def test_the_limit_of_depth_is_inclusive():
    assert list(flatten(nested(MAX_DEPTH, lambda x: {"a": x})).values()) == [1.5]


def baskets(count, spell):
    """The label is whether one of five products is anywhere in the list."""
    draw = random.Random(0)
    for _ in range(count):
        items = draw.sample(range(100, 140), draw.randint(2, 8))
        row = {"cart": {"items": list(map(spell, items)), "at": [draw.random(), draw.random()]}}
        yield row, min(items) < 105


@pytest.mark.parametrize("fields", [None, {"cart.items": "category"}])
@pytest.mark.parametrize("spell", [int, "sku {}".format])
def test_a_set_is_learned_whatever_its_order(spell, fields):
    draw = random.Random(1)
    names = dict(zip(range(100, 140), draw.sample(range(10**6), 40), strict=True))
    rows, labels = zip(*baskets(3000, lambda item: spell(names[item])), strict=True)
    model = HybridQuantumClassifier(fields=fields)
    model.learn_many(rows[:2500], labels[:2500])
    assert np.mean(np.equal(model.predict_many(rows[2500:]), labels[2500:])) > 0.95
    types = {each["name"]: (each["type"], each["used"]) for each in model.describe()["fields"]}
    assert types["cart.items"] == ("category" if fields else "set", True)
    if spell is not int:
        turned = {"cart": rows[0]["cart"] | {"items": 2 * rows[0]["cart"]["items"][::-1]}}
        assert model.predict_proba_one(turned) == model.predict_proba_one(rows[0])


def test_dictionaries_frames_and_flat_rows_give_the_same_model():
    rows, labels = map(list, zip(*baskets(450, "s{}".format), strict=True))
    one_by_one = HybridQuantumClassifier()
    for row, label in zip(rows, labels, strict=True):
        one_by_one.learn_one(row, label)
    for given in (rows, list(map(flatten, rows)), pl.DataFrame(rows), pd.DataFrame(rows)):
        model = HybridQuantumClassifier()
        model.learn_many(given, labels)
        assert model.to_bytes() == one_by_one.to_bytes()
