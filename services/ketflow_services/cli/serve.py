"""`ketflow serve`."""

import gc
import logging
import signal
import sys
import threading
from functools import partial

from ketflow_services.cli.options import with_settings
from ketflow_services.logs import fields, start_logging
from ketflow_services.settings import Settings

log = logging.getLogger(__name__)

# A request gives up the interpreter at each system call and kernel, and by default the main loop
# may then keep it for 5 ms.
_SWITCH_SECONDS = 0.00005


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
    from ketflow_services.monitoring.server import serve_http
    from ketflow_services.monitoring.telemetry import Telemetry
    from ketflow_services.serve.predict_route import predict_routes
    from ketflow_services.serve.predictor import Predictor
    from ketflow_services.serve.service import run_service
    from ketflow_services.serve.start import start_timestamp

    # Bad settings are refused now, and not when a standby takes over.
    names = ApplicationNames.of(settings)
    Pipeline(settings).join.check_rules()
    start_timestamp(settings)
    if settings.schema_registry:
        Registry(settings)
    predictor = Predictor(settings) if settings.predict else None
    start_logging(settings)
    telemetry = Telemetry(settings.role)
    routes = partial(predict_routes, predictor)
    with serve_http(telemetry, settings.http_host, settings.http_port, routes) as url:
        about = fields(events=names.events, predictions=names.predictions, http=url)
        log.info("starting", extra=about)
        load_kernels_quietly(settings)  # Neither the first event nor a takeover should wait.
        # A batch is thousands of short-lived objects, and each 700 would set off a collection.
        # A much higher threshold makes pauses long enough to show in the p99 latency.
        gc.freeze()
        gc.set_threshold(10_000)
        if predictor:
            sys.setswitchinterval(_SWITCH_SECONDS)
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
