"""`ketflow export`, `rollback`, `freeze`, `unfreeze` and `resend`: work on a served model."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ketflow.errors import InputError
from ketflow_services.cli.options import with_settings
from ketflow_services.cli.terminal import note
from ketflow_services.settings import Settings

if TYPE_CHECKING:
    from ketflow_services.kafka.port import Cluster
    from ketflow_services.kafka.topics import ApplicationNames

_Wait = Annotated[float, typer.Option(min=0, help="Seconds to wait for the service to confirm.")]


@with_settings("kafka", "accept_gaps")
def export(
    file: Annotated[Path, typer.Argument(help="Where to save it.")], settings: Settings
) -> None:
    """Save the served model, as of its last commit, to a file."""
    from ketflow.saved.container import atomic_write
    from ketflow_services.serve.state_topic import read_stored_state

    with atomic_write(file) as output, _application(settings) as (cluster, names):
        output.write(read_stored_state(cluster, names.state).model_bytes(cluster, settings))
    note(f"saved the model of {settings.application_id} to {file}")


@with_settings("kafka")
def rollback(
    file: Annotated[Path, typer.Argument(help="A model from `export` or `run --save`.")],
    settings: Settings,
    and_freeze: Annotated[
        bool, typer.Option("--and-freeze", help="Stop learning in the same step.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even if its features or classes are not the stream's.")
    ] = False,
    wait: _Wait = 30,
) -> None:
    """Replace the served model with a saved one."""
    from ketflow import HybridQuantumClassifier

    HybridQuantumClassifier.load(file, backend="native")  # A bad file is refused here and now.
    done = f"rolled back to {file}" + (", and frozen" if and_freeze else "")
    _request(settings, wait, done, and_freeze or None, file.read_bytes(), force)


@with_settings("kafka")
def freeze(settings: Settings, wait: _Wait = 30) -> None:
    """Stop the service learning, until `unfreeze`. It goes on predicting."""
    _request(settings, wait, "learning is frozen", frozen=True)


@with_settings("kafka")
def unfreeze(settings: Settings, wait: _Wait = 30) -> None:
    """Let the service learn again."""
    _request(settings, wait, "learning has resumed", frozen=False)


@with_settings("kafka", "input_topic", "label_topic", "dead_letter_topic")
def resend(settings: Settings) -> None:
    """Put dead letters back on their topics, each once."""
    from ketflow_services.serve.resend import resend_dead_letters

    with _application(settings) as (cluster, names):
        if not cluster.partition_count(names.dead_letters):
            raise InputError(f"there is no topic {names.dead_letters}; set --dead-letter-topic")
        outcomes = resend_dead_letters(cluster, names)
    note(
        "; ".join(f"{count:,} {what}" for what, count in outcomes.items()) or "no new dead letters"
    )


def _request(
    settings: Settings,
    wait: float,
    done: str,
    frozen: bool | None,
    model: bytes | None = None,
    forced: bool = False,
) -> None:
    from ketflow_services.serve.control import request

    with _application(settings) as (cluster, names):
        version = request(cluster, names.control, frozen, model, forced, wait)
    if version is not None:
        note(f"{done}; the model's version is {version}")
    else:
        checked = ", unless the model does not fit the stream" if model and not forced else ""
        note(f"queued: the active instance, or the next to start, will do it{checked}")


@contextmanager
def _application(settings: Settings) -> Iterator[tuple["Cluster", "ApplicationNames"]]:
    from ketflow_services.kafka.clients.connection import connect
    from ketflow_services.kafka.topics import ApplicationNames

    names = ApplicationNames.of(settings)
    with closing(connect(settings)) as cluster:
        if not cluster.partition_count(names.state):
            raise InputError(
                f"application {settings.application_id} has never been served at "
                f"{settings.bootstrap_servers} (there is no topic {names.state}); "
                "check --application-id"
            )
        yield cluster, names
