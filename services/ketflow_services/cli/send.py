"""`ketflow send`."""

from typing import Annotated

import typer

from ketflow_services.cli.options import InputFile, read_options, with_settings
from ketflow_services.cli.terminal import note
from ketflow_services.settings import Settings


@with_settings("kafka", "input_topic", "partitions", "label", "id", "ignore", "field", "files")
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
    sent = feed_topic(read_batches(file, read_options(settings)), topic, settings)
    note(f"sent {sent:,} rows to {topic}")
