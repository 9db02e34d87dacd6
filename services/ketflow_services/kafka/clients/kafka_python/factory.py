"""The settings and the failures of kafka-python, in ketflow's terms."""

import logging
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import kafka
import msgspec
from kafka import errors
from kafka.net.compat import KafkaNetClient

from ketflow.errors import InputError
from ketflow_services.kafka.clients import connection
from ketflow_services.kafka.clients.deadline import within
from ketflow_services.kafka.port import FatalError, RetriableError
from ketflow_services.settings import Settings

T = TypeVar("T")

_KINDS = (kafka.KafkaAdminClient, kafka.KafkaConsumer, kafka.KafkaProducer)
_REFUSALS = (
    errors.AuthorizationError,
    errors.IncompatibleBrokerVersion,
    errors.InconsistentGroupProtocolError,
    errors.InvalidConfigurationError,
    errors.InvalidRecordError,
    errors.InvalidReplicationFactorError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTopicError,
    errors.InvalidTransactionTimeoutError,
    errors.PolicyViolationError,
)
_LOGIN_REFUSALS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)


class Clients:
    """Makes clients from the settings, and turns their failures into the port's."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._common = {
            "bootstrap_servers": [each.strip() for each in settings.bootstrap_servers.split(",")],
            "client_id": "ketflow",
            "security_protocol": settings.security_protocol,
            "sasl_mechanism": settings.sasl_mechanism,
            "sasl_plain_username": settings.sasl_username,
            "sasl_plain_password": settings.sasl_password,
            "ssl_cafile": settings.ssl_ca_file,
            "ssl_certfile": settings.ssl_cert_file,
            "ssl_keyfile": settings.ssl_key_file,
            "ssl_password": settings.ssl_key_password,
            "bootstrap_timeout_ms": min(5000, int(settings.request_timeout * 1000)),
            "reconnect_backoff_max_ms": 1000,
            "retry_backoff_ms": 20,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
        }
        self._options = dict(_typed_option(*each) for each in settings.client_option.items())

    def make(self, kind: Any, tuning: Mapping[str, object] = {}, **fixed: object) -> Any:
        """The user's options override the tuning, and never what is fixed."""
        networks: list[Any] = []

        def open_network(**config: object) -> Any:
            networks.append(KafkaNetClient(**config))
            return networks[-1]

        config = {**self._common, **tuning, **self._options, **fixed, "kafka_client": open_network}
        try:
            with self.failures(), _connection_errors() as seen:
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
    def failures(self) -> Iterator[None]:
        try:
            yield
        except errors.KafkaConfigurationError as error:
            raise InputError(f"kafka-python refused its settings: {error}") from None
        except _LOGIN_REFUSALS as error:
            raise connection.login_refused(self.settings, error) from None
        except errors.KafkaError as error:
            # A transaction that has failed reports its cause only in the text.
            refused = isinstance(error, _REFUSALS) or any(
                k.__name__ in str(error) for k in _REFUSALS
            )
            raise (FatalError if refused else RetriableError)(f"Kafka: {error}") from None

    def call(self, function: Callable[..., T], *arguments: object, **keywords: object) -> T:
        """Call with a time limit, which the client's transaction and admin calls lack."""
        with self.failures():
            call = partial(function, *arguments, **keywords)
            return within(self.settings.request_timeout, self.settings, call)

    def _explain(self, causes: list[BaseException]) -> Exception:
        for cause in causes:
            if isinstance(cause, _LOGIN_REFUSALS):
                return connection.login_refused(self.settings, cause)
            if "CERTIFICATE_VERIFY_FAILED" in str(cause):
                return connection.untrusted(self.settings, cause)
        # A broker refuses, then hangs up. If both arrive together, the client drops the refusal.
        if len({id(cause) for cause in causes if _came_during_login(cause)}) > 1:
            return connection.login_refused(self.settings, "the broker hangs up on every attempt")
        return connection.unreachable(self.settings, causes[-1] if causes else "no answer")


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
