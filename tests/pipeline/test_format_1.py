"""A learner's snapshot of format 1 opens whole. Never write these fixtures again."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from ketflow_services.classifier.events import SOURCE_HEADER, Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.settings import Settings

FOLDER = Path(__file__).parents[1] / "fixtures" / "format_v1"


def restore(snapshot):
    return Pipeline.restore(snapshot, Settings(), role="learner", prediction_topic="out")


@pytest.mark.parametrize("saved_again", [False, True])
def test_it_joins_and_scores_what_follows_as_its_own_release_did(saved_again):
    """Events, labels and predictions were all waiting, so any that is lost changes a count.

    That release's own results are with its limit of 30 lifted, as the migration lifts it.
    """
    expected = json.loads((FOLDER / "learner-expected.json").read_text())
    expected |= json.loads((FOLDER / "learner-expected-no-limit.json").read_text())
    pipeline = restore((FOLDER / "learner-snapshot.bin").read_bytes())
    if saved_again:
        pipeline = restore(pipeline.snapshot())
    records = [
        Record(
            value and value.encode("latin-1"),
            topic=topic,
            offset=offset,
            headers=origin and [(SOURCE_HEADER, origin.encode())],
        )
        for topic, offset, value, origin in expected["records"]
    ]
    pipeline.process(records)
    assert sorted([*pair, n] for pair, n in pipeline.counts.items()) == expected["counts"]
    assert [pipeline.waiting, pipeline.early_labels] == expected["waiting"]
    scores = asdict(pipeline.scores.summary())
    assert scores.pop("predicted_mix") == expected["scores"].pop("predicted_mix")
    assert scores.pop("effective_n") == scores["n"]
    assert scores == pytest.approx(expected["scores"])
