"""The window of recent records, by which a problem clears."""

import pytest

from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.selfcheck.recent import Recent
from ketflow_services.settings import Settings
from tests.support.events import as_records, labelled_events, unlabelled


@pytest.mark.parametrize("sizes", [[1500], [300, 1200], [450, 450, 600], [50] * 30])
def test_what_happened_1500_records_ago_is_not_recent_however_they_were_batched(sizes):
    pipeline, recent, events = Pipeline(Settings()), Recent(), list(labelled_events(1600))
    recent.add(pipeline.process(as_records(unlabelled(events[:100]))))
    assert recent.by_records["event", "unlabelled"] == 100
    at = 100
    for size in sizes:
        recent.add(pipeline.process(as_records(events[at : at + size])))
        at += size
    assert recent.by_records["event", "unlabelled"] == 0
    assert recent.by_records["event", "labelled"] >= 500
