"""`ketflow run`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ketflow.errors import InputError
from ketflow_services.cli.options import InputFile, check_output, read_options, with_settings
from ketflow_services.cli.terminal import exit_on_sigterm, note, printable
from ketflow_services.settings import Settings

if TYPE_CHECKING:
    from ketflow_services.classifier.pipeline import Pipeline
    from ketflow_services.selfcheck.recent import Recent

_FINAL_NOTES = ("fields_idle", "class_never_predicted")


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
    from ketflow_services.cli.planning import check_file_plan, rehearse_run
    from ketflow_services.files.process import process_file
    from ketflow_services.selfcheck.recent import Recent

    exit_on_sigterm()
    pipeline = Pipeline(settings, best_effort=False)
    check_file_plan(file, pipeline.model, partial(rehearse_run, file, settings))
    options = read_options(settings, pipeline.model)
    recent, n_failures = Recent(), 0
    try:
        with (
            announcing_compilation() if sys.stderr.isatty() else nullcontext(),
            _appending(dead_letters) as write_dead_letter,
            _appending(alerts) as write_alert,
        ):
            for batch, lines in process_file(file, pipeline, options):
                recent.add(batch)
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
        if n_failures > max(1, recent.n_failures_in_a_row):
            note(f"failed trainings: {n_failures:,}")
        _sum_up(pipeline, recent, dead_letters)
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


def _sum_up(pipeline: "Pipeline", recent: "Recent", dead_letters: Path | None) -> None:
    """Say what was left out, and what the self-check finds. A sound run says nothing."""
    from ketflow_services.classifier.left_out import left_out
    from ketflow_services.selfcheck.check import self_check

    counts = pipeline.counts
    if not counts.total():
        note("the file has no rows")
        return
    unusable = counts["invalid", "dead_letter"]
    where = f"see {dead_letters}" if dead_letters else "see above"
    if unusable and unusable < counts.total():
        note(f"left out unusable events ({where}): {unusable:,}")
    if refused := counts["truth", "refused"]:
        note(f"left out labels of one class too many ({where}): {refused:,}")
    for message in left_out(pipeline.join, counts):
        note(message)
    for finding in self_check(pipeline, recent, is_last=True):
        if finding.is_problem or finding.kind in _FINAL_NOTES:
            note(str(finding))
    if unusable == counts.total():
        raise InputError(f"none of the {unusable:,} lines is a usable event; {where}")
