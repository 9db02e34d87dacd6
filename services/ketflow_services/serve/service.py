"""Runs a role until told to stop, and starts it again after every failure that may pass."""

import gc
import logging
import secrets
import threading
import time
from contextlib import closing, suppress

from ketflow.errors import BackendError
from ketflow_services.kafka.clients.connection import connect
from ketflow_services.kafka.port import RetriableError
from ketflow_services.kafka.topics import ApplicationNames, ensure_topics
from ketflow_services.logs import fields
from ketflow_services.monitoring.telemetry import Telemetry
from ketflow_services.selfcheck.findings import Finding
from ketflow_services.selfcheck.model import backend_problem
from ketflow_services.serve.context import RoleConflict, ServiceContext, Stopped
from ketflow_services.serve.learner import run_learner
from ketflow_services.serve.predict_process import PredictProcess
from ketflow_services.serve.problem_log import ProblemLog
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
    predictor: PredictProcess | None = None,
) -> None:
    """There is one way to recover: drop everything, and start as a new instance would."""
    names = ApplicationNames.of(settings)
    run_role = run_scorer if settings.role == "scorer" else run_learner
    instance = secrets.token_hex(8)
    pause, is_checked, problem_log = _FIRST_PAUSE, False, ProblemLog()
    while not stop.is_set():
        started = time.monotonic()
        try:
            with closing(connect(settings)) as cluster, suppress(Stopped):
                ensure_topics(cluster, names, settings.partitions)
                context = ServiceContext(
                    settings, names, cluster, telemetry, stop, instance, predictor, problem_log
                )
                if not is_checked:
                    context.check_topics()
                    is_checked = True
                ensure_start(context)
                register_output(context)
                run_role(context)
        # A stray BrokenPipeError would otherwise end the process silently, as it should `run`.
        except (RetriableError, ConnectionError, BackendError) as error:
            if time.monotonic() - started > _SETTLED_SECONDS:
                pause = _FIRST_PAUSE
            log.warning("interrupted", extra=fields(cause=str(error), retry_in=pause))
            telemetry.interrupt(_fault_of(error))
            telemetry.heartbeat()
            problem_log.update(telemetry.findings())
            stop.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        gc.collect()  # A failure's traceback holds the old state and sockets in a cycle.
    problem_log.update(telemetry.findings())
    telemetry.set_state("stopping")


def _fault_of(error: Exception) -> Finding:
    if isinstance(error, BackendError):
        return backend_problem(str(error), "backend_failing", "no event is answered")
    if isinstance(error, RoleConflict):
        remedy = "run either --role all, or --role learner with scorers"
        return Finding("role_conflict", str(error), remedy)
    remedy = "it keeps trying; if this lasts, check the brokers, --bootstrap-servers and the login"
    return Finding("disconnected", str(error), remedy)
