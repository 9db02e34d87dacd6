"""A model of format 1 whose categories were dense inputs, dates among them."""

import json
from pathlib import Path

import numpy as np
import pytest

from ketflow import HybridQuantumClassifier
from ketflow.data.columns import Kind

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_v1"
ROWS, LABELS, CHANCES = zip(
    *map(json.loads, (FIXTURES / "categories.jsonl").read_text().splitlines()), strict=True
)


@pytest.fixture
def model():
    return HybridQuantumClassifier.load(FIXTURES / "categories.ketflow")


def test_it_gives_the_probabilities_that_it_gave(model):
    for each in (model, HybridQuantumClassifier.from_bytes(model.to_bytes())):
        found = [shares["late"] for shares in each.predict_proba_many(ROWS)]
        assert found == pytest.approx(CHANCES, abs=0.001)


def test_it_keeps_its_memory_and_its_open_block(model):
    assert (len(model._loop.state.learner.replay), model.describe()["rows_learned"]) == (2000, 2150)
    assert set(model.feature_names) == {"Shop", "amount", "count", "day", "zip"}


def test_it_forgets_no_category_as_it_goes_on_learning(model):
    model._loop.state.parameters.replay = 0  # which would soon teach them again
    model.learn_many([row | {"new": 1} for row in ROWS[:250]], LABELS[:250])  # makes it refit
    assert not any(
        each.column.kind == Kind.CATEGORY
        for each in model._loop.state.learner.network.encoder.inputs
    )
    assert np.equal(model.predict_many(ROWS[250:]), LABELS[250:]).mean() > 0.98


def test_it_learns_words(model):
    labels = np.random.default_rng(0).choice(["late", "ok"], 2000).tolist()
    rows = [{"note": f"number {at} was {label}"} for at, label in enumerate(labels)]
    model.learn_many(rows[:1800], labels[:1800])
    assert model.predict_many(rows[1800:]) == labels[1800:]
