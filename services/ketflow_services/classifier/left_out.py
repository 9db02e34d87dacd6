"""Words for what a file held and the pipeline could not use."""

from collections.abc import Iterator

from ketflow_services.classifier.results import Counts


def labels_left_out(counts: Counts, n_early: int) -> Iterator[str]:
    """A line for each way in which labels were lost. `n_early` still wait for their event."""
    totals = {
        "second labels for one event": counts["label", "repeated"] + counts["truth", "overruled"],
        "labels without an event": n_early + counts["early", "evicted"],
        "labels later than --max-pending allows": counts["label", "expired"],
    }
    for what, count in totals.items():
        if count:
            yield f"left out {what}: {count:,}"
    if count := counts["waiting", "replaced"]:
        yield (
            f"labelled events that replaced an unlabelled one with their id: {count:,}; "
            "if they are late labels, --ignore their other fields"
        )
