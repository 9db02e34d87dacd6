"""The HTTP server behind /metrics, the health checks, the live page and `serve`'s own routes."""

import asyncio
import errno
import ipaddress
import logging
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, Protocol

from prometheus_client import CollectorRegistry, make_wsgi_app
from tornado.httpserver import HTTPServer
from tornado.routing import URLSpec
from tornado.web import Application, RequestHandler
from tornado.wsgi import WSGIContainer

from ketflow.errors import InputError
from ketflow_services.monitoring.health import Health

DEFAULT_PORT = 9464
HEALTH_CHECKS = "/(healthz|readyz)"

_TEXT = "text/plain; charset=utf-8"
# The browser itself refuses outside requests and inline scripts. Plotly sets inline styles.
_CONTENT_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'"
_LIMITS: dict[str, Any] = {
    "idle_connection_timeout": 75,  # which also bounds the wait for a request's headers
    "body_timeout": 10,
    "max_header_size": 64 << 10,
    "max_body_size": 64 << 10,  # unless a handler raises it
}


class Monitored(Protocol):
    registry: CollectorRegistry
    health: Health

    def resource(self, path: str) -> tuple[str, bytes] | None:
        """The media type and content of a part of the live page, if there is one at this path."""


@contextmanager
def serve_http(
    monitored: Monitored,
    host: str = "127.0.0.1",
    port: int | None = None,
    more: Sequence[URLSpec] = (),
) -> Iterator[str]:
    """Serve from a background thread, and yield the address."""
    routes = [
        URLSpec(HEALTH_CHECKS, _HealthCheck),
        URLSpec("/metrics", _Metrics),
        *more,
        URLSpec(".*", _Resource),
    ]
    with listen(host, port) as listener, serving(listener, host, routes, monitored=monitored):
        yield url_of(listener, host)


def url_of(listener: socket.socket, host: str) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


class Handler(RequestHandler):
    """All handlers share one thread, so what may take long goes to another."""

    def set_default_headers(self) -> None:
        self.clear_header("Server")
        self.set_header("Content-Security-Policy", _CONTENT_POLICY)
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cache-Control", "no-cache")

    def compute_etag(self) -> None:
        return None

    def prepare(self) -> None:
        if problem := self.foreign_host():
            self.say(HTTPStatus.FORBIDDEN, problem)

    def foreign_host(self) -> str | None:
        """Keep a web site from reaching a loopback server by pointing its own name at it."""
        names, name = self.settings["host_names"], self.request.host_name
        if names is None or name in names:
            return None
        with suppress(ValueError):
            ipaddress.ip_address(name.strip("[]"))
            return None
        return "bound to loopback: ask for localhost or an IP address"

    def write_error(self, status_code: int, **_: Any) -> None:
        self.say(status_code, HTTPStatus(status_code).phrase.lower())

    def say(self, status: int, text: str) -> None:
        self.send(status, _TEXT, f"{text}\n".encode())

    def send(self, status: int, media_type: str, body: bytes) -> None:
        self.set_status(status)
        self.set_header("Content-Type", media_type)
        self.finish(body)


class _HealthCheck(Handler):
    def prepare(self) -> None:
        """A probe may use any name."""

    def get(self, check: str) -> None:
        health = self.settings["monitored"].health
        good = health.live if check == "healthz" else health.ready
        self.say(HTTPStatus.OK if good else HTTPStatus.SERVICE_UNAVAILABLE, health.status)


class _Metrics(Handler):
    async def get(self) -> None:
        """Prometheus' own application chooses the format and the compression."""
        application = make_wsgi_app(self.settings["monitored"].registry)
        environ = WSGIContainer(application).environ(self.request)
        headers: dict[str, str] = {}
        body = await asyncio.to_thread(application, environ, lambda _, sent: headers.update(sent))
        for name, value in headers.items():
            self.set_header(name, value)
        self.finish(b"".join(body))


class _Resource(Handler):
    async def get(self) -> None:
        resource = await asyncio.to_thread(self.settings["monitored"].resource, self.request.path)
        if resource:
            self.send(HTTPStatus.OK, *resource)
        else:
            self.say(HTTPStatus.NOT_FOUND, "not found")


@contextmanager
def serving(
    listener: socket.socket, host: str, routes: Sequence[URLSpec], **shared: object
) -> Iterator[None]:
    """Answer from a background thread. Handlers find `shared` in their settings."""
    # Its notes on a malformed request quote that request, which may hold a token.
    logging.getLogger("tornado.general").setLevel(logging.ERROR)
    application = Application([*routes], log_function=lambda _: None)
    names = {"localhost", host.lower()} if is_loopback(listener) else None
    application.settings.update(shared, host_names=names)
    loop, stop = asyncio.new_event_loop(), asyncio.Event()

    async def serve() -> None:
        server = HTTPServer(application, **_LIMITS)
        listener.setblocking(False)
        server.add_socket(listener)
        await stop.wait()
        server.stop()
        await server.close_all_connections()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(serve())

    thread = threading.Thread(target=run, name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join(5)


def listen(host: str, port: int | None) -> socket.socket:
    """Port 0 takes any free port. So does no port, where the default is in use: a second instance
    on one machine still starts.
    """
    wanted, is_ipv6 = DEFAULT_PORT if port is None else port, ":" in host
    try:
        return socket.create_server(
            (host, wanted),
            family=socket.AF_INET6 if is_ipv6 else socket.AF_INET,
            dualstack_ipv6=is_ipv6 and socket.has_dualstack_ipv6(),
        )
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return listen(host, 0)
        cause = (error.strerror or "").partition(" (while")[0]  # The rest repeats the address.
        raise InputError(
            f"cannot serve HTTP on {host} port {wanted}: {cause}; set --http-host or --http-port"
        ) from error
