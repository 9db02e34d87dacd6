"""The settings and the failures of kafka-python, in ketflow's terms."""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import kafka
import msgspec
from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.sasl.oauth import AbstractTokenProvider

from ketflow.errors import InputError, KetflowError
from ketflow_services.kafka.clients import failures
from ketflow_services.kafka.clients.deadline import within
from ketflow_services.kafka.clients.properties import COMMON, Config
from ketflow_services.kafka.oauth import TokenSource, token_source
from ketflow_services.kafka.port import FatalError, RefusedTopicError, RetriableError
from ketflow_services.settings import Settings

T = TypeVar("T")

_KINDS = (kafka.KafkaAdminClient, kafka.KafkaConsumer, kafka.KafkaProducer)
_REFUSED_TOPIC = (
    errors.InvalidConfigurationError,
    errors.InvalidReplicationFactorError,
    errors.PolicyViolationError,
)
_FATAL = (
    errors.AuthorizationError,
    errors.IncompatibleBrokerVersion,
    errors.InconsistentGroupProtocolError,
    errors.InvalidRecordError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTopicError,
    errors.InvalidTransactionTimeoutError,
)
_LOGIN_ERRORS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)


class PythonFactory:
    """Makes clients from the settings, and turns their failures into the port's."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._common = COMMON | {
            "bootstrap_servers": [each.strip() for each in settings.bootstrap_servers.split(",")],
            "security_protocol": settings.security_protocol,
            "sasl_mechanism": settings.sasl_mechanism,
            "sasl_plain_username": settings.sasl_username,
            "sasl_plain_password": settings.sasl_password,
            "ssl_cafile": settings.ssl_ca_file,
            "ssl_certfile": settings.ssl_cert_file,
            "ssl_keyfile": settings.ssl_key_file,
            "ssl_password": settings.ssl_key_password,
            "bootstrap_timeout_ms": min(5000, int(settings.request_timeout * 1000)),
            "metrics_enabled": False,
        }
        self._tokens = token_source(settings) if settings.uses_oauth else None
        if self._tokens:
            provider = _TokenProvider(self._tokens, settings.oauth_extension)
            self._common["sasl_oauth_token_provider"] = provider
        self._options = dict(_typed_option(*each) for each in settings.client_option.items())

    def make(self, kind: Any, config: Config, client_id: str | None = None) -> Any:
        """The user's options override `config`, but not `client_id`."""
        if self._tokens:
            self._tokens.token()  # The client would take a refusal for a lost connection.
        networks: list[Any] = []

        def open_network(**config: object) -> Any:
            networks.append(KafkaNetClient(**config))
            return networks[-1]

        config = {**self._common, **config, **self._options, "kafka_client": open_network}
        config = {name.replace(".", "_"): value for name, value in config.items()}
        config["client_id"] = client_id or config["client_id"]
        try:
            with self.port_errors(), _connection_errors() as seen:
                client = kind(**{k: v for k, v in config.items() if k in kind.DEFAULT_CONFIG})
            networks.clear()
            return client
        except RetriableError:
            raise self._explain(seen) from None
        except (ValueError, TypeError) as error:
            raise InputError(f"kafka-python refused its settings: {error}") from None
        finally:
            # A client that fails to start leaves a thread and sockets behind, on every retry.
            for network in networks:
                network.close()

    @contextmanager
    def port_errors(self) -> Iterator[None]:
        try:
            yield
        except errors.KafkaConfigurationError as error:
            raise InputError(f"kafka-python refused its settings: {error}") from None
        except _LOGIN_ERRORS as error:
            raise failures.login_refused(self.settings, error) from None
        except errors.KafkaError as error:
            raise port_error(error) from None

    def call(self, function: Callable[..., T], *arguments: object, **keywords: object) -> T:
        """Call with a time limit, which the client's transaction and admin calls lack."""
        with self.port_errors():
            call = partial(function, *arguments, **keywords)
            return within(self.settings.request_timeout, self.settings, call)

    def _explain(self, causes: list[BaseException]) -> Exception:
        for cause in causes:
            if isinstance(cause, _LOGIN_ERRORS):
                return failures.login_refused(self.settings, cause)
            if "CERTIFICATE_VERIFY_FAILED" in str(cause):
                return failures.untrusted(self.settings, cause)
        # A broker refuses, then hangs up. If both arrive together, the client drops the refusal.
        if len({id(cause) for cause in causes if _came_during_login(cause)}) > 1:
            return failures.login_refused(self.settings, "the broker hangs up on every attempt")
        return failures.unreachable(self.settings, causes[-1] if causes else "no answer")


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Asked for each new connection, and before the session of an open one ends."""

    def __init__(self, tokens: TokenSource, extensions: dict[str, str]) -> None:
        self._tokens, self._extensions = tokens, extensions

    def token(self) -> str:
        try:
            return self._tokens.token().value
        except KetflowError as error:
            raise errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions


def port_error(error: Exception | str) -> Exception:
    """A failed transaction, and some admin calls, report their cause only as text."""
    for causes, kind in ((_REFUSED_TOPIC, RefusedTopicError), (_FATAL, FatalError)):
        if isinstance(error, causes) or any(each.__name__ in str(error) for each in causes):
            return kind(f"Kafka: {error}")
    return RetriableError(f"Kafka: {error}")


def _came_during_login(error: BaseException) -> bool:
    frames = traceback.extract_tb(error.__traceback__)
    return any(frame.name == "_sasl_authenticate" for frame in frames)


@contextmanager
def _connection_errors() -> Iterator[list[BaseException]]:
    """A failed bootstrap raises a bare timeout. Its causes appear only in the client's log."""
    seen: list[BaseException] = []

    def note(record: logging.LogRecord) -> bool:
        causes = [each for each in record.args or () if isinstance(each, BaseException)]
        seen.extend(each for each in causes if not isinstance(each, errors.KafkaTimeoutError))
        return True

    log = logging.getLogger("kafka.net.manager")
    log.addFilter(note)
    try:
        yield seen
    finally:
        log.removeFilter(note)


def _typed_option(written: str, text: str) -> tuple[str, object]:
    name = written.replace(".", "_")
    if not any(name in kind.DEFAULT_CONFIG for kind in _KINDS):
        raise InputError(f"--client-option: kafka-python has no setting {written}")
    if name.startswith(("sasl_", "client_")) or name == "ssl_password":
        return name, text
    with suppress(msgspec.DecodeError):
        return name, msgspec.json.decode(text.lower(), type=int | float | bool)
    if any(isinstance(kind.DEFAULT_CONFIG.get(name), int | float) for kind in _KINDS):
        raise InputError(f"--client-option {written} must be a number, or true or false")
    return name, text
