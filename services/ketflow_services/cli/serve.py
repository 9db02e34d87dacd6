"""`ketflow serve`."""

import gc
import logging
import signal
import threading
from functools import partial

from ketflow_services.cli.options import with_settings
from ketflow_services.logs import fields, start_logging
from ketflow_services.settings import Settings

log = logging.getLogger(__name__)


@with_settings(
    "kafka",
    "registry",
    "topics",
    "service",
    "events",
    "model",
    "decisions",
    "backend",
    "limits",
    "http",
    "predict",
)
def serve(settings: Settings) -> None:
    """Answer the events on a Kafka topic exactly once, and learn from their labels."""
    stop = _stop_on_signal()
    from ketflow_services.classifier.pipeline import Pipeline
    from ketflow_services.cli.compilation import load_kernels_quietly
    from ketflow_services.kafka.registry import Registry
    from ketflow_services.kafka.topics import ApplicationNames
    from ketflow_services.monitoring.telemetry import Telemetry
    from ketflow_services.serve.predict_process import http_service
    from ketflow_services.serve.service import run_service
    from ketflow_services.serve.start import start_timestamp

    # Bad settings are refused now, and not when a standby takes over.
    names = ApplicationNames.of(settings)
    Pipeline(settings).join.check_rules()
    start_timestamp(settings)
    if settings.schema_registry:
        Registry(settings)
    start_logging(settings)
    telemetry = Telemetry(settings.role)
    load_kernels = partial(load_kernels_quietly, settings)
    with http_service(settings, telemetry, load_kernels) as (url, predictor):
        about = fields(events=names.events, predictions=names.predictions, http=url)
        log.info("starting", extra=about)
        load_kernels()  # Neither the first event nor a takeover should wait.
        if predictor:
            predictor.begin()
        # A batch is thousands of short-lived objects, and each 700 would set off a collection.
        # At 10,000, kafka-python's cycles make pauses of 15 ms, which show in the p99 latency.
        gc.freeze()
        gc.set_threshold(2000)
        run_service(settings, telemetry, stop, predictor)
    log.info("stopped")


def _stop_on_signal() -> threading.Event:
    """The first signal asks for a last commit. A second ends the process, which is safe too."""
    stop = threading.Event()
    signals = (signal.SIGTERM, signal.SIGINT)

    def ask_to_stop(*_: object) -> None:
        for each in signals:
            signal.signal(each, signal.SIG_DFL)
        # The interrupted thread may hold the event's lock.
        threading.Thread(target=stop.set).start()

    for each in signals:
        signal.signal(each, ask_to_stop)
    return stop
