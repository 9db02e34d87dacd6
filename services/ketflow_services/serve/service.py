"""Runs a role until told to stop, and starts it again after every failure that may pass."""

import gc
import logging
import secrets
import threading
import time
from contextlib import closing, suppress

from ketflow.errors import BackendError
from ketflow_services.kafka.clients.connection import connect
from ketflow_services.kafka.port import Interrupted
from ketflow_services.kafka.topics import Names, ensure_topics
from ketflow_services.logs import fields
from ketflow_services.monitoring.monitor import Monitor
from ketflow_services.serve.learner import learn
from ketflow_services.serve.scorer import score
from ketflow_services.serve.session import Session, Stopped
from ketflow_services.settings import Settings

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0
_SETTLED_SECONDS = 60


def run_service(settings: Settings, monitor: Monitor, stop: threading.Event) -> None:
    """There is one way to recover: drop everything, and start as a new instance would."""
    names = Names.of(settings)
    role = score if settings.role == "scorer" else learn
    instance = secrets.token_hex(8)
    pause = _FIRST_PAUSE
    while not stop.is_set():
        started = time.monotonic()
        try:
            with closing(connect(settings)) as cluster, suppress(Stopped):
                ensure_topics(cluster, names, settings.partitions)
                role(Session(settings, names, cluster, monitor, stop, instance))
        # A stray BrokenPipeError would otherwise end the process silently, as it should `run`.
        except (Interrupted, ConnectionError, BackendError) as error:
            if time.monotonic() - started > _SETTLED_SECONDS:
                pause = _FIRST_PAUSE
            log.warning("interrupted", extra=fields(cause=str(error), retry_in=pause))
            monitor.set_state("restoring" if isinstance(error, BackendError) else "disconnected")
            monitor.heartbeat()
            stop.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        gc.collect()  # A failure's traceback holds the old state and sockets in a cycle.
    monitor.set_state("stopping")
