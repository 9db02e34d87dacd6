"""Says why labels and waiting events went unused, and which setting changes that."""

from collections.abc import Iterator

from ketflow_services.classifier.join import LabelJoin
from ketflow_services.classifier.results import Counts
from ketflow_services.settings import flag_of

Advice = tuple[str, str]
"""A cause and its remedy."""


def losses(join: LabelJoin, counts: Counts) -> Iterator[Advice]:
    """Each limit or timeout that has cost labels among these counts."""
    flag = flag_of(join.limit_reached or "max_pending_bytes")
    evicted, expired = counts["waiting", "evicted"], counts["label", "expired"]
    if evicted or expired:
        yield (
            f"more events waited for a label than {flag} allows, so a fair sample was kept "
            f"(events dropped: {evicted:,}; labels that came for dropped events: {expired:,})",
            f"raise {flag}, or set --label-timeout if some labels never come",
        )
    if count := counts["early", "evicted"]:
        yield (
            f"dropped labels that had waited longest for their event: {count:,}",
            f"check that labels and events have the same ids, or raise {join.early.binding_flag}",
        )
    if count := counts["label", "overdue"]:
        yield f"left out labels that came after --label-timeout: {count:,}", "raise it to use them"


def left_out(join: LabelJoin, counts: Counts) -> Iterator[str]:
    """At the end of a file, a line for each way in which its labels went unused."""
    totals = {
        "second labels for one event": counts["label", "repeated"] + counts["truth", "overruled"],
        "labels without an event": min(join.early.table.n_entries, counts["label", "early"]),
        "events that got no label within --label-timeout": counts["waiting", "timed_out"],
    }
    if join.default is not None:
        totals["events whose --label-timeout had not passed by the end"] = (
            join.waiting.table.n_entries
        )
    yield from (f"left out {what}: {count:,}" for what, count in totals.items() if count)
    yield from map("; ".join, losses(join, counts))
    if count := counts["waiting", "replaced"]:
        yield (
            f"labelled events that replaced an unlabelled one with their id: {count:,}; "
            "if they are late labels, --ignore the fields that they share with their events"
        )


def one_class_advice(label: object) -> Advice:
    return (
        f"every label so far is {label!r}, so there is no other class to learn or to score",
        "if only such cases are reported, set --default-label and --label-timeout",
    )


def one_class(label: object) -> str:
    return "; ".join(one_class_advice(label))
