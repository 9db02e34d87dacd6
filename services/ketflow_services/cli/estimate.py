"""`ketflow estimate`."""

import json
from dataclasses import asdict

from ketflow_services.cli.options import InputFile, read_options, with_settings
from ketflow_services.cli.terminal import note
from ketflow_services.settings import Settings


@with_settings("events", "files", "model", "backend", "limits")
def estimate(file: InputFile, settings: Settings) -> None:
    """Count the circuits and shots that `run` would spend, without using the backend."""
    from ketflow.backends.registry import make_backend
    from ketflow.backends.rehearsal import Rehearsal
    from ketflow_services.classifier.models import open_model
    from ketflow_services.classifier.pipeline import Pipeline
    from ketflow_services.files.process import process_file

    model = open_model(settings)
    backend = make_backend(model.backend)
    model = model.from_bytes(model.to_bytes(), Rehearsal(backend))
    pipeline = Pipeline(settings, model)
    before = asdict(model.usage)
    for _ in process_file(file, pipeline, read_options(settings, model)):
        pass
    if unusable := pipeline.counts["invalid", "dead_letter"]:
        note(f"left out unusable events, which run would list: {unusable:,}")
    elif not (model.classes or settings.freeze):
        note(f"no row has a label in {settings.label!r}, so the count includes no training")
    spent = {name: count - before[name] for name, count in asdict(model.usage).items()}
    fits = backend.budget is None or backend.usage.circuits + spent["circuits"] <= backend.budget
    summary = {"backend": backend.name, "gradient": backend.gradient, **spent}
    print(json.dumps(summary | {"budget": backend.budget, "within_budget": fits}))
