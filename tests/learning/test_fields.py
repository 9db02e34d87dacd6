"""Text, times and codes are learned with no flag, and declared types override what is inferred."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import feature_extraction

from ketflow import HybridQuantumClassifier
from ketflow.errors import InputError
from ketflow.learning.reuploading import embedding
from tests.support.learning import hits, noise
from tests.support.raw_streams import tickets

START = datetime.datetime(2026, 1, 1)


def moments(n_rows):
    seconds = np.sort(np.random.default_rng(0).integers(60 * 86_400, size=n_rows))
    return [START + datetime.timedelta(seconds=int(each)) for each in seconds]


def trained(rows, labels, **parameters):
    model = HybridQuantumClassifier(**parameters)
    model.learn_many(rows, labels)
    return model


def fields_of(model):
    return {each.pop("name"): tuple(each.values()) for each in model.describe()["fields"]}


def test_text_is_learned_and_a_lone_word_counts_in_any_case():
    rows, labels = tickets(1000)
    model = HybridQuantumClassifier()
    assert hits(model, rows, labels)[400:].mean() > 0.98
    assert model.predict_many([{"text": "REFUND!"}, {"text": "Freezes"}]) == [0, 1]


def test_text_without_spaces_is_learned():
    rng = np.random.default_rng(0)
    labels, filler = rng.integers(2, size=1000), list("的一是不了人我在有他这为之大来以个中上们")
    rows = [
        {"text": "".join([*rng.choice(filler, 5), ["退款", "崩溃"][label], *rng.choice(filler, 5)])}
        for label in labels
    ]
    assert hits(HybridQuantumClassifier(), rows, labels)[400:].mean() > 0.98


@pytest.mark.parametrize(
    "rule",
    [lambda at: at.hour % 6 < 2, lambda at: at.weekday() > 4, lambda at: at.day % 10 < 3],
    ids=["hour", "weekday", "day of month"],
)
def test_a_part_of_a_time_is_learned(rule):
    times = moments(4000)
    np.random.default_rng(0).shuffle(times)
    model = trained([{"at": at} for at in times], list(map(rule, times)))
    later = [at + datetime.timedelta(400) for at in times[:500]]
    right = np.equal(model.predict_many([{"at": at} for at in later]), list(map(rule, later)))
    assert right.mean() > 0.9


@pytest.mark.parametrize(
    ("spell", "declared"),
    [
        (datetime.datetime.isoformat, None),
        (lambda at: at.strftime("%d %b %Y %I:%M:%S %p"), None),
        (lambda at: at.strftime("%d/%m/%Y %H:%M:%S"), "time:dmy"),
        (lambda at: at.replace(tzinfo=datetime.UTC).timestamp() * 1000, "time"),
    ],
)
def test_a_time_gives_the_same_model_in_any_spelling(spell, declared):
    times = moments(600)
    labels, rows = [at.hour < 9 for at in times], [{"at": spell(at)} for at in times]
    frame = pl.DataFrame({"at": times})
    spelled = trained(rows, labels, fields={"at": declared} if declared else None)
    assert np.array_equal(spelled.angles(rows), trained(frame, labels).angles(frame))


@pytest.mark.parametrize(
    "make",
    [
        lambda codes: pd.DataFrame({"store": codes}),
        lambda codes: pd.DataFrame({"store": pd.Categorical(codes)}),
        lambda codes: pl.DataFrame({"store": codes.astype(str)}).cast(pl.Categorical),
    ],
)
def test_whole_numbers_are_learned_as_well_as_names_are(make):
    rng = np.random.default_rng(0)
    is_slow, stores = rng.random(60) < 0.5, rng.integers(60, size=2000)
    names = [{"store": f"s{store}"} for store in stores]
    by_name = hits(HybridQuantumClassifier(), names, is_slow[stores])[200:].mean()
    by_number = hits(HybridQuantumClassifier(), make(stores + 100), is_slow[stores])[200:].mean()
    assert min(by_name, by_number) > 0.97


def test_whole_numbers_are_quantities_too():
    sizes = np.random.default_rng(0).integers(10**6, size=1000)
    rows = pd.DataFrame({"size": sizes})
    assert hits(HybridQuantumClassifier(), rows, sizes > 300_000)[400:].mean() > 0.97


def test_a_declared_category_has_no_order_and_a_declared_number_no_tokens():
    rows = [{"x": at % 50} for at in range(600)]
    labels = [row["x"] < 25 for row in rows]
    category = trained(rows, labels, fields={"x": "category"})
    assert category.predict_proba_one({"x": 3.5}) == category.predict_proba_one({"x": 40.5})
    number = trained(rows, labels, fields={"x": "number"})
    np.testing.assert_allclose(*number.angles([{"x": "007"}, {"x": 7.000001}]), atol=1e-4)


def test_an_unknown_type_is_refused():
    with pytest.raises(InputError, match="the type of 'x' must be one of number, category"):
        HybridQuantumClassifier(fields={"x": "string"})


def test_every_field_is_described_and_the_description_is_saved():
    rows, labels = tickets(600)
    times = moments(600)
    rows = rows.assign(
        amount=np.arange(600) / 7,
        city=["Bari", "New York", "Pisa"] * 200,
        id=[f"e{at}" for at in range(600)],
        source="web",
        schema=2,
        footer="the same three words",
        at=times,
        day=[at.strftime("%d/%m/%Y") for at in times],
    )
    model = trained(rows, labels, fields={"typo": "time"})
    found = fields_of(HybridQuantumClassifier.from_bytes(model.to_bytes(serving_only=True)))
    assert "ambiguous" in found.pop("day")[2]
    assert found == {
        "amount": ("number", True, ""),
        "at": ("time", True, ""),
        "city": ("category", True, ""),
        "footer": ("text", False, "it has one value"),
        "id": ("category", False, "no value of it recurs"),
        "schema": ("number", False, "it has one value"),
        "source": ("category", False, "it has one value"),
        "text": ("text", True, ""),
        "typo": ("time", False, "no recent row has such a value of it"),
    }


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
@pytest.mark.parametrize("counter", [feature_extraction.BagOfWords, feature_extraction.TFIDF])
def test_an_absent_word_is_the_same_in_a_dictionary_and_a_frame(counter, series):
    rows, labels = tickets(900)
    model, texts = counter() | HybridQuantumClassifier(), rows["text"].tolist()
    for text, label in zip(texts[:700], labels, strict=False):
        model.learn_one(text, label)
    singly = [model.predict_one(text) for text in texts[700:]]
    assert list(model.predict_many(series(texts[700:]))) == singly
    assert (singly == labels[700:]).mean() > 0.97


def test_a_full_table_of_tokens_keeps_the_common_ones_and_takes_new_ones(monkeypatch):
    monkeypatch.setattr(embedding, "MAX_TOKENS", 3000)
    shops = np.random.default_rng(0).integers(300, size=12_000) + np.arange(12_000) // 6000 * 300
    rows = [{"shop": f"s{shop}", "id": f"e{at}"} for at, shop in enumerate(shops)]
    model = HybridQuantumClassifier()
    right = hits(model, rows, shops % 2)
    assert min(right[4000:6000].mean(), right[10_000:].mean()) > 0.97
    assert len(model._loop.state.learner.network.embedding) <= 3000


def test_fields_of_noise_are_turned_down():
    rng, rows = np.random.default_rng(1), noise(8000, n_features=1)
    chances = 1 / (1 + np.exp(-2 * rows["x0"]))
    ids = {f"id{at}": rng.integers(500, size=8000).astype(str) + "x" for at in range(8)}
    rows = rows.assign(**ids)
    model = trained(rows[:7000], rng.random(7000) < chances[:7000])
    assert (model.predict_proba_many(rows[7000:])[True] - chances[7000:]).abs().mean() < 0.04
