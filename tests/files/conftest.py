import json

import pytest

from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.cli.options import read_options
from ketflow_services.files.process import process_file
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches
from ketflow_services.settings import Settings


@pytest.fixture
def read(tmp_path):
    """Write a file and return its rows as the events that `send` would make of them."""

    def read(content, name="data.csv", chunk_bytes=2**20, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        batches = read_batches(path, ReadOptions(**options), chunk_bytes=chunk_bytes)
        return [json.loads(event) for batch in batches for event in batch.events()]

    return read


@pytest.fixture
def predict(tmp_path):
    """Write a file and return what `ketflow run` would print for it."""

    def predict(content, name="data", **chosen):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        settings = Settings(**chosen, given=frozenset(chosen))
        pipeline = Pipeline(settings)
        batches = process_file(path, pipeline, read_options(settings, pipeline.model))
        return [line for batch, _ in batches for line in batch.predictions.messages()]

    return predict
