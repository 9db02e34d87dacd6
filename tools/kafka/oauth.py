"""A token endpoint on loopback, whose signed tokens a secured `Broker` takes."""

import base64
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus

import jwt
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.serialization import pkcs12

from tools.kafka.broker import AUDIENCE, HOST, ISSUER, PASSWORD, USERNAME, Broker

SECRET = "loopback only: +/&=%"


class TokenEndpoint(ThreadingHTTPServer):
    """With `tls` it has the broker's certificate. Tests change its attributes as it runs."""

    def __init__(self, broker: Broker, *, tls: bool = False) -> None:
        super().__init__((HOST, 0), _Handler)
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.server_port}/token"
        self.lifetime, self.audience = 3600, AUDIENCE
        self.answer: tuple[int, bytes] | None = None
        """A status and a body, to give in place of a token."""
        self.issued: list[str] = []
        self.forms: list[dict[str, list[str]]] = []
        self._key = pem.load_pem_private_key(broker.signing_key.read_bytes(), None)
        if tls:
            key, *_ = pkcs12.load_key_and_certificates(broker.keys.read_bytes(), PASSWORD.encode())
            form = pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()
            (key_file := broker.folder / "tls-key.pem").write_bytes(key.private_bytes(*form))
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(broker.certificate, key_file)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def respond(self, authorization: str, form: dict[str, list[str]]) -> tuple[int, bytes]:
        self.forms.append(form)
        if self.answer:
            return self.answer
        login = base64.b64decode(authorization.removeprefix("Basic ")).decode()
        login = tuple(map(unquote_plus, login.split(":")))
        if login != (USERNAME, SECRET) or form["grant_type"] != ["client_credentials"]:
            refusal = {"error": "invalid_client", "error_description": f"{login} is unknown"}
            return 401, json.dumps(refusal).encode()
        now = int(time.time())
        claims = {"iss": ISSUER, "aud": self.audience, "sub": USERNAME, "iat": now}
        self.issued.append(
            jwt.encode(claims | {"exp": now + 1 + self.lifetime}, self._key, "RS256")
        )
        answer = {"access_token": self.issued[-1], "token_type": "Bearer"}
        return 200, json.dumps(answer | {"expires_in": self.lifetime}).encode()


class _Handler(BaseHTTPRequestHandler):
    server: TokenEndpoint

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"] or 0)).decode())
        status, body = self.server.respond(self.headers["Authorization"], form)
        self.send_response(status)
        self.send_header("Location", self.server.url)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST  # where a client that follows a redirect would come

    def log_message(self, *_: object) -> None:
        pass
