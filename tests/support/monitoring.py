"""A monitored pipeline, and ways to read what it serves."""

import shutil
import time
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.monitoring.telemetry import Telemetry
from ketflow_services.settings import Settings
from tests.support.events import as_records, labelled_events
from tests.support.workers import SEARCH_PATH


def program(name):
    """An outside program's path. Without it, the test is skipped."""
    return shutil.which(name, path=SEARCH_PATH) or pytest.skip(f"`{name}` is not installed")


def get(url, **headers):
    """The status and the body."""
    try:
        with build_opener(ProxyHandler({})).open(
            Request(url, headers=headers), timeout=30
        ) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def eventually(check, seconds=120):
    """Repeat the check until it neither fails nor finds the server down."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return check()
        except (AssertionError, OSError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


class Scrape:
    """One answer of /metrics."""

    def __init__(self, text):
        self.text = text
        self.samples = [s for each in text_string_to_metric_families(text) for s in each.samples]

    def by(self, name, label):
        return {s.labels[label]: s.value for s in self.samples if s.name == f"ketflow_{name}"}

    def __call__(self, name, **labels):
        """The sum of the samples with these labels, or None if there is none."""
        found = [
            sample.value
            for sample in self.samples
            if sample.name == f"ketflow_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(found) if found else None


class Service:
    """A pipeline that reports its batches, as `serve` has it."""

    def __init__(self, role="all", **settings):
        self.pipeline = Pipeline(Settings(**settings), role=role)
        self.telemetry = Telemetry(role)
        self.telemetry.watch(self.pipeline)
        self.telemetry.set_state("active")
        self._offset = 0

    def feed(self, events, batch_size=500):
        records = as_records(events, start=self._offset)
        self._offset += len(records)
        batches = []
        for start in range(0, len(records), batch_size):
            batches.append(self.pipeline.process(records[start : start + batch_size]))
            self.telemetry.record(batches[-1])
        return batches


def shifted_events(count, feature="amount", shift=0.0, seed=0):
    """Labelled events whose `noise` has another name, and is moved by `shift`."""
    for event in labelled_events(count, seed):
        event["features"][feature] = event["features"].pop("noise") + shift
        yield event
