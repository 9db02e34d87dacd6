"""The HTTP server behind /metrics, the health checks and the live page. It only reads."""

import errno
import ipaddress
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from socketserver import TCPServer
from typing import Protocol
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler

from ketflow.errors import InputError
from ketflow_services.monitoring.health import Health

DEFAULT_PORT = 9464

_TEXT = "text/plain; charset=utf-8"
# The browser itself refuses outside requests and inline scripts. Plotly sets inline styles.
_CONTENT_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'"


class Monitored(Protocol):
    registry: CollectorRegistry
    health: Health

    def resource(self, path: str) -> tuple[str, bytes] | None:
        """The media type and content of a part of the live page, if there is one at this path."""


@contextmanager
def serve_http(
    monitored: Monitored, host: str = "127.0.0.1", port: int | None = None
) -> Iterator[str]:
    """Serve from a background thread, and yield the address.

    Port 0 takes any free port. Without a port, a second instance on one machine still starts: it
    takes a free port where the default is in use.
    """
    with _listen(monitored, host, port) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="http", daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, monitored: Monitored, host: str, port: int) -> None:
        self.monitored = monitored
        self.names = {"localhost", host.lower()}
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        # HTTPServer's own also looks its name up, which takes seconds where DNS is slow.
        TCPServer.server_bind(self)


class _Handler(MetricsHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):  # A closed browser tab is not worth a traceback.
            super().handle()

    def do_GET(self) -> None:
        monitored, health = self.server.monitored, self.server.monitored.health
        path = self.path.partition("?")[0]
        if path in ("/healthz", "/readyz"):
            good = health.live if path == "/healthz" else health.ready
            self._say(HTTPStatus.OK if good else HTTPStatus.SERVICE_UNAVAILABLE, health.status)
        elif not self._host_is_allowed():
            self._say(HTTPStatus.FORBIDDEN, "bound to loopback: ask for localhost or an IP address")
        elif path == "/metrics":
            self.registry = monitored.registry
            super().do_GET()
        elif resource := monitored.resource(path):
            self._send(HTTPStatus.OK, *resource)
        else:
            self._say(HTTPStatus.NOT_FOUND, "not found")

    def _host_is_allowed(self) -> bool:
        """Keep a web site from reading a loopback server by pointing its own name at it."""
        if not ipaddress.ip_address(self.server.socket.getsockname()[0]).is_loopback:
            return True
        try:
            name = urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname or ""
            return name in self.server.names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    def _say(self, status: HTTPStatus, text: str) -> None:
        self._send(status, _TEXT, f"{text}\n".encode())

    def _send(self, status: HTTPStatus, media_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _CONTENT_POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-cache")
        self.end_headers()
        self.wfile.write(body)


def _listen(monitored: Monitored, host: str, port: int | None) -> _Server:
    wanted = DEFAULT_PORT if port is None else port
    try:
        return _Server(monitored, host, wanted)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(monitored, host, 0)
        raise InputError(
            f"cannot serve HTTP on {host} port {wanted}: {error.strerror}; "
            "set --http-host or --http-port"
        ) from error
