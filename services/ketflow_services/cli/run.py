"""`ketflow run`."""

from ketflow_services.cli.options import with_settings
from ketflow_services.settings import Settings


@with_settings("events", "model", "backend", "limits")
def run(file: str, settings: Settings) -> None:
    """Predict each row of a file, and learn from those with a label."""
    print(settings)
