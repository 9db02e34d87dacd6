"""The process that answers `/predict`. It passes every other request on to the stream's process."""

import gc
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from multiprocessing.connection import Connection

from tornado.httpclient import AsyncHTTPClient, HTTPClientError
from tornado.routing import URLSpec

from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.logs import start_logging
from ketflow_services.monitoring.server import HEALTH_CHECKS, Handler, serving
from ketflow_services.serve.predict_route import predict_route
from ketflow_services.serve.predictor import Predictor
from ketflow_services.settings import Settings

NO_MODEL = b""
"""The first message on the pipe. Later, it withdraws the model. Any other message is a model."""

# By default, the thread that reads a model or answers a batch could hold up a request for 5 ms.
_SWITCH_SECONDS = 0.0002


def serve_predictions(
    settings: Settings,
    listener: socket.socket,
    stream_url: str,
    load_kernels: Callable[[], None],
    pipe: Connection,
) -> None:
    """Runs until the pipe closes, so that it outlasts a last commit and never the service."""
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    start_logging(settings)
    predictor = Predictor(settings)
    routes = [
        predict_route(predictor),
        URLSpec(HEALTH_CHECKS, _ForwardedCheck),
        URLSpec(".*", _Forwarded),
    ]
    with (
        serving(listener, settings.http_host, routes, stream_url=stream_url),
        suppress(EOFError, ConnectionError),
    ):
        pipe.recv_bytes()
        load_kernels()
        gc.freeze()
        sys.setswitchinterval(_SWITCH_SECONDS)
        while True:
            pipe.send_bytes(b"")
            if (message := pipe.recv_bytes()) == NO_MODEL:
                predictor.withdraw()
            else:
                predictor.take(HybridQuantumClassifier.from_bytes(message))


class _Forwarded(Handler):
    async def get(self, *_: str) -> None:
        request = self.request
        if not request.path.startswith("/"):  # Anything else would become part of the host.
            self.say(HTTPStatus.NOT_FOUND, "not found")
            return
        wishes = {name: request.headers.get(name, "") for name in ("Accept", "Accept-Encoding")}
        try:
            reply = await AsyncHTTPClient().fetch(
                f"{self.settings['stream_url']}{request.uri}",
                raise_error=False,
                headers=wishes,
                decompress_response=False,
            )
        except (OSError, HTTPClientError):
            self.say(HTTPStatus.SERVICE_UNAVAILABLE, "stalled")
            return
        if encoding := reply.headers.get("Content-Encoding"):
            self.set_header("Content-Encoding", encoding)
        self.send(reply.code, reply.headers["Content-Type"], reply.body)


class _ForwardedCheck(_Forwarded):
    def prepare(self) -> None:
        """A probe may use any name."""
