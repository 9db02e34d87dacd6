"""Runs a role until told to stop, and starts it again after every failure that may pass."""

import gc
import logging
import secrets
import threading
import time
from contextlib import closing, suppress

from ketflow.errors import BackendError
from ketflow_services.kafka.clients.connection import connect
from ketflow_services.kafka.durability import warn_of_unsafe_topics
from ketflow_services.kafka.port import RetriableError
from ketflow_services.kafka.topics import ApplicationNames, ensure_topics
from ketflow_services.logs import fields
from ketflow_services.monitoring.telemetry import Telemetry
from ketflow_services.serve.context import ServiceContext, Stopped
from ketflow_services.serve.learner import run_learner
from ketflow_services.serve.predictor import Predictor
from ketflow_services.serve.schema_source import register_output
from ketflow_services.serve.scorer import run_scorer
from ketflow_services.serve.start import ensure_start
from ketflow_services.settings import Settings

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0
_SETTLED_SECONDS = 60


def run_service(
    settings: Settings,
    telemetry: Telemetry,
    stop: threading.Event,
    predictor: Predictor | None = None,
) -> None:
    """There is one way to recover: drop everything, and start as a new instance would."""
    names = ApplicationNames.of(settings)
    run_role = run_scorer if settings.role == "scorer" else run_learner
    instance = secrets.token_hex(8)
    pause, is_checked = _FIRST_PAUSE, False
    while not stop.is_set():
        started = time.monotonic()
        try:
            with closing(connect(settings)) as cluster, suppress(Stopped):
                ensure_topics(cluster, names, settings.partitions)
                if not is_checked:
                    warn_of_unsafe_topics(cluster, names.topics, f"{settings.application_id}-check")
                    is_checked = True
                context = ServiceContext(
                    settings, names, cluster, telemetry, stop, instance, predictor
                )
                ensure_start(context)
                register_output(context)
                run_role(context)
        # A stray BrokenPipeError would otherwise end the process silently, as it should `run`.
        except (RetriableError, ConnectionError, BackendError) as error:
            if time.monotonic() - started > _SETTLED_SECONDS:
                pause = _FIRST_PAUSE
            log.warning("interrupted", extra=fields(cause=str(error), retry_in=pause))
            telemetry.set_state("restoring" if isinstance(error, BackendError) else "disconnected")
            telemetry.heartbeat()
            stop.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        gc.collect()  # A failure's traceback holds the old state and sockets in a cycle.
    telemetry.set_state("stopping")
