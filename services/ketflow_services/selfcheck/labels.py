"""Checks on the labels: whether they are found, join their events and go on coming."""

from collections.abc import Iterator

from ketflow_services.classifier.left_out import losses
from ketflow_services.classifier.names import listed, quoted
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.classifier.results import Counts, n_events, n_reported, n_used
from ketflow_services.selfcheck.findings import MAX_LISTED, Finding
from ketflow_services.selfcheck.recent import Recent

_FEWEST_EVENTS = 20
_FEWEST_LABELS = 50
# A class of 0.2% is missing from this many events once in 22,000 times.
_FEWEST_TIMEOUTS = 5000
_USUAL_LOSS = 0.1
_MISSED_REPORTS = 20
_LABEL_SETTINGS = "check the labels' producer, --label and --label-topic"


def check_first_label(pipeline: Pipeline, is_last: bool) -> Iterator[Finding]:
    """Labels may be days late, so their absence alone is no problem until the input ends."""
    counts, rules, search = pipeline.counts, pipeline.rules, pipeline.label_search
    has_model, events = bool(pipeline.model.classes), n_events(counts)
    if not events or (pipeline.frozen and not has_model):
        return
    none_in = f"none of {events:,} events has a label in {quoted(rules.label)}"
    if search.likely:
        hint = f"{quoted(search.likely)} looks like the label, so pass it as --label"
    elif search.candidates:
        fields = listed(search.candidates, MAX_LISTED)
        hint = f"name the label with --label (fields with few values: {fields})"
    else:
        hint = "name the label with --label"

    if not n_reported(counts) and not pipeline.frozen:
        n_timeouts = counts["waiting", "timed_out"] + counts["waiting", "defaulted"]
        expects_late = rules.label_timeout or pipeline.topics.labels
        # Among the features, a name such as "class" may well be a feature's.
        within, _, name = (search.likely or "").partition(f"{rules.features}.")
        may_be_feature = search.has_ids and not within and name != rules.label
        has_sign = (search.likely and not may_be_feature) or (
            search.n_records and not search.has_ids and not has_model
        )
        if is_last:
            if not has_model and not rules.default_label:
                cause = f"no row has a label in {quoted(rules.label)}, so every prediction is null"
                yield Finding("no_label", cause, f"{hint}, or load a model with --model")
            return
        if n_timeouts >= (_FEWEST_TIMEOUTS if rules.default_label else _FEWEST_LABELS):
            cause = f"{none_in}, and {n_timeouts:,} have reached --label-timeout without one"
            yield Finding("no_label", cause, f"{hint}, or check --label-topic")
            return
        if has_sign and not expects_late and events >= _FEWEST_EVENTS:
            lack = "" if search.has_ids else ", or an id that a late label could name"
            yield Finding("no_label", none_in + lack, hint)
            return

    if not n_used(counts) and not is_last:
        kind = "not_scored" if has_model else "nothing_learned"
        if rules.default_label:
            cause = f"{pipeline.waiting:,} events wait for --label-timeout, and are learned then"
            yield Finding(kind, cause, f"wait for the first {rules.label_timeout} to pass")
        else:
            remedy = "wait, if labels come late" + ("" if n_reported(counts) else f"; else {hint}")
            yield Finding(kind, f"{pipeline.waiting:,} events wait for their label", remedy)


def check_joins(pipeline: Pipeline, counts: Counts) -> Iterator[Finding]:
    """Labels that only come before their events leave their store as those events come."""
    n_early, n_labels = counts["label", "early"], n_reported(counts)
    n_stranded = min(n_early, pipeline.early_labels, pipeline.waiting)
    could_have_joined = n_events(counts) or not n_used(pipeline.counts)
    is_most = n_early >= (1 - _USUAL_LOSS) * n_labels
    if n_stranded >= _FEWEST_LABELS and is_most and could_have_joined:
        yield Finding(
            "labels_unjoined",
            f"{n_early:,} of {n_labels:,} labels name no event, while {pipeline.waiting:,} events "
            "wait for a label",
            "check that --id, or the record's key, is the same in both; "
            "labels of events from before --start-from never join",
        )
    if (n_refused := counts["truth", "refused"]) > _USUAL_LOSS * n_used(counts):
        yield Finding(
            "too_many_classes",
            f"{n_refused:,} of {n_used(counts):,} labels were left out, since the model has its "
            f"limit of {len(pipeline.model.classes):,} classes",
            "check that --label is the right field",
        )


def check_flow(pipeline: Pipeline, recent: Recent) -> Iterator[Finding]:
    """For a stream that goes on. At the end of a file, the totals say this."""
    scores, counts = pipeline.scores, pipeline.counts
    n_defaults, n_given = recent.n_defaults_in_a_row, counts["waiting", "defaulted"]
    n_real = n_used(counts) - n_given
    if scores.labels_have_stopped():
        cause = f"none of the last {scores.n_unscored():,} events has been scored"
        remedy = _LABEL_SETTINGS + (", and that scorers run" if pipeline.role == "learner" else "")
        if pipeline.frozen:
            yield Finding("not_scored", cause, remedy)
        else:
            yield Finding("labels_stopped", f"{cause}, which is far more than usual", remedy)
    elif n_real >= _MISSED_REPORTS and n_defaults * n_real > _MISSED_REPORTS * n_given > 0:
        cause = f"the last {n_defaults:,} events all got --default-label, far more than usual"
        yield Finding("labels_stopped", cause, _LABEL_SETTINGS)

    lost, labels = recent.by_records, recent.by_labels
    for pair in (("label", "overdue"), ("label", "expired")):  # There are always a few.
        is_many = labels[pair] > _USUAL_LOSS * max(n_reported(labels), _FEWEST_LABELS)
        lost[pair] = labels[pair] if is_many else 0
    for cause, remedy in losses(pipeline.join, lost):
        yield Finding("labels_dropped", cause, remedy, subject=remedy)
