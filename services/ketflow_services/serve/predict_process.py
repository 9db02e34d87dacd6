"""Runs `/predict` in a process of its own, and keeps that supplied with the model.

In the stream's process a request would wait for the interpreter after each of its system calls.
"""

import logging
import multiprocessing
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.logs import fields
from ketflow_services.monitoring.server import Monitored, is_loopback, listen, serve_http, url_of
from ketflow_services.serve.predict_route import check_token, predict_route
from ketflow_services.serve.predict_server import NO_MODEL, serve_predictions
from ketflow_services.settings import Settings

log = logging.getLogger(__name__)

# Requests are slower while a model is read, so that may take only this share of the time.
_UPDATING_SHARE = 0.02
_WATCH_SECONDS = 1.0


@contextmanager
def http_service(
    settings: Settings, monitored: Monitored, load_kernels: Callable[[], None]
) -> Iterator[tuple[str, "PredictProcess | None"]]:
    """Serve HTTP, and yield the address and, with `--predict`, the process that has the port."""
    host, port = settings.http_host, settings.http_port
    if not settings.predict:
        with serve_http(monitored, host, port, [predict_route(None)]) as url:
            yield url, None
        return
    with listen(host, port) as listener:
        check_token(settings, is_loopback(listener))
        with (
            serve_http(monitored, port=0) as own_url,
            closing(PredictProcess(settings, listener, own_url, load_kernels)) as process,
        ):
            yield url_of(listener, host), process


class PredictProcess:
    """If the process ends, another takes its place. Connections wait on the port meanwhile."""

    def __init__(
        self, settings: Settings, listener: socket.socket, url: str, load: Callable[[], None]
    ) -> None:
        self._arguments = settings, listener, url, load
        self._model: HybridQuantumClassifier | None = None
        self._is_standby, self._lock = False, threading.Lock()
        self._paused_until = 0.0
        self._changed, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_current, name="predict", daemon=True)
        self._start()

    def begin(self) -> None:
        """Call this once the kernels are compiled, so that the process need only load them."""
        self._exchange(NO_MODEL)
        self._thread.start()

    @property
    def wants_model(self) -> bool:
        """Whether one that is offered now would be sent at once."""
        return time.monotonic() >= self._paused_until

    def offer(self, serving_copy: HybridQuantumClassifier) -> None:
        """The first model answers as soon as it returns."""
        is_answering = self._model and self._model.classes
        self._model, self._is_standby = serving_copy, False
        if is_answering:
            self._changed.set()
        else:
            self._update()

    def withdraw(self) -> None:
        """Another instance goes on learning, and this one no longer follows."""
        if not self._is_standby:
            self._model, self._is_standby = None, True
            self._update()

    def close(self) -> None:
        self._closed.set()
        self._changed.set()
        self.process.kill()  # It keeps nothing.
        if self._thread.is_alive():
            self._thread.join()
        self.process.kill()  # The thread may just have started another.
        self.process.join()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        with theirs:
            arguments = *self._arguments, theirs
            self.process = context.Process(target=serve_predictions, args=arguments, daemon=True)
            self.process.start()

    def _keep_current(self) -> None:
        while not self._closed.is_set():
            if self._changed.wait(_WATCH_SECONDS):
                self._changed.clear()
                started = time.monotonic()
                self._update()
                pause = min((time.monotonic() - started) / _UPDATING_SHARE, _WATCH_SECONDS)
                self._paused_until = time.monotonic() + pause
                self._closed.wait(pause)
            if not self.process.is_alive() and not self._closed.is_set():
                log.warning("restarting /predict", extra=fields(exit_code=self.process.exitcode))
                with self._lock:
                    self._pipe.close()
                    self._start()
                    self._exchange(NO_MODEL)
                self._update()

    def _update(self) -> None:
        with self._lock:
            if model := self._model:
                self._exchange(model.to_bytes())
            elif self._is_standby:
                self._exchange(NO_MODEL)

    def _exchange(self, message: bytes) -> None:
        with suppress(OSError, EOFError):  # The process has ended, which the thread will find.
            self._pipe.send_bytes(message)
            self._pipe.recv_bytes()
