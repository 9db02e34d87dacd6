"""Access tokens by OAuth's client credentials grant (RFC 6749, section 4.4).

No message holds the secret, a token, or free text from the endpoint, which may repeat either.
"""

import base64
import logging
import re
import ssl
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import Annotated
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import quote_plus, urlencode, urlsplit

import msgspec

from ketflow.errors import InputError
from ketflow_services.kafka.port import FatalError, RetriableError
from ketflow_services.logs import fields
from ketflow_services.settings import Settings

log = logging.getLogger(__name__)

_MAX_ANSWER_BYTES = 1 << 20
# A client's network thread waits for its token, so with a valid one at hand the wait is short.
_RENEWAL_WAIT_SECONDS = 1.0
_ERROR_CODES = re.compile(
    rb"invalid_(?:request|client|grant|scope|target)|unauthorized_client|unsupported_grant_type"
)


class Token(msgspec.Struct, frozen=True):
    value: str
    renew_at: float
    expires_at: float
    """Both in seconds since the epoch."""

    def __repr__(self) -> str:
        return "Token(...)"


class _Answer(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 60.0
    """An endpoint need not say."""


def token_source(settings: Settings) -> "TokenSource":
    """One for the whole process, so that its clients share their tokens."""
    url, id, secret = (
        settings.oauth_token_url,
        settings.oauth_client_id,
        settings.oauth_client_secret,
    )
    if not (url and id and secret):
        raise InputError(
            "an OAuth login needs --oauth-token-url, --oauth-client-id, and the secret in "
            "KETFLOW_OAUTH_CLIENT_SECRET"
        )
    timeout = settings.request_timeout
    return _shared(url, id, secret, settings.oauth_scope, settings.oauth_ca_file, timeout)


class TokenSource:
    """Renews a token after half of its life. While that fails, the old one serves to its end."""

    def __init__(
        self,
        url: str,
        id: str,
        secret: str,
        scope: str | None,
        ca_file: Path | None,
        timeout: float,
    ) -> None:
        self._name = f"the token endpoint {_check_url(url)}"
        self._url, self._id, self._timeout = url, id, timeout
        login = base64.b64encode(f"{quote_plus(id)}:{quote_plus(secret)}".encode()).decode()
        self._headers = {"Authorization": f"Basic {login}", "Accept": "application/json"}
        form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._form = urlencode(form).encode()
        try:
            tls = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise InputError(f"--oauth-ca-file {ca_file} must be a PEM file: {error}") from None
        self._opener = request.build_opener(request.HTTPSHandler(context=tls), _NoRedirects)
        self._lock = threading.Lock()
        self._held: Token | None = None
        self._pending: Future[Token] | None = None

    def token(self) -> Token:
        """Raises `FatalError` if the endpoint refuses, and `RetriableError` if it is down."""
        with self._lock:
            if (held := self._held) and time.time() < held.renew_at:
                return held
            if not self._pending or self._pending.done():
                self._pending = Future()
                threading.Thread(target=self._renew, args=[self._pending], daemon=True).start()
            pending = self._pending
        if held and time.time() < held.expires_at:
            with suppress(TimeoutError, FatalError, RetriableError):
                return pending.result(_RENEWAL_WAIT_SECONDS)
            if time.time() < held.expires_at:
                return held
        try:
            return pending.result(self._timeout)
        except TimeoutError:
            raise RetriableError(f"cannot reach {self._name}: no answer in time") from None

    def forget(self) -> None:
        """For a token that has been refused, perhaps because its key was withdrawn."""
        self._held = None

    def _renew(self, result: Future[Token]) -> None:
        try:
            self._held = token = self._fetch()
        except Exception as error:
            if self._held and time.time() < self._held.expires_at:
                log.warning("could not renew the OAuth token", extra=fields(cause=str(error)))
            result.set_exception(error)
        else:
            result.set_result(token)

    def _fetch(self) -> Token:
        asked_at = time.time()
        status, body = self._post()
        if status in (408, 429) or status >= 500:
            raise RetriableError(f"{self._name} is not available: HTTP {status}")
        if status != 200:
            code = f", {found[0].decode()}" if (found := _ERROR_CODES.search(body)) else ""
            raise FatalError(
                f"{self._name} refused the client {self._id!r} (HTTP {status}{code}); check "
                "--oauth-token-url, --oauth-client-id, --oauth-scope and the client's secret"
            )
        try:
            answer = msgspec.json.decode(body, type=_Answer, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            # A proxy's page, during maintenance, has the status 200 as often as not.
            raise RetriableError(f"{self._name} did not answer with an access token") from None
        life = answer.expires_in
        return Token(answer.access_token, asked_at + life / 2, asked_at + life)

    def _post(self) -> tuple[int, bytes]:
        asked = request.Request(self._url, self._form, self._headers)
        try:
            try:
                answer = self._opener.open(asked, timeout=self._timeout)
            except HTTPError as refusal:
                answer = refusal
            with answer:
                return answer.status, answer.read(_MAX_ANSWER_BYTES)
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise FatalError(
                    f"the TLS certificate of {self._name} could not be verified; check "
                    f"--oauth-ca-file and the host name: {cause.verify_message}"
                ) from None
            shown = type(cause).__name__ if isinstance(cause, HTTPException) else cause
            raise RetriableError(f"cannot reach {self._name}: {shown}") from None


_shared = cache(TokenSource)


class _NoRedirects(request.HTTPRedirectHandler):
    """urllib would send the secret on to any host."""

    def redirect_request(self, *_: object) -> None:
        return None


def _check_url(url: str) -> str:
    """The URL as a message may show it."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = re.fullmatch("[!-~]+", url) and "@" not in parts.netloc and parts.port != 0
        if is_plain and parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.scheme}://{parts.netloc}{parts.path}"
    raise InputError("--oauth-token-url must be an https:// or http:// address with no login in it")
