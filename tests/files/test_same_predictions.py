"""However a table reaches the pipeline, and however it was saved, the predictions are the same."""

import random

import polars as pl
import pytest

from ketflow_services.classifier.batch import EventBatch
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches
from ketflow_services.settings import Settings


@pytest.fixture(scope="module")
def table():
    chance, rows = random.Random(0), []
    for row in range(700):
        x = chance.gauss(0, 1000)
        rows.append(
            {
                "a_b": x,
                "ab": chance.choice([None, chance.randrange(5)]),
                "Mixed": chance.choice(["7", "0.1", "007", "high", "NA", "true"]),
                "day": f"2024-01-{1 + row // 25:02}",
                "label": chance.choice([int(x > 0)] * 4 + [None]),
            }
        )
    return pl.DataFrame(rows)


def predictions(path, *, as_events=False, chunk_bytes=2**20):
    pipeline, lines = Pipeline(Settings()), []
    for rows in read_batches(path, ReadOptions(), chunk_bytes=chunk_bytes):
        if as_events:
            batch = pipeline.process([Record(event) for event in rows.events()])
        else:
            batch = pipeline.process_batch(
                EventBatch.of_frame(rows.features, rows.ids, rows.labels)
            )
        lines += batch.predictions.messages()
    return lines


@pytest.fixture(scope="module")
def expected(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "clean.csv"
    table.write_csv(path)
    lines = predictions(path)
    assert len(set(lines)) == len(table)
    return lines


@pytest.mark.parametrize("as_events", [False, True])
def test_a_spreadsheets_copy_in_small_chunks(table, expected, tmp_path, as_events):
    copy = table.with_columns(
        pl.col("day").str.to_date().dt.strftime("%d/%m/%Y"), pl.col("Mixed").replace("0.1", "0,1")
    )
    copy = copy.select(reversed(copy.columns)).rename(lambda name: f" {name.upper()} ")
    copy.write_csv(tmp_path / "copy", separator=";", decimal_comma=True, include_bom=True)
    assert predictions(tmp_path / "copy", as_events=as_events, chunk_bytes=500) == expected


@pytest.mark.parametrize("as_events", [False, True])
def test_parquet(table, expected, tmp_path, as_events):
    table.write_parquet(tmp_path / "copy")
    assert predictions(tmp_path / "copy", as_events=as_events) == expected
