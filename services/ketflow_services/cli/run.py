"""`ketflow run`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ketflow.errors import InputError
from ketflow_services.cli.options import InputFile, check_output, read_options, with_settings
from ketflow_services.cli.terminal import exit_on_sigterm, note, printable
from ketflow_services.settings import Settings

if TYPE_CHECKING:
    from ketflow_services.classifier.pipeline import Pipeline


@with_settings("events", "files", "model", "decisions", "backend", "limits")
def run(
    file: InputFile,
    settings: Settings,
    save: Annotated[Path | None, typer.Option(help="Save the model here at the end.")] = None,
    dead_letters: Annotated[
        Path | None, typer.Option(help="Append unusable events here, not to standard error.")
    ] = None,
    alerts: Annotated[
        Path | None, typer.Option(help="Append drift alerts here, not to standard error.")
    ] = None,
) -> None:
    """Print a JSON prediction for each row of a file, and learn from the labels."""
    if sys.__stdout__ is None:
        raise InputError("standard output is closed")
    check_output(save, inputs=[file])
    for log in (dead_letters, alerts):
        check_output(log, inputs=[file, settings.model], appended=True)
        if log and save and log.resolve() == save.resolve():
            raise InputError(f"{save} cannot hold both the model and messages")
    from ketflow_services.classifier.pipeline import Pipeline
    from ketflow_services.cli.compilation import announcing_compilation
    from ketflow_services.files.process import process_file

    exit_on_sigterm()
    pipeline = Pipeline(settings)
    options = read_options(settings, pipeline.model)
    n_failures = 0
    try:
        with (
            announcing_compilation() if sys.stderr.isatty() else nullcontext(),
            _appending(dead_letters) as write_dead_letter,
            _appending(alerts) as write_alert,
        ):
            for batch, lines in process_file(file, pipeline, options):
                for letter in batch.dead_letters:
                    write_dead_letter(letter.encode(lines[letter.source]))
                for alert in batch.alerts:
                    write_alert(alert.encode())
                for failure in filter(None, (each.failure for each in batch.trainings)):
                    if not n_failures:
                        note(f"a training failed, and the model stays as it was: {failure}")
                    n_failures += 1
                sys.stdout.buffer.writelines(batch.predictions.parts())
                sys.stdout.buffer.flush()
        if n_failures > 1:
            note(f"failed trainings: {n_failures:,}")
        _sum_up(pipeline, settings, dead_letters)
    except BaseException:
        if save:
            note(f"the run did not finish, so {save} is not written")
        raise
    if save:
        pipeline.model.save(save)


@contextmanager
def _appending(path: Path | None) -> Iterator[Callable[[bytes], object]]:
    """A writer of JSON lines to the file, or else to standard error."""
    if path is not None:
        with path.open("ab", buffering=0) as file:
            yield lambda message: file.write(message + b"\n")
    elif sys.stderr.isatty():
        yield lambda message: print(printable(message.decode()), file=sys.stderr)
    else:
        yield lambda message: typer.echo(message, err=True)


def _sum_up(pipeline: "Pipeline", settings: Settings, dead_letters: Path | None) -> None:
    """Say what was left out. A run in which nothing was, says nothing."""
    from ketflow_services.classifier.left_out import left_out, one_class

    counts = pipeline.counts
    unusable = counts["invalid", "dead_letter"]
    where = f"see {dead_letters}" if dead_letters else "see above"
    if unusable and unusable == counts.total():
        raise InputError(f"none of the {unusable:,} lines is a usable event; {where}")
    if unusable:
        note(f"left out unusable events ({where}): {unusable:,}")
    if refused := counts["truth", "refused"]:
        note(
            f"left out labels of one class too many ({where}): {refused:,}; "
            "is --label the right column?"
        )
    for message in left_out(pipeline.join, counts):
        note(message)
    if pipeline.scores.has_one_class and not pipeline.frozen:
        note(one_class(pipeline.scores.first_classes[0]))
    if not counts.total():
        note("the file has no rows")
    elif pipeline.frozen and not pipeline.model.classes:
        note("--freeze keeps a new model from learning, so every prediction is null; add --model")
    elif counts["event", "unlabelled"] and not (pipeline.model.classes or settings.default_label):
        note(
            f"no row has a label in {settings.label!r}, so every prediction is null; "
            "name the label with --label, or load a model with --model"
        )
