"""Checks on the model: whether it has classes, can be trained, and is better than a guess."""

import math
from collections.abc import Iterator

import numpy as np

from ketflow.backends.metered import OVERSPEND
from ketflow.data.values import Label
from ketflow_services.classifier.decisions import unknown_positive
from ketflow_services.classifier.left_out import one_class_advice
from ketflow_services.classifier.names import listed, quoted
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.classifier.results import n_used
from ketflow_services.scoring.class_history import FEWEST_LABELS, ClassWindow
from ketflow_services.scoring.classes import score_key
from ketflow_services.scoring.live import WINDOW
from ketflow_services.selfcheck.findings import MAX_LISTED, Finding
from ketflow_services.selfcheck.recent import Recent

_FEWEST_FOR_ONE_CLASS = 100
# Until then, a rare class may only not have come yet.
_FEWEST_FOR_ABSENCE = 1000
# A real stream may have a run of 2,000, which only holds back a good verdict.
_FEWEST_FOR_RUN = 3000
_FEWEST_FOR_SKILL, _FEWEST_FOR_NO_SKILL = 10, 50
_STANDARD_ERRORS = 3
_MOST_EVENTS, _EXCESS_SHARE = 0.5, 0.4
_BAR_SETTINGS = "--threshold or --flag-share"


def backend_problem(failure: str, kind: str, effect: str) -> Finding:
    """Of this kind, unless the budget is the cause."""
    if OVERSPEND in failure:
        return Finding("budget_spent", f"{effect}: {failure}", "raise --budget, or drop it")
    remedy = "check --backend, --job-timeout and the provider's queue"
    return Finding(kind, f"{effect}: {failure}", remedy)


def check_training(pipeline: Pipeline, recent: Recent) -> Iterator[Finding]:
    if pipeline.frozen and not pipeline.model.classes:
        cause = "--freeze keeps a new model from learning, so every prediction is null"
        yield Finding("no_model", cause, "add --model, or let it learn")
    elif pipeline.frozen:
        remedy = "`ketflow unfreeze`, or a start without --freeze, resumes it"
        yield Finding("frozen", "the model does not follow any drift", remedy)
    elif recent.training_failure:
        effect = f"the model stays as it was (failed trainings: {recent.n_failures_in_a_row:,})"
        yield backend_problem(recent.training_failure, "training_failing", effect)


def check_classes(pipeline: Pipeline, is_last: bool) -> Iterator[Finding]:
    model, scores = pipeline.model, pipeline.scores
    classes, n_labels = scores.first_classes or model.classes, n_used(pipeline.counts)
    is_sure = is_last or n_labels >= _FEWEST_FOR_ABSENCE
    if len(classes) == 1 and n_labels and not pipeline.frozen:
        cause, remedy = one_class_advice(classes[0])
        if pipeline.rules.default_label:
            remedy = "check that the other labels come, and within --label-timeout"
        are_few = 2 * n_labels < scores.n_events - scores.n_unscored()
        if n_labels >= _FEWEST_FOR_ONE_CLASS and (is_sure or are_few):
            yield Finding("one_class", cause, remedy)
        elif len(model.classes) == 1:
            yield Finding("nothing_learned", cause, f"wait for another class; {remedy}")
    elif (is_sure or pipeline.role == "scorer") and (advice := unknown_positive(model)):
        yield Finding("positive_unseen", *advice)
    if (run := scores.unusual_run()) and run[1] >= _FEWEST_FOR_RUN:
        cause = f"the last {run[1]:,} labels are all {quoted(run[0])}, far more in a row than usual"
        yield Finding("one_class", cause, "check that the other classes' labels are still sent")


def check_skill(pipeline: Pipeline) -> Iterator[Finding]:
    """By how each class is ranked: accuracy is high for any model where one class is rare."""
    scores, windows = pipeline.scores, pipeline.scores.by_class()
    if not scores.n_labels and n_used(pipeline.counts):
        cause = "no label has met the prediction that was emitted for its event"
        yield Finding("not_scored", cause, "start a scorer, if none runs")
    if not scores.n_labels or any(_ranks_well(each) for each in windows.values()):
        return
    judged = [
        label
        for label, each in windows.items()
        if each.n_labels >= FEWEST_LABELS
        and min(each.n_own, each.n_labels - each.n_own) >= _FEWEST_FOR_NO_SKILL
    ]
    if not judged:
        cause = f"{scores.n_labels:,} labels do not yet show that it beats the class shares"
        yield Finding("too_few_labels", cause, "wait for more labels of the rarer classes")
        return
    label = min(judged, key=lambda each: windows[each].scores.support)
    window = windows[label]
    precision, rate = window.scores.average_precision, window.scores.rate
    assert precision and rate
    yield Finding(
        "no_skill",
        f"over the last {window.n_labels:,} labels it ranks no class measurably better than "
        f"chance: average precision for {quoted(label)} is {precision.value:.1%}, and a guess "
        f"gets {rate.value:.1%}",
        "unfreeze it, or load a --model that has learned these labels"
        if pipeline.frozen
        else "check that --label is right, that labels name the right events, and that --ignore "
        "and --features leave in what tells the classes apart",
    )


def check_decisions(pipeline: Pipeline) -> Iterator[Finding]:
    """A model may rank well, and still flag every event or none."""
    model, window = pipeline.model, pipeline.scores.window()
    positive = score_key(model.positive)
    if len(window.hits) == WINDOW and len(pipeline.scores.first_classes) > 1:
        truths, predicted, _ = window.labels.T
        # A class that has over half of the predictions is almost sure to be among these.
        for label in dict.fromkeys(predicted[:: WINDOW // 20].tolist()):
            share = float(np.average(predicted == label, weights=window.weights))
            if share <= _MOST_EVENTS or (label == positive and model.flag_share):
                continue
            rate = float(np.average(truths == label, weights=window.weights))
            if share - rate >= _EXCESS_SHARE:
                yield Finding(
                    "flags_most",
                    f"{share:.0%} of the last {WINDOW:,} labelled events were called "
                    f"{quoted(label)}, and {rate:.1%} were",
                    f"change {_BAR_SETTINGS}"
                    if positive is not None
                    else "check that labels come for every class, or set --default-label; "
                    "a frozen model has to learn again",
                )

    missed: list[Label] = [
        label
        for label, each in pipeline.scores.by_class().items()
        if each.n_own >= _FEWEST_FOR_NO_SKILL and not each.scores.weights[1, 1].any()
    ]
    if positive is not None and positive in missed:
        n_own = pipeline.scores.by_class()[positive].n_own
        cause = f"none of the last {n_own:,} events of class {quoted(positive)} was flagged"
        yield Finding("positive_missed", cause, "lower --threshold, or raise --flag-share")
    elif missed and positive is None:
        yield Finding(
            "class_never_predicted",
            f"recall is 0 for {listed(missed, MAX_LISTED)}, since the likeliest class is predicted",
            f"flag a rare class with --positive and {_BAR_SETTINGS}",
        )


def _ranks_well(window: ClassWindow) -> bool:
    """Mann and Whitney's test that the class's rows get higher probabilities than the others."""
    if min(window.n_own, window.n_labels - window.n_own) < _FEWEST_FOR_SKILL:
        return False
    others, own = window.scores.weights.sum(axis=1) * 1.0
    other_square, own_square = window.scores.squares.sum(axis=(1, 2))
    area = own @ (others.cumsum() - others / 2) / (own.sum() * others.sum())
    error = math.sqrt((own_square / own.sum() ** 2 + other_square / others.sum() ** 2) / 12)
    return bool(area > 0.5 + _STANDARD_ERRORS * error)
