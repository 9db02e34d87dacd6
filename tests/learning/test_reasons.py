"""Reasons, against what happens when a field is left out."""

import math
import random
from dataclasses import astuple
from itertools import compress

import numpy as np
import pandas as pd
import pytest
from river import datasets

from ketflow import HybridQuantumClassifier
from ketflow.backends.registry import make_backend
from ketflow.errors import InputError
from ketflow.learning import reasons
from ketflow.learning.reasons import LAST_LABEL
from tests.support.learning import blobs
from tests.support.raw_streams import card_payments, tickets


def log_odds(model, row, label):
    chances = model.predict_proba_one(row)
    return math.log(chances.pop(label) / sum(chances.values()))


def left_out(model, row):
    label = model.predict_one(row)
    whole = log_odds(model, row, label)
    return {
        name: whole - log_odds(model, {key: row[key] for key in row if key != name}, label)
        for name in row
    }


def named(found, row):
    fields, sizes = found.fields[row].tolist(), found.contributions[row].tolist()
    return {found.names[key]: size for key, size in zip(fields, sizes, strict=True) if size}


def segments():
    rows, labels = zip(*datasets.ImageSegments(), strict=True)
    return HybridQuantumClassifier(), pd.DataFrame(rows), labels


def wide():
    return HybridQuantumClassifier(), *blobs(3000, n_classes=4, n_features=40, spread=3)


def rare():
    model = HybridQuantumClassifier(positive=True, threshold=0.1)
    return model, *card_payments(30_000)[:2]


def paper():
    return HybridQuantumClassifier.paper(shots=None), *blobs(1000, n_features=8)


@pytest.mark.parametrize("stream", [segments, wide, rare, paper])
def test_the_top_reason_is_the_field_whose_absence_costs_most(stream):
    model, rows, labels = stream()
    cut = len(rows) * 3 // 4
    model.learn_many(rows[:cut], list(labels[:cut]))
    rows = rows[cut:]
    if model.positive:
        rows = rows[model.predict_many(rows)]
    elif stream is not paper:
        rows = rows[model.predict_proba_many(rows).max(axis=1) > 0.8]
    found, hits = model.predict_outcome(rows[:100], explain=3).reasons, []
    for at, row in enumerate(rows[:100].to_dict("records")):
        expected, given = left_out(model, row), named(found, at)
        given.pop(LAST_LABEL, None)
        assert given == pytest.approx({name: expected[name] for name in given}, abs=1e-3)
        assert list(given.values()) == sorted(given.values(), reverse=True)
        best = max(expected, key=expected.get)
        hits.append(next(iter(given), None) == (best if expected[best] > 0 else None))
        in_full = model.explain_one(row)
        in_full.pop(LAST_LABEL, None)
        assert in_full == pytest.approx(expected, abs=1e-3)
    assert len(hits) > 50
    assert np.mean(hits) >= 0.95


def test_past_the_fields_that_are_checked_the_gradient_gives_estimates():
    rows, labels = blobs(1500, n_features=300, spread=6)
    model = HybridQuantumClassifier()
    model.learn_many(rows, labels)
    row = rows.iloc[-1].to_dict()
    expected, found = left_out(model, row), model.explain_one(row)
    estimated = sorted(row, key=lambda name: abs(expected[name]))[:150]
    assert (
        np.corrcoef([(expected[name], found[name]) for name in estimated], rowvar=False)[0, 1] > 0.9
    )


def test_words_and_members_are_named_and_a_missing_field_adds_nothing():
    frame, labels = tickets(1500)
    rows = [
        {"mail": {"body": text}, "tags": ["web", "Gift card" if label and at % 2 else "app"], 7: at}
        for at, (text, label) in enumerate(zip(frame.text, labels, strict=True))
    ]
    model = HybridQuantumClassifier()
    model.learn_many(rows, labels)
    row = {"mail": {"body": "Hello, my LOGIN w1 w2"}, "tags": ["web", "Gift card"], 7: None}
    fields, words = model.explain_one(row), model.explain_words(row)
    assert model.predict_one(row) == 1
    assert fields.keys() - {LAST_LABEL} == {"mail.body", "tags", 7}
    assert (fields[7], words["mail.body"]["hello"]) == (0, 0)
    assert next(iter(words["mail.body"])) == "login"
    assert next(iter(words["tags"])) in {"Gift card", "gift", "card"}
    assert words["tags"].keys() == {"web", "Gift card", "gift", "card"}


def with_causes(n_rows):
    """A tag, a word and a country that only fraud has, each in some of its rows."""
    rng, rows, labels = random.Random(0), [], []
    for _ in range(n_rows):
        labels.append(is_fraud := rng.random() < 0.3)
        tag, word, country = (is_fraud and rng.random() < 0.6 for _ in range(3))
        rows.append(
            {
                "tags": rng.sample(["web", "app", "new", "old"], 2) + ["bad"] * tag,
                "note": " ".join(rng.sample(["aa", "bb", "cc", "dd", "ee"], 3) + ["prize"] * word),
                "country": "xx" if country else rng.choice(["no", "se", "dk"]),
                "amount": rng.gauss(is_fraud, 1),
                "noise": rng.gauss(0, 1),
                "shop": rng.choice("abc"),
            }
        )
    return rows, labels


def causes(row):
    found = "bad" in row["tags"], "prize" in row["note"], row["country"] == "xx"
    return set(compress(["tags", "note", "country"], found))


@pytest.fixture(scope="module", params=[900, 5000])
def fraud(request):
    """A model, and later rows with a cause that it predicts as fraud."""
    rows, labels = with_causes(request.param + 1000)
    model = HybridQuantumClassifier()
    model.learn_many(rows[:-1000], labels[:-1000])
    return model, [row for row in rows[-1000:] if causes(row) and model.predict_one(row)]


@pytest.mark.parametrize("n_causes", [1, 2, 3])
def test_causes_that_are_each_enough_are_the_top_reasons(fraud, n_causes):
    model, rows = fraud
    rows = [row for row in rows if len(causes(row)) == n_causes]
    found = model.predict_outcome(rows, explain=3).reasons
    tops = [list(named(found, at))[:n_causes] for at in range(len(rows))]
    assert len(rows) > 50
    assert np.mean([set(top) == causes(row) for top, row in zip(tops, rows, strict=True)]) >= 0.9
    for at, row in enumerate(rows):
        given, in_full = named(found, at), model.explain_one(row)
        assert given == pytest.approx({name: in_full[name] for name in given}, abs=1e-3)


def test_a_strong_word_has_the_size_that_it_adds_to_its_row_or_alone(fraud):
    model, rows = fraud
    errors = []
    for row in (row for row in rows if "tags" in causes(row)):
        alone = {name: row[name] for name in row.keys() - (causes(row) - {"tags"})}
        expected = [
            log_odds(model, each, True) - log_odds(model, each | {"tags": row["tags"][:-1]}, True)
            for each in (row, alone)
        ]
        word, size = next(iter(model.explain_words(row)["tags"].items()))
        assert (word, size > 0) == ("bad", True)
        errors.append(min(abs(size - each) for each in expected))
    assert np.mean(errors) < 1.5  # of about 8


def test_a_strong_word_counts_against_another_class(fraud):
    model, rows = fraud[0].serving_copy(), [row for row in fraud[1] if causes(row) == {"note"}]
    model.set_decision(False, threshold=0)
    assert max(model.explain_words(row)["note"]["prize"] for row in rows) < -2


def test_two_strong_words_of_one_text_are_both_named():
    rng = np.random.default_rng(0)
    labels = rng.random(3000) < 0.3
    strong = labels[:, None] & (rng.random((3000, 2)) < 0.5)
    rows = [{"text": " ".join(["hi", "all", *compress(["prize", "claim"], has)])} for has in strong]
    model = HybridQuantumClassifier()
    model.learn_many(rows, labels)
    words = model.explain_words({"text": "hi all prize claim"})["text"]
    assert min(words["prize"], words["claim"]) > 3


def test_reasons_with_several_causes_do_not_depend_on_the_pieces():
    rows, labels = with_causes(1500)
    labels = [None if at % 4 == 1 else label for at, label in enumerate(labels)]
    found = []
    for step in (1500, 7):
        model, parts = HybridQuantumClassifier(), []
        for at in range(0, 1500, step):
            each = model.process_many(rows[at : at + step], labels[at : at + step], explain=3)
            parts += zip(*map(np.ndarray.tolist, astuple(each.reasons)[:4]), strict=True)
        found.append(parts)
    assert found[0] == found[1]


def test_the_keys_of_a_bag_of_words_are_fields():
    frame, labels = tickets(1500)
    model = HybridQuantumClassifier()
    model.learn_many([dict.fromkeys(text.split(), 1) for text in frame.text], labels)
    row = {"w1": 1, "w40": 2, "invoice": 1, "unheard": 1}
    assert next(iter(model.explain_one(row))) == "invoice"
    assert model.explain_one(row)["unheard"] == 0


def test_the_last_label_is_named_where_it_decides_and_not_elsewhere():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(4000, 3)), columns=list("abc"))
    in_runs, by_field = HybridQuantumClassifier(), HybridQuantumClassifier()
    in_runs.learn_many(rows, rng.integers(2, size=200).repeat(20))
    by_field.learn_many(rows, (rows.a > 0).tolist())
    row = {"a": 1.5, "b": 0.1, "c": -0.3}
    assert next(iter(in_runs.explain_one(row))) == LAST_LABEL
    assert next(iter(named(in_runs.predict_outcome([row], explain=1).reasons, 0))) == LAST_LABEL
    assert by_field.explain_one(row).keys() == row.keys()


def test_reasons_are_those_of_the_model_that_predicted_whatever_the_pieces(monkeypatch):
    rows, _ = blobs(700, n_features=6)
    rows = rows.to_dict("records")
    labels = [None if at % 4 == 1 else at // 15 % 3 for at in range(700)]
    single, expected = HybridQuantumClassifier(block_size=100), []
    for row, label in zip(rows, labels, strict=True):
        expected.append(named(single.predict_outcome([row], explain=2).reasons, 0))
        single.learn_one(row, label)
    assert any(LAST_LABEL in each for each in expected)
    for n_cells in (1 << 17, 200):
        monkeypatch.setattr(reasons, "_CELLS_PER_PART", n_cells)
        model = HybridQuantumClassifier(block_size=100)
        found = model.process_many(rows, labels, explain=2).reasons
        assert [named(found, at) for at in range(700)] == expected
        assert model.to_bytes() == single.to_bytes()


def test_reasons_cost_a_backend_no_runs():
    rows, labels = blobs(300)
    model = HybridQuantumClassifier(2)
    model.learn_many(rows, labels)
    backend = make_backend(shots=4096, budget=1)
    sampled = HybridQuantumClassifier.from_bytes(model.to_bytes(), backend)
    row = rows.iloc[0].to_dict()
    assert sampled.explain_one(row) == model.explain_one(row)
    assert backend.usage.circuits == 1  # the prediction itself


def test_there_are_no_reasons_until_two_classes_have_been_trained_on():
    model = HybridQuantumClassifier()
    assert model.explain_one({"a": 1}) == {}
    model.learn_many([{"a": at} for at in range(20)], ["x"] * 20)
    assert model.explain_one({"a": 1}) == model.explain_words({"a": "b c"}) == {}
    model.learn_one({"a": 50}, "y")
    model.set_decision("y", threshold=0)
    assert model.explain_one({"a": 1})["a"] == pytest.approx(0, abs=1e-9)
    assert model.explain_one({}) == {}
    with pytest.raises(InputError, match="explain must be a whole number from 0 to 10"):
        model.predict_outcome([{}], explain=11)


def test_a_serving_copy_stays_as_it_was_while_the_model_learns():
    rows, labels = tickets(1500)
    model = HybridQuantumClassifier(positive=1, flag_share=0.2)
    model.learn_many(rows[:500], labels[:500])
    copy, expected = model.serving_copy(), model.predict_outcome(rows)
    model.learn_many(rows[500:], 2 - labels[500:])
    found = copy.predict_outcome(rows)
    assert np.array_equal(found.probabilities, expected.probabilities)
    assert np.array_equal(found.decisions, expected.decisions)
    assert model.serving_copy().predict_proba_many(rows).equals(model.predict_proba_many(rows))
