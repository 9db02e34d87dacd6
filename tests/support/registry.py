"""A real schema registry, and a gateway before it that adds TLS, a login and outages."""

import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.kafka import require_java
from tools.kafka.broker import HOST
from tools.kafka.registry import SchemaRegistry


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    require_java()
    with SchemaRegistry(tmp_path_factory.mktemp("registry")) as running:
        yield running


class Gateway(ThreadingHTTPServer):
    """While `outage` is a status and a body, it answers with those. With status 0 it hangs up."""

    def __init__(self, target, authorization=None, certificate=None, key=None):
        super().__init__((HOST, 0), _Forward)
        self.target, self.authorization = target, authorization
        self.outage, self.n_requests = None, 0
        self.url = f"{'https' if certificate else 'http'}://{HOST}:{self.server_port}"
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
            context.load_cert_chain(certificate, key)
            context.verify_mode = ssl.CERT_REQUIRED
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forward(BaseHTTPRequestHandler):
    def do_GET(self):
        gateway = self.server
        gateway.n_requests += 1
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0)) or None
        if gateway.authorization != self.headers["Authorization"]:
            status, body = 401, b""
        else:
            status, body = gateway.outage or self._forward(sent)
        if status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_GET

    def _forward(self, sent):
        headers = {name: self.headers[name] for name in ("Accept", "Content-Type")}
        try:
            with urlopen(Request(self.server.target + self.path, sent, headers)) as answer:
                return answer.status, answer.read()
        except HTTPError as refusal:
            return refusal.code, refusal.read()

    def log_message(self, *_):
        pass


def write_certificate(folder):
    """Self-signed, for loopback. Returns its file and its key's."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=registry")
    dates = now - timedelta(days=1), now + timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    host = x509.SubjectAlternativeName([x509.IPAddress(ip_address(HOST))])
    certificate = builder.add_extension(host, critical=False).sign(key, SHA256())
    paths = folder / "certificate.pem", folder / "key.pem"
    paths[0].write_bytes(certificate.public_bytes(Encoding.PEM))
    paths[1].write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return paths
