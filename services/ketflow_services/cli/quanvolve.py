"""`ketflow quanvolve`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ketflow.errors import InputError
from ketflow_services.cli.options import with_settings
from ketflow_services.cli.terminal import note
from ketflow_services.settings import Settings

if TYPE_CHECKING:
    from ketflow_services.quanvolution.job import JobProgress

SOME_SKIPPED = 3
"""The exit status when the output is whole, but some images could not be used."""

Images = Annotated[
    Path,
    typer.Argument(
        help="A folder of PNG, JPEG or TIFF (sub-folders are labels), a .npy or a .npz."
    ),
]


@with_settings(
    *("images", "filters", "seed", "backend", "job", "http"),
    *("kafka", "input_topic", "partitions", "id", "label", "features"),
    without="gradient",
)
def quanvolve(
    images: Images,
    settings: Settings,
    out: Annotated[
        Path,
        typer.Option(help="A .npz or .zarr of feature maps, a .parquet of pooled rows, or kafka."),
    ],
    force: Annotated[
        bool, typer.Option("--force", help="Replace another bank's file, or take over its topic.")
    ] = False,
) -> None:
    """Turn images into quantum features. Run it again to resume."""
    from ketflow_services.quanvolution.sidecar import Sidecar

    sidecar = Sidecar(images, out, settings, force)
    with _reporter(len(sidecar.source), settings) as report:
        total = sidecar.run(report)
    if not total.made + total.resumed:
        raise InputError(f"none of the {total.images:,} images could be used")
    counts = total.counts
    shape = "x".join(map(str, sidecar.task.shape))
    labelled = any(label is not None for label in sidecar.source.labels)
    kind = "images" if labelled else "unlabelled images"
    note(
        f"{total.made + total.resumed:,} {kind} to {out} ({total.resumed:,} done earlier), "
        f"{len(total.skipped):,} skipped; {shape} features each, from bank "
        f"{sidecar.task.bank.fingerprint}; {counts.circuits:,} circuit runs, "
        f"{counts.memo_hits / max(1, counts.patches):.1%} of patches memoized"
    )
    if total.skipped:
        raise typer.Exit(SOME_SKIPPED)


@contextmanager
def _reporter(n_images: int, settings: Settings) -> Iterator[Callable[["JobProgress"], None]]:
    """Names skipped images, and moves the progress bar and, if they are served, the metrics."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    bar = progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    )
    task = bar.add_task("", total=n_images)
    metrics = None
    with ExitStack() as stack:
        if settings.http_port is not None:
            from ketflow_services.monitoring.server import serve_http
            from ketflow_services.quanvolution.job_metrics import JobMetrics

            metrics = JobMetrics(n_images)
            url = stack.enter_context(serve_http(metrics, settings.http_host, settings.http_port))
            note(f"metrics at {url}/metrics")

        def report(step: "JobProgress") -> None:
            for each in step.skipped:
                note(f"skipped {each.id}: {each.cause}")
            bar.advance(task, step.images)
            if metrics:
                metrics.add(step)

        with bar:
            yield report
