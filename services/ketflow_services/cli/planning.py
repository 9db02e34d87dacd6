"""Rehearses a command on a file, so that it spends nothing on work that it cannot finish."""

import logging
from collections.abc import Callable
from pathlib import Path

from ketflow.backends.registry import make_backend
from ketflow.backends.rehearsal import Rehearsal, check_plan
from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.cli.options import read_options
from ketflow_services.files.process import process_file
from ketflow_services.settings import Settings


def rehearse_run(file: Path, settings: Settings, model: HybridQuantumClassifier) -> Pipeline:
    pipeline = Pipeline(settings, model)
    for _ in process_file(file, pipeline, read_options(settings, model)):
        pass
    return pipeline


def check_file_plan(
    file: Path, model: HybridQuantumClassifier, job: Callable[[HybridQuantumClassifier], object]
) -> None:
    """A pipe can be read only once, so the model plans each of its batches as that comes."""

    def quietly(rehearsal: Rehearsal) -> None:
        logging.disable(logging.WARNING)  # The real run gives the same notes.
        try:
            job(model.from_bytes(model.to_bytes(), rehearsal))
        finally:
            logging.disable(logging.NOTSET)

    if str(file) != "-" and file.is_file():
        check_plan(make_backend(model.backend), quietly, f"processing {file}")
