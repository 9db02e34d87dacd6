"""A job that format 1 left half done goes on. Never write these fixtures again."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from ketflow import Quanvolution
from ketflow_services.kafka.topics import ensure_compacted
from ketflow_services.quanvolution.sidecar import KAFKA
from ketflow_services.saved.sidecar import PART, RECEIPT
from tests.support.images import run_sidecar
from tests.support.service import Application

FOLDER = Path(__file__).with_name("fixtures") / "sidecar-v1"


def test_a_part_on_disk_is_not_made_again(tmp_path):
    shutil.copytree(FOLDER / "parts", tmp_path / ".out.npz.parts")
    progress, output = run_sidecar(FOLDER / "in.npz", tmp_path / "out.npz", chunk_images=2)
    assert (progress.resumed, progress.made) == (2, 2)
    assert output["labels"].tolist() == ["a", "b", "a", "b"]
    with np.load(FOLDER / "in.npz") as source:
        expected = Quanvolution(every_pixel=False).transform(source["images"])
    # Another CPU rounds differently.
    np.testing.assert_allclose(output["features"], expected, atol=1e-5)


@pytest.mark.parametrize("kept", ["out.npz", "memo"])
def test_a_job_keeps_to_the_filters_of_its_earlier_output_or_memo_table(tmp_path, kept):
    job = partial(run_sidecar, FOLDER / "in.npz", tmp_path / "out.npz")
    options = {"memo": tmp_path / "memo"} if kept == "memo" else {}
    _, first = job(every_pixel=False, **options)
    if kept == "memo":
        (tmp_path / "out.npz").unlink()
    progress, again = job(**options)
    np.testing.assert_array_equal(again["features"], first["features"])
    assert (progress.counts.circuits == 0) == (kept == "memo")
    assert job(force=True, every_pixel=True)[1]["fingerprint"] == Quanvolution().fingerprint


def test_the_images_in_a_receipt_are_not_sent_again(broker, application_id, tmp_path):
    with Application(broker, application_id, "kafka-python", tmp_path) as app:
        app.send([{"id": "in.npz:0"}, {"id": "in.npz:1"}])
        ensure_compacted(app.cluster, receipts := f"{app.names.events}-quanvolve")
        app.topics.write(receipts, [(FOLDER / "receipt.bin").read_bytes()], key=b"a chunk")
        where = {"bootstrap_servers": broker.bootstrap_servers, "application_id": application_id}
        run_sidecar(FOLDER / "in.npz", KAFKA, **where)
        ids = [event["id"] for event in app.topics.read_json(app.names.events)]
    assert ids == [f"in.npz:{index}" for index in range(4)]


def test_both_kinds_keep_their_bytes():
    [part] = (FOLDER / "parts").iterdir()
    for kind, path in ((PART, part), (RECEIPT, FOLDER / "receipt.bin")):
        assert kind.dumps(kind.load(path, kind.record)) == path.read_bytes()
