"""What the text of a label means, and that no class is taken for a missing label in silence."""

import io
import json

import polars as pl
import pytest

from ketflow import HybridQuantumClassifier
from ketflow.errors import InputError
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.settings import Settings
from tests.support.command import ketflow

MARKS = ["", "?", "NaN", "null", "NULL", "#N/A", "\\N", "<NA>"]
WORDS = ["NA", "Na", "N/A", "NAT", "INF", "."]


@pytest.fixture(params=[1, 2**20], ids=["line by line", "whole"])
def labels(read, request):
    def labels_of(cells, **options):
        text = "x,label\n" + "".join(f"0,{cell}\n" for cell in cells)
        return [row["label"] for row in read(text, chunk_bytes=request.param, **options)]

    return labels_of


def test_labels_take_their_json_type(labels):
    found = labels(["1", "1.0", "1.", "2.5", "TRUE", "007", "03.1", " ok ", "none", "-", "1e400"])
    expected = [1, 1, 1, 2.5, True, "007", "03.1", "ok", "none", "-", "1e400"]
    assert [(type(each), each) for each in found] == [(type(each), each) for each in expected]


def test_marks_are_no_label_in_a_cell(labels, caplog):
    assert labels([*MARKS, "ok"]) == [None] * len(MARKS) + ["ok"]
    assert caplog.text == ""


@pytest.mark.parametrize("name", ["?", "nan", "null", "NA"])
def test_a_dictionary_or_an_event_has_nulls_so_any_text_is_a_class(name):
    model, pipeline = HybridQuantumClassifier(), Pipeline(Settings())
    for label in (None, " ", name):
        model.learn_one({"x": 0}, label)
        pipeline.process([Record(json.dumps({"x": 0, "label": label}).encode())])
    assert model.classes == pipeline.model.classes == (name,)


@pytest.mark.parametrize("word", WORDS)
def test_a_word_among_numbers_or_booleans_is_no_label(labels, caplog, word):
    assert labels(["1", word, "0", "true"]) == [1, None, 0, True]
    assert caplog.text == ""


@pytest.mark.parametrize("word", WORDS)
@pytest.mark.parametrize(("cells", "line"), [("{} ? EU", 2), ("EU EU {}", 4), ("1 {} 2 EU", 3)])
def test_a_word_beside_a_class_in_text_needs_a_choice(labels, word, cells, line):
    cells = cells.format(word).split()
    with pytest.raises(InputError, match=rf"'{word}' \(line {line}\).*--na-label class or"):
        labels(cells)
    assert labels(cells, na_label="class")[line - 2] == word
    assert labels(cells, na_label="missing")[line - 2] is None


def test_a_word_before_any_other_label_is_noted(labels, caplog):
    assert labels(["NA", "NA"]) == [None, None]
    (note,) = caplog.messages
    assert "'NA' (line 2) is read as missing; --na-label class" in note


def test_parquet_has_nulls_so_a_word_is_a_class(read):
    data = io.BytesIO()
    pl.DataFrame({"x": [1, 2, 3, 4], "label": ["NA", "EU", None, "?"]}).write_parquet(data)
    assert [row["label"] for row in read(data.getvalue())] == ["NA", "EU", None, "?"]
    chosen = read(data.getvalue(), na_label="missing")
    assert [row["label"] for row in chosen] == [None, "EU", None, None]


def test_the_flag_reaches_the_reader():
    result = ketflow("run", "-", "--na-label", "class", input="x,label\n1,EU\n2,NA\n3,EU\n")
    assert set(json.loads(result.stdout.splitlines()[-1])["probabilities"]) == {"EU", "NA"}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["Fraud", "fraud"], "labels 'Fraud' and 'fraud' are read as two classes"),
        (["0", "None", "1"], "the label 'None' (line 3) is text among numbers"),
    ],
)
def test_a_doubtful_class_is_noted(labels, caplog, cells, message):
    labels(cells)
    (note,) = caplog.messages
    assert message in note
