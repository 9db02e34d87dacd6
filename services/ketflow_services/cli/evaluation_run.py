"""Plays a file to ketflow and the baselines, and refuses scores that would mislead."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from ketflow.data.values import Label
from ketflow.errors import InputError
from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.classifier.decisions import unknown_positive
from ketflow_services.classifier.field_notes import FieldNotes
from ketflow_services.classifier.left_out import one_class
from ketflow_services.classifier.models import match_fields, open_model
from ketflow_services.classifier.names import listed
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.cli.compilation import load_kernels
from ketflow_services.cli.options import read_options
from ketflow_services.cli.planning import check_file_plan
from ketflow_services.cli.terminal import note, printable
from ketflow_services.evaluation.baselines import make_baseline
from ketflow_services.evaluation.contender import PipelineContender
from ketflow_services.evaluation.decision_rule import DecisionRule
from ketflow_services.evaluation.evaluation import Contender, Evaluation
from ketflow_services.evaluation.protocol import Protocol, Rows
from ketflow_services.evaluation.run_setup import RunSetup
from ketflow_services.evaluation.stream import FileStream
from ketflow_services.evaluation.summary import Summary
from ketflow_services.files.notes import name_of
from ketflow_services.scoring.classes import class_name, score_keys
from ketflow_services.settings import Settings


def evaluate_file(
    file: Path, settings: Settings, protocol: Protocol, baselines: list[str]
) -> tuple[Summary, Evaluation, PipelineContender]:
    model = open_model(settings)
    known_classes, setup = model.classes, RunSetup.of(settings, model)
    check_file_plan(file, model, partial(_play, file, settings, protocol, []))
    evaluation, ketflow, stream = _play(file, settings, protocol, baselines, model)
    _require_scores(evaluation, settings, model.classes)
    if known_classes:
        _compare_labels(evaluation, known_classes, is_frozen=settings.freeze)
    if problem := unknown_positive(model):
        note("; ".join(problem))
    name = printable(name_of(Path(file.name)))
    return Summary.of(name, setup, evaluation, ketflow, stream.n_unusable), evaluation, ketflow


def _play(
    file: Path,
    settings: Settings,
    protocol: Protocol,
    baselines: list[str],
    model: HybridQuantumClassifier,
) -> tuple[Evaluation, PipelineContender, FileStream]:
    # The stream gives the default labels, so that every learner gets the same.
    own = replace(settings, label_timeout=None, default_label=None)
    ketflow = PipelineContender(Pipeline(own, model, best_effort=False))
    options = replace(read_options(settings, model), needs_label=True)
    stream = FileStream(file, options, settings)
    parts = iter(stream)
    first = list(islice(parts, 1))  # a table's header spells the declared fields
    if stream.table:
        match_fields(model, stream.table.columns, stream.table.types)
    contenders: dict[str, Contender] = {"ketflow": ketflow}
    for name in baselines:
        contenders[name] = baseline = make_baseline(name, settings.seed, model.fields)
        baseline.rule = DecisionRule.of(model)
    evaluation = Evaluation(
        contenders, protocol, known_classes=model.classes, positive=model.positive
    )
    _feed(stream, chain(first, parts), evaluation, ketflow.pipeline.field_notes)
    return evaluation, ketflow, stream


def _feed(
    stream: FileStream,
    parts: Iterable[Rows],
    evaluation: Evaluation,
    field_notes: FieldNotes,
) -> None:
    # A refreshing thread would be counted in the learners' CPU time.
    with Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        disable=not sys.stderr.isatty(),
    ) as progress:
        task = progress.add_task("Reading", total=None)
        for rows in parts:
            if not evaluation.n_rows:
                load_kernels()  # after the header has been checked, and before anything is timed
            evaluation.feed(rows)
            stream.notes.add_all(field_notes.take())
            done, text = stream.done, f"{evaluation.n_rows:,} rows"
            total = None if done is None else 1
            progress.update(task, description=text, completed=done, total=total, refresh=True)
    stream.notes.add_all(field_notes.take(is_last=True))


def _require_scores(evaluation: Evaluation, settings: Settings, classes: Sequence[Label]) -> None:
    if not evaluation.n_rows:
        raise InputError("the file has no rows")
    if not evaluation.n_labelled:
        raise InputError(f"no row has a label in {settings.label!r}; name the label with --label")
    if not evaluation.n_scored:
        raise InputError(
            f"none of the {evaluation.n_rows:,} rows is scored: scoring starts once a label has "
            f"been given, and the protocol is {evaluation.describe()}"
        )
    if len({*evaluation.supports, *score_keys(classes)}) == 1:
        raise InputError(one_class(*evaluation.supports))


def _compare_labels(evaluation: Evaluation, classes: Sequence[Label], *, is_frozen: bool) -> None:
    """Say why a loaded model scores badly on labels that are spelled otherwise than its classes."""
    known = set(score_keys(classes))
    unknown = [(label, n) for label, n in evaluation.supports.items() if label not in known]
    n_rows = sum(n for _, n in unknown)
    theirs = listed(sorted({class_name(label) for label, _ in unknown}), 20)
    ours = listed(list(map(class_name, classes)), 20)
    message = f"the file's labels {theirs} are not the model's, which are {ours}"
    if n_rows == evaluation.n_scored and is_frozen:
        raise InputError(f"{message}, so no prediction can be right; spell them alike")
    if n_rows == evaluation.n_scored:
        note(f"{message}, so they are learned as new classes")
    elif n_rows and is_frozen:
        note(f"{message}, so these rows count as wrong: {n_rows:,}")
