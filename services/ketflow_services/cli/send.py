"""`ketflow send`."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from ketflow_services.classifier.names import matches
from ketflow_services.cli.options import InputFile, read_options, with_settings
from ketflow_services.cli.terminal import note
from ketflow_services.settings import Settings

if TYPE_CHECKING:
    from ketflow_services.files.batches import FileBatch


@with_settings(
    "kafka",
    "input_topic",
    "partitions",
    "label",
    "id",
    "features",
    "time",
    "weight",
    "ignore",
    "field",
    "files",
)
def send(
    file: InputFile,
    settings: Settings,
    topic: Annotated[
        str | None, typer.Option(help="Send here, such as to the label topic, instead.")
    ] = None,
) -> None:
    """Put a file's rows on the input topic, in order."""
    from ketflow_services.files.reader import read_batches
    from ketflow_services.kafka.topics import ApplicationNames
    from ketflow_services.serve.feed import feed_topic

    topic = topic or ApplicationNames.of(settings).events
    batches = read_batches(file, read_options(settings))
    sent = feed_topic(_noting_flags(batches, settings), topic, settings)
    note(f"sent {sent:,} rows to {topic}")


def _noting_flags(batches: "Iterator[FileBatch]", settings: Settings) -> "Iterator[FileBatch]":
    """Say what the file declares that JSON events cannot, and `serve` has to be told."""
    from ketflow_services.files.batches import WEIGHT_FIELD, TableBatch

    has_types = has_weights = False
    for batch in batches:
        if isinstance(batch, TableBatch) and batch.types and not has_types:
            has_types, given = True, list(settings.field)
            pairs = [
                f"{name}={kind}" for name, kind in batch.types.items() if not matches(given, name)
            ]
            if pairs:
                flags = " ".join(f"--field {shlex.quote(pair)}" for pair in pairs)
                note(f"for the types that the file declares, serve with {flags}")
        if isinstance(batch, TableBatch) and batch.weights and not has_weights:
            has_weights = True
            note(f"for the file's weights, serve with --weight {WEIGHT_FIELD}")
        yield batch
