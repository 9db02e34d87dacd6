"""`ketflow evaluate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ketflow.errors import InputError
from ketflow_services.cli.options import InputFile, check_output, with_settings
from ketflow_services.cli.terminal import exit_on_sigterm, note
from ketflow_services.settings import Settings


@with_settings("events", "files", "model", "decisions", "backend", "limits", without="explain")
def evaluate(
    file: InputFile,
    settings: Settings,
    label_delay: Annotated[
        int, typer.Option(min=0, help="Give each label this many rows late, as River's delay does.")
    ] = 0,
    label_batch: Annotated[
        int, typer.Option(min=1, help="Give labels only after every this many rows.")
    ] = 1,
    labelled_share: Annotated[
        float, typer.Option(help="Give only this share of the labels, 0 to 1. All rows are scored.")
    ] = 1.0,
    warm_up: Annotated[int, typer.Option(min=0, help="Do not score this many first rows.")] = 0,
    baselines: Annotated[
        str, typer.Option(help="Which to score beside ketflow, with commas; or none.")
    ] = "majority,no-change,linear,arf",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report here.")] = None,
) -> None:
    """Score ketflow and baselines on a file: each row is predicted before it is learned."""
    check_output(report, inputs=[file, settings.model])
    if not 0 <= labelled_share <= 1:
        raise InputError(f"--labelled-share must be from 0 to 1 (it is {labelled_share})")
    if settings.max_pending and label_delay + label_batch > settings.max_pending:
        raise InputError(
            f"labels would come later than the {settings.max_pending:,} events that are kept "
            "for them; raise --max-pending"
        )
    import msgspec

    from ketflow.saved.container import atomic_write
    from ketflow_services.cli.evaluation_run import evaluate_file
    from ketflow_services.cli.score_tables import print_summary
    from ketflow_services.evaluation.protocol import Protocol

    exit_on_sigterm()
    protocol = Protocol(label_delay, label_batch, labelled_share, warm_up, settings.seed)
    names = [name for name in baselines.lower().replace(",", " ").split() if name != "none"]
    summary, evaluation, ketflow = evaluate_file(file, settings, protocol, names)
    if as_json:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
    else:
        print_summary(summary)
    if report:
        from ketflow_services.evaluation.report import render_report

        with atomic_write(report) as output:
            output.write(render_report(summary, evaluation, ketflow).encode())
        note(f"wrote {report}")
