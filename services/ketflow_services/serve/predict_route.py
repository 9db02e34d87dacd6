"""`POST /predict`: who may ask, how much, and the statuses that say so."""

import asyncio
import hmac
import math
import re
import time
from http import HTTPStatus

import msgspec
from tornado.http1connection import HTTP1Connection
from tornado.routing import URLSpec
from tornado.web import stream_request_body

from ketflow.errors import InputError
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.json import read_json
from ketflow_services.formats.limits import too_deep
from ketflow_services.monitoring.server import Handler
from ketflow_services.serve.predictor import Predictor, Refusal
from ketflow_services.settings import Settings

MAX_EVENTS = 1000
MIN_TOKEN_LENGTH = 16

_JSON = "application/json"
# A longer body is handled on another thread, so that it does not hold up the short ones.
_SHORT_BYTES = 8 << 10
# A refused body is read to its end, up to this size: a client that is still sending would
# otherwise find the connection reset, and never see why.
_DISCARDED_BYTES = 32 << 20


def predict_route(predictor: Predictor | None) -> URLSpec:
    if predictor is None:
        return URLSpec("/predict", _Off)
    rate = _TokenBucket(predictor.settings.predict_rate)
    return URLSpec("/predict", _Predict, {"predictor": predictor, "rate": rate})


def check_token(settings: Settings, is_loopback: bool) -> None:
    token = settings.predict_token
    if token is None and not is_loopback:
        raise InputError(
            f"{settings.origin('predict')} on {settings.http_host}, which others can reach, "
            "needs a token; set KETFLOW_PREDICT_TOKEN"
        )
    if token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise InputError(
            f"{settings.origin('predict_token')} must be {MIN_TOKEN_LENGTH} or more ASCII "
            "characters, with no space or line break; `openssl rand -hex 32` makes one"
        )


class _Refused(Exception):
    def __init__(self, status: HTTPStatus, error: str, detail: str, **headers: str) -> None:
        self.status, self.refusal, self.headers = status, Refusal(error, detail), headers


class _TokenBucket:
    """It holds a second's events. A batch may overdraw it, and later requests then wait."""

    def __init__(self, per_second: float) -> None:
        self._per_second, self._capacity = per_second, max(per_second, 1)
        self._level, self._filled_at = self._capacity, time.monotonic()

    def admit(self) -> None:
        """Take one event."""
        now = time.monotonic()
        gained, self._filled_at = (now - self._filled_at) * self._per_second, now
        self._level = min(self._level + gained, self._capacity)
        if self._level < 1:
            raise _Refused(
                HTTPStatus.TOO_MANY_REQUESTS,
                "too_many_requests",
                f"the limit is {self._per_second:g} events a second, by --predict-rate",
                retry_after=str(math.ceil((1 - self._level) / self._per_second)),
            )
        self._level -= 1

    def charge(self, n_more: int) -> None:
        self._level -= n_more


class _Off(Handler):
    def post(self) -> None:
        refusal = Refusal("off", "/predict is off; start serve with --predict")
        self.send(HTTPStatus.NOT_FOUND, _JSON, msgspec.json.encode(refusal))


@stream_request_body
class _Predict(Handler):
    """Everything that the headers can settle is settled before a byte of the body is kept."""

    def initialize(self, predictor: Predictor, rate: _TokenBucket) -> None:
        self._predictor, self._rate, self._body = predictor, rate, bytearray()
        self._max_bytes = predictor.settings.max_event_bytes
        self._refused: _Refused | None = None

    def prepare(self) -> None:
        request = self.request
        assert isinstance(request.connection, HTTP1Connection)
        request.connection.set_max_body_size(_DISCARDED_BYTES)
        length = request.headers.get("Content-Length", "")
        n_bytes = int(length) if length.isascii() and length.isdigit() and len(length) < 20 else 0
        try:
            self._check_caller()
            self._check_size(n_bytes)
            self._rate.admit()
        except _Refused as refused:
            self._refused = refused
            has_no_body = request.method != "POST" or "Expect" in request.headers
            if has_no_body or n_bytes > _DISCARDED_BYTES:
                self._refuse(refused)

    def data_received(self, chunk: bytes) -> None:
        if self._refused is None:
            try:
                self._check_size(len(self._body) + len(chunk))
                self._body += chunk
            except _Refused as refused:
                self._refused = refused

    async def post(self) -> None:
        try:
            if self._refused:
                raise self._refused
            self._check_model()
            if len(self._body) > _SHORT_BYTES:
                status, body, n_events = await asyncio.to_thread(self._answer)
            else:
                status, body, n_events = self._answer()
        except _Refused as refused:
            self._refuse(refused)
        else:
            self._rate.charge(max(0, n_events - 1))
            self.send(status, _JSON, body)

    def _check_caller(self) -> None:
        headers, token = self.request.headers, self._predictor.settings.predict_token
        if problem := self.foreign_host():
            raise _Refused(HTTPStatus.FORBIDDEN, "forbidden", problem)
        if "Origin" in headers:  # Browsers send it with every POST, and other clients do not.
            raise _Refused(HTTPStatus.FORBIDDEN, "forbidden", "a web page may not call /predict")
        if self.request.method != "POST":
            raise _Refused(HTTPStatus.METHOD_NOT_ALLOWED, "bad_method", "use POST", allow="POST")
        scheme, _, given = headers.get("Authorization", "").partition(" ")
        given = given.strip() if scheme.lower() == "bearer" else ""
        if token and not hmac.compare_digest(given.encode(), token.encode()):
            detail = "send the header Authorization: Bearer, with the service's token"
            raise _Refused(HTTPStatus.UNAUTHORIZED, "bad_token", detail, www_authenticate="Bearer")
        media_type = headers.get("Content-Type", "").partition(";")[0].strip().lower()
        if media_type != _JSON or headers.get("Content-Encoding", "identity") != "identity":
            detail = f"send uncompressed JSON, with the header Content-Type: {_JSON}"
            raise _Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "bad_media_type", detail)

    def _check_size(self, n_bytes: int) -> None:
        if n_bytes > self._max_bytes:
            detail = f"the limit is {self._max_bytes:,} bytes a request, by --max-event-bytes"
            raise _Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "too_large", detail)

    def _check_model(self) -> None:
        if why := self._predictor.refusal:
            raise _Refused(HTTPStatus.SERVICE_UNAVAILABLE, why.error, why.detail, retry_after="1")

    def _answer(self) -> tuple[HTTPStatus, bytes, int]:
        """With the number of events."""
        body = bytes(self._body)
        if (batch := _split(body)) is not None:
            answers = self._predictor.answer(batch)
            parts = [msgspec.Raw(each) if isinstance(each, bytes) else each for each in answers]
            return HTTPStatus.OK, msgspec.json.encode(parts), len(batch)
        (answer,) = self._predictor.answer([body])
        if isinstance(answer, Refusal):
            return HTTPStatus.UNPROCESSABLE_ENTITY, msgspec.json.encode(answer), 1
        return HTTPStatus.OK, answer, 1

    def _refuse(self, refused: _Refused) -> None:
        for name, value in refused.headers.items():
            self.set_header(name.replace("_", "-"), value)
        self.send(refused.status, _JSON, msgspec.json.encode(refused.refusal))


def _split(body: bytes) -> list[bytes] | None:
    """The events of a JSON array, or None for other JSON."""
    try:
        if type(document := read_json(body)) is not list:
            return None
        if len(document) > MAX_EVENTS:
            detail = f"the limit is {MAX_EVENTS:,} events a request, and this has {len(document):,}"
            raise _Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "too_many_events", detail)
        return list(map(msgspec.json.encode, document))
    except (Rejected, RecursionError) as error:
        cause = error if isinstance(error, Rejected) else too_deep()
        raise _Refused(HTTPStatus.BAD_REQUEST, cause.reason, str(cause)) from None
