"""The settings and the failures of confluent-kafka, in ketflow's terms."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from ketflow.errors import InputError
from ketflow_services.kafka.clients import failures
from ketflow_services.kafka.clients.properties import COMMON, Config
from ketflow_services.kafka.oauth import TokenSource, token_source
from ketflow_services.kafka.port import FatalError, RefusedTopicError, RetriableError
from ketflow_services.settings import Settings

# Failures reach the user as errors of the port, so the client's own log is silent by default.
_LOG = logging.getLogger("confluent_kafka")
_LOG.addHandler(logging.NullHandler())

_TOO_LARGE = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE}
_REFUSED_TOPIC = {
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.POLICY_VIOLATION,
}
_FATAL = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}


class ConfluentFactory:
    """Makes clients from the settings, and turns their failures into the port's."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.timeout = settings.request_timeout
        self._common = COMMON | {
            "bootstrap.servers": settings.bootstrap_servers,
            "security.protocol": settings.security_protocol,
            "sasl.mechanism": settings.sasl_mechanism if settings.sasl_username else None,
            "sasl.username": settings.sasl_username,
            "sasl.password": settings.sasl_password,
            "ssl.ca.location": settings.ssl_ca_file,
            "ssl.certificate.location": settings.ssl_cert_file,
            "ssl.key.location": settings.ssl_key_file,
            "ssl.key.password": settings.ssl_key_password,
            "socket.nagle.disable": True,
        }
        self._tokens = token_source(settings) if settings.uses_oauth else None
        if self._tokens:
            # The binding calls it from a thread of its own, so an idle client renews its token too.
            give = partial(_give_token, self._tokens, settings.oauth_extension)
            self._common |= {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": give}

    def make(self, kind: Any, config: Config, client_id: str | None = None) -> Any:
        """The user's options override `config`, but not `client_id`."""
        config = {**self._common, **config, **self.settings.client_option, "logger": _LOG}
        config["client.id"] = client_id or config["client.id"]
        if self._tokens:
            self._tokens.token()  # The client would not tell why it has none.
        try:
            return kind({name: value for name, value in config.items() if value is not None})
        except KafkaException as error:
            if error.args[0].code() == KafkaError.SASL_AUTHENTICATION_FAILED:
                raise failures.login_refused(self.settings, error.args[0].str()) from None
            cause = error.args[0].str()
            raise InputError(f"confluent-kafka refused its settings: {cause}") from None

    @contextmanager
    def port_errors(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.explain(error.args[0]) from None
        except SystemError as error:
            # After a fatal error, such as fencing, the binding still calls delivery callbacks.
            raise RetriableError(f"Kafka: {error.__cause__ or error}") from None

    def explain(self, error: KafkaError, topic: str | None = None) -> Exception:
        detail = f"{topic}: {error.str()}" if topic else error.str()
        if error.code() in _TOO_LARGE:
            return failures.too_large(detail)
        if error.code() == KafkaError._AUTHENTICATION and "Disconnected" not in error.str():
            return failures.login_refused(self.settings, error.str())
        if "certificate verify failed" in error.str():
            return failures.untrusted(self.settings, error.str())
        if error.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._SSL):
            return failures.unreachable(self.settings, error.str())
        cause = f"Kafka: {error.name()}: {detail}"
        if error.code() in _REFUSED_TOPIC:
            return RefusedTopicError(cause)
        return FatalError(cause) if error.code() in _FATAL else RetriableError(cause)


def _give_token(
    tokens: TokenSource, extensions: dict[str, str], _: str
) -> tuple[str, float, str, dict[str, str]]:
    token = tokens.token()
    # The client asks again after 80% of the life that it is told, and a broker ends a session with
    # its token. Telling it less leaves time to renew the token before the session.
    early = (token.renew_at + token.expires_at) / 2
    return token.value, early if time.time() < token.renew_at else token.expires_at, "", extensions
