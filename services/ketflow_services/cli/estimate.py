"""`ketflow estimate`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ketflow_services.cli.options import with_settings
from ketflow_services.cli.terminal import note
from ketflow_services.settings import Settings

if TYPE_CHECKING:
    from ketflow.backends.rehearsal import Plan

_IMAGE_SUFFIXES = (".npy", ".npz", ".png", ".jpg", ".jpeg", ".tif", ".tiff")


@with_settings(
    *("events", "files", "model", "decisions", "backend", "limits"),
    *("images", "filters", "shuffle", "sheet", "memo", "memo_mb", "chunk_images"),
)
def estimate(
    file: Annotated[
        Path, typer.Argument(help="A file of events, as for run; or images, as for quanvolve.")
    ],
    settings: Settings,
) -> None:
    """Plan the jobs, gates and device time of `run` or `quanvolve`, without using the backend."""
    are_images = file.is_dir() or file.suffix.lower() in _IMAGE_SUFFIXES
    plan = asdict((_plan_quanvolve if are_images else _plan_run)(file, settings))
    if are_images:
        del plan["gradient"]
    print(json.dumps(plan))


def _plan_run(file: Path, settings: Settings) -> "Plan":
    from ketflow.backends.registry import make_backend
    from ketflow.backends.rehearsal import Rehearsal
    from ketflow_services.classifier.models import open_model
    from ketflow_services.cli.planning import rehearse_run

    model = open_model(settings)
    rehearsal = Rehearsal(make_backend(model.backend))
    pipeline = rehearse_run(file, settings, model.from_bytes(model.to_bytes(), rehearsal))
    if unusable := pipeline.counts["invalid", "dead_letter"]:
        note(f"left out unusable events, which run would list: {unusable:,}")
    elif not (pipeline.model.classes or settings.freeze):
        note(f"no row has a label in {settings.label!r}, so the count includes no training")
    return rehearsal.plan()


def _plan_quanvolve(images: Path, settings: Settings) -> "Plan":
    from ketflow.backends.rehearsal import Rehearsal
    from ketflow_services.quanvolution.sidecar import Sidecar

    sidecar = Sidecar(images, None, settings)
    rehearsal = Rehearsal(sidecar.backend)
    if skipped := sidecar.rehearse(rehearsal).skipped:
        note(f"left out unusable images, which quanvolve would list: {len(skipped):,}")
    return rehearsal.plan()
