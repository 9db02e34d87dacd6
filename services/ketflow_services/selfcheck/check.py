"""The self-check as a whole."""

from collections.abc import Iterator
from operator import attrgetter

from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.selfcheck.events import check_fields, check_refusals, check_types
from ketflow_services.selfcheck.findings import Finding
from ketflow_services.selfcheck.labels import check_first_label, check_flow, check_joins
from ketflow_services.selfcheck.model import (
    check_classes,
    check_decisions,
    check_skill,
    check_training,
)
from ketflow_services.selfcheck.recent import Recent


def self_check(pipeline: Pipeline, recent: Recent, *, is_last: bool = False) -> list[Finding]:
    """What holds now, gravest first. `is_last` says that the input has ended."""
    return sorted(_findings(pipeline, recent, is_last), key=attrgetter("rank"))


def _findings(pipeline: Pipeline, recent: Recent, is_last: bool) -> Iterator[Finding]:
    yield from check_refusals(
        recent.counts if is_last else recent.by_records, recent.refusal_details
    )
    yield from check_fields(pipeline)
    yield from check_classes(pipeline, is_last)
    if not is_last:  # A file's reader has said these as it went.
        yield from check_types(pipeline)
    if pipeline.role == "scorer":
        return
    yield from check_first_label(pipeline, is_last)
    yield from check_joins(pipeline, recent.counts if is_last else recent.by_labels)
    yield from check_training(pipeline, recent)
    yield from check_skill(pipeline)
    yield from check_decisions(pipeline)
    if not is_last:
        yield from check_flow(pipeline, recent)
