"""A client for Confluent's Schema Registry API, which Apicurio, Karapace and Redpanda have too."""

import ssl
from base64 import b64encode
from http.client import HTTPException
from typing import TypeVar
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import Request, urlopen
from uuid import UUID

import msgspec

from ketflow.data.nesting import MAX_DEPTH
from ketflow.errors import InputError, KetflowError
from ketflow_services.formats.limits import MAX_SCHEMA_BYTES
from ketflow_services.kafka.port import FatalError
from ketflow_services.saved.schema import SavedSchema
from ketflow_services.settings import Settings

T = TypeVar("T")

MAX_REFERENCES = 200

# JSON may spell a schema's byte with several.
_MOST_BYTES_PER_BYTE = 4
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"


class RegistryDown(KetflowError):
    """It gave no answer that says anything about the schema, so ask again."""


class Forbidden(FatalError):
    """Some registries say this of a schema that does not exist, too."""


class _Unusable(Exception):
    """The schema exists, and cannot be had whole."""


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _Registered(msgspec.Struct):
    id: int


class Registry:
    def __init__(self, settings: Settings) -> None:
        """Checks the settings. It connects for each request."""
        self._urls = [_checked(each) for each in (settings.schema_registry or "").split(",")]
        self._timeout, self._tls = settings.request_timeout, _tls_context(settings, self._urls)
        self._login = _login(settings)

    def fetch(self, id: int | UUID) -> SavedSchema | None:
        """With all that it refers to. None only if the registry says that it has no such schema."""
        if isinstance(id, int) and id <= 0:
            return None
        path = f"/schemas/{'ids' if isinstance(id, int) else 'guids'}/{id}?format=serialized"
        try:
            if (found := self._get(path)) is None:
                return None
            schema = SavedSchema(found.schema_type or "AVRO", found.schema, {}, "")
            _check_size(schema.n_bytes)
            self._add_references(schema, found, 1)
        except _Unusable as error:
            return SavedSchema("", "", {}, str(error))
        return schema

    def register(self, subject: str, schema: str) -> int:
        """The id of this Avro schema. One that is there already needs no right to write."""
        path, body = f"/subjects/{quote(subject, safe='')}", {"schema": schema}
        found = self._ask(path, _Registered, body) or self._ask(
            f"{path}/versions", _Registered, body
        )
        if found is None:
            raise self._down("it has no place to register schemas")
        return found.id

    def _add_references(self, schema: SavedSchema, part: _Schema, depth: int) -> None:
        texts = schema.references
        for each in part.references or ():
            if each.name in texts:
                continue
            if depth > MAX_DEPTH or len(texts) >= MAX_REFERENCES:
                raise _Unusable(
                    f"it has over {MAX_REFERENCES} references, or over {MAX_DEPTH} levels"
                )
            place = f"/subjects/{quote(each.subject, safe='')}/versions/{each.version}"
            if (found := self._get(f"{place}?deleted=true&format=serialized")) is None:
                raise _Unusable(
                    f"it refers to {each.subject!r}, which has no version {each.version}"
                )
            self._add_references(schema, found, depth + 1)
            texts[each.name] = found.schema
            _check_size(schema.n_bytes)

    def _get(self, path: str) -> _Schema | None:
        if found := self._ask(path, _Schema):
            return found
        # A proxy with no registry behind it, or a wrong URL, says "not found" to everything.
        if self._ask("/schemas/types", list[str]) is None:
            raise self._down("nothing there has the registry's API; check the URL's path")
        return self._ask(path, _Schema)  # It may only just have come back.

    def _ask(self, path: str, answer: type[T], body: object = None) -> T | None:
        """None for status 404. Each URL is tried in turn, and the one that answers stays first."""
        for _ in self._urls:
            try:
                return self._request(self._urls[0] + path, answer, body)
            except (OSError, HTTPException, msgspec.DecodeError, UnicodeDecodeError) as error:
                cause = getattr(error, "reason", error)
                if isinstance(cause, ssl.SSLCertVerificationError):
                    raise FatalError(
                        f"the TLS certificate of {self._urls[0]} could not be verified; check "
                        f"--registry-ca-file and the host name: {cause.verify_message}"
                    ) from None
                down = self._down(error)
                self._urls.append(self._urls.pop(0))
        raise down

    def _request(self, url: str, answer: type[T], body: object) -> T | None:
        data = None if body is None else msgspec.json.encode(body)
        accepted = f"{_MEDIA_TYPE}, application/json"
        request = Request(url, data, {"Accept": accepted, "Content-Type": _MEDIA_TYPE})
        if self._login:
            request.add_unredirected_header("Authorization", self._login)
        try:
            with urlopen(request, timeout=self._timeout, context=self._tls) as response:
                text = response.read(_MOST_BYTES_PER_BYTE * (MAX_SCHEMA_BYTES + 1))
        except HTTPError as error:
            with error:
                self._check_refusal(error, is_write=body is not None)
            return None
        _check_size(len(text) // _MOST_BYTES_PER_BYTE)
        return msgspec.json.decode(text, type=answer)

    def _check_refusal(self, error: HTTPError, is_write: bool) -> None:
        if error.code in (401, 403):
            raise (Forbidden if error.code == 403 else FatalError)(
                f"the schema registry refused {error.url} with status {error.code}; check "
                "--registry-username and KETFLOW_REGISTRY_PASSWORD, or KETFLOW_REGISTRY_TOKEN"
            )
        if is_write and error.code in (409, 422):
            raise FatalError(
                f"the schema registry refused the schema of predictions at {error.url}; name "
                f"another --output-topic: {error.read(300).decode(errors='replace')}"
            )
        if error.code != 404:
            raise error

    def _down(self, cause: object) -> RegistryDown:
        return RegistryDown(f"no answer from the schema registry at {self._urls[0]}: {cause}")


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_SCHEMA_BYTES:
        raise _Unusable(f"with its references it is over the limit of {MAX_SCHEMA_BYTES:,} bytes")


def _checked(url: str) -> str:
    """A message never shows the URL, which may hold a password."""
    if "@" in url:
        raise InputError(
            "--schema-registry must not hold a login; use --registry-username and "
            "KETFLOW_REGISTRY_PASSWORD"
        )
    try:
        parts = urlsplit(url := url.strip().rstrip("/"))
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isascii() or any(each in url for each in "?# "):
        raise InputError("--schema-registry takes URLs such as https://registry:8081")
    return url


def _login(settings: Settings) -> str | None:
    name, password = settings.registry_username, settings.registry_password
    if bool(name) != bool(password):
        raise InputError("--registry-username and KETFLOW_REGISTRY_PASSWORD need each other")
    if token := (settings.registry_token or "").strip():
        if name or not (token.isascii() and token.isprintable()):
            raise InputError("KETFLOW_REGISTRY_TOKEN is one line of ASCII, and takes no user name")
        return f"Bearer {token}"
    return name and "Basic " + b64encode(f"{name}:{password}".encode()).decode()


def _tls_context(settings: Settings, urls: list[str]) -> ssl.SSLContext:
    ca, certificate = settings.registry_ca_file, settings.registry_cert_file
    for path in filter(None, (ca, certificate, settings.registry_key_file)):
        if not any(url.lower().startswith("https") for url in urls):
            raise InputError(f"{path} would go unused: --schema-registry is not an https URL")
        path.open("rb").close()
    try:
        context = ssl.create_default_context(cafile=ca)
        if certificate:
            password = settings.registry_key_password or ""
            context.load_cert_chain(certificate, settings.registry_key_file, password)
    except ssl.SSLError as error:
        raise InputError(
            "the registry's TLS files must be PEM, and a locked key needs its password in "
            f"KETFLOW_REGISTRY_KEY_PASSWORD: {error}"
        ) from None
    return context
