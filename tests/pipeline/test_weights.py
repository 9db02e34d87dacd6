"""`--weight`, in events and in tables."""

import json

import polars as pl
import pytest

from ketflow import HybridQuantumClassifier
from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.settings import Settings
from tests.support.command import ketflow
from tests.support.events import as_records, labelled_events

EVENTS = list(labelled_events(100))
ROWS, LABELS = [each["features"] for each in EVENTS], [each["label"] for each in EVENTS]
WEIGHTS = [(5.0, 0.5, 0.0, 1.0)[at % 4] for at in range(100)]
FRAME = pl.DataFrame(ROWS).with_columns(W=pl.Series(WEIGHTS))
SETTINGS = Settings(block_size=20, weight="w")


def probe(model):
    return model.predict_proba_one({"x": 0.2})


@pytest.fixture(scope="module")
def expected():
    weighted, plain = (HybridQuantumClassifier(block_size=20) for _ in "12")
    weighted.process_many(ROWS, LABELS, WEIGHTS)
    plain.process_many(ROWS, LABELS)
    assert probe(weighted) != probe(plain)
    return probe(weighted)


@pytest.mark.parametrize("form", ["beside", "among", "table"])
def test_the_weight_is_the_librarys_and_is_no_feature(form, expected):
    pipeline, pairs = Pipeline(SETTINGS), zip(EVENTS, WEIGHTS, strict=True)
    if form == "table":
        pipeline.process_batch(EventBatch.of_frame(FRAME, range(100), LABELS, weight="w"))
    elif form == "beside":
        pipeline.process(as_records(event | {"w": w} for event, w in pairs))
    else:
        pipeline.process(
            as_records({**e["features"], "w": w, "label": e["label"]} for e, w in pairs)
        )
    assert probe(pipeline.model) == expected
    assert not {"w", "W"} & {each["name"] for each in pipeline.model.describe()["fields"]}


def test_the_weight_waits_with_its_event():
    pipeline, reference = Pipeline(SETTINGS), HybridQuantumClassifier(block_size=20)
    pipeline.process(as_records({"id": at, **ROWS[at], "w": WEIGHTS[at]} for at in range(100)))
    pipeline.process(as_records({"id": at, "label": LABELS[at], "w": 9} for at in range(100)))
    reference.process_many(ROWS * 2, [None] * 100 + LABELS, [1] * 100 + WEIGHTS)
    assert probe(pipeline.model) == probe(reference)


@pytest.mark.parametrize("weight", [-1, 1e16, "heavy", True, [1]])
def test_a_bad_weight_is_a_dead_letter(weight):
    events = [{"x": 1, "w": weight, "label": "a"}, {"x": 1, "w": "2.5"}, {"x": 1, "w": None}]
    batch = Pipeline(SETTINGS).process(as_records(events))
    assert [each.reason for each in batch.dead_letters] == ["bad_weight"]
    assert list(batch.predictions.sources) == [1, 2]


def test_the_commands_take_weights_and_defaults_from_a_table():
    table = "x,w,label\n1,2,a\n2,-1,a\n3,1,\n4,,a\n"
    flags = ["-", "--weight", "w", "--default-label", "b"]
    result = ketflow("run", *flags, input=table)
    answers = list(map(json.loads, result.stdout.splitlines()))
    assert [each["id"] for each in answers] == [0, 2, 3]
    assert set(answers[-1]["probabilities"]) == {"a", "b"}
    assert '"reason":"bad_weight"' in result.stderr and '"line":3' in result.stderr
    result = ketflow("evaluate", *flags, "--baselines=none", input=table)
    assert result.returncode == 0 and "line 3 is left out: a weight" in result.stderr
