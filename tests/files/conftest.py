import json

import pytest

from ketflow_services.files.read_options import ReadOptions
from ketflow_services.files.reader import read_batches


@pytest.fixture
def read(tmp_path):
    """Write a file and return its rows as the events that `send` would make of them."""

    def read(content, name="data.csv", chunk_bytes=2**20, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        batches = read_batches(path, ReadOptions(**options), chunk_bytes=chunk_bytes)
        return [json.loads(event) for batch in batches for event in batch.events()]

    return read
