"""Checks on the events: whether they can be read, and whether their fields are of use."""

from collections.abc import Iterator

from ketflow_services.classifier.field_presence import STRETCH
from ketflow_services.classifier.names import listed, shortened
from ketflow_services.classifier.paths import within_row
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.classifier.results import Counts, n_events, n_reported
from ketflow_services.saved.snapshot import SavedRules
from ketflow_services.selfcheck.findings import MAX_LISTED, Finding

_FEWEST_REFUSED = 5
# A model with more fields is taken to be sparse, and to have some that seldom come.
_DENSE_FIELDS = 100
_FEWEST_LEARNED = 200
_REMEDIES = {
    "too_large": "raise --max-event-bytes",
    "no_registry": "set --schema-registry",
    "unknown_schema": "check that --schema-registry is the producer's",
    "bad_features": "check --features",
    "bad_id": "check --id",
    "bad_label": "check --label",
    "bad_time": "check --time",
    "bad_weight": "check --weight",
    "empty_event": "check --features and --label",
}


def refusals(counts: Counts) -> list[tuple[str, int]]:
    """By reason, commonest first."""
    return [(reason, n) for (kind, reason), n in counts.most_common() if kind == "refused"]


def check_refusals(counts: Counts, details: dict[str, str]) -> Iterator[Finding]:
    """Late labels count for half, or they could hide that every event is refused."""
    n_refused = counts["invalid", "dead_letter"]
    n_late = n_reported(counts) - counts["event", "labelled"]
    if n_refused >= max(_FEWEST_REFUSED, n_events(counts), n_late / 2):
        reasons = refusals(counts)
        commonest, by_reason = reasons[0][0], ", ".join(f"{name}: {n:,}" for name, n in reasons)
        yield Finding(
            "events_refused",
            f"{n_refused:,} records were refused while {n_events(counts):,} events were accepted "
            f"({by_reason}); the last {commonest} was because {shortened(details[commonest], 200)}",
            _REMEDIES.get(commonest, "check the input, and what its producer writes"),
        )


def check_types(pipeline: Pipeline) -> Iterator[Finding]:
    for cause, remedy in pipeline.field_notes.current():
        yield Finding("field_unused", cause, remedy, subject=cause)


def check_fields(pipeline: Pipeline) -> Iterator[Finding]:
    """A constant or an id among other fields is usual, so it is only noted."""
    model, presence = pipeline.model, pipeline.presence
    used = model.feature_names
    unseen = presence.never_seen(used)
    if len(used) > _DENSE_FIELDS and len(unseen) < len(used):
        unseen = []
    described = model.describe()
    idle = [
        each
        for each in described["fields"]
        if not each["used"] and each["name"] not in (model.fields or ())
    ]
    idle_names = {each["name"] for each in idle}
    missing = [name for name in presence.vanished + unseen if name not in idle_names]
    if gone := [name for name in missing if _is_feature(name, pipeline.rules)]:
        yield Finding(
            "field_vanished",
            f"none of the last {STRETCH:,} events has a value for {listed(gone, MAX_LISTED)}",
            "mend the producer, or --ignore a field that has gone for good",
        )

    if len(model.classes) < 2 or described["rows_learned"] < _FEWEST_LEARNED:
        return
    by_note: dict[str, list[str]] = {}
    for each in idle:
        by_note.setdefault(each["note"], []).append(each["name"])
    whys = "; ".join(f"{listed(names, MAX_LISTED)} ({why})" for why, names in by_note.items())
    remedy = "leave such a field out with --ignore, or give it another type with --field"
    if not used and not model.fields:
        cause = f"the model can use no field{f': {whys}' if idle else ''}"
        yield Finding("field_unused", cause, "check --features, --ignore and --field")
    elif idle:
        yield Finding("fields_idle", f"the model makes no use of {whys}", remedy)


def _is_feature(name: str, rules: SavedRules) -> bool:
    """False if a setting takes it, or an object around it, out of the features."""
    return not any(
        f"{name}.".startswith(f"{in_row(path).removeprefix(f'{in_row(rules.features)}.')}.")
        for path in filter(None, (*rules.ignore, rules.id, rules.label, rules.weight))
        for in_row in (str, within_row)
    )
