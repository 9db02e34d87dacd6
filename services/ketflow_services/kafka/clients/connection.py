"""Checks the connection settings, and opens a `Cluster` with the chosen client."""

import re
import ssl

from ketflow.checks import require_extra
from ketflow.errors import InputError
from ketflow_services.kafka.clients.failures import RefusedTokenError
from ketflow_services.kafka.oauth import token_source
from ketflow_services.kafka.port import Cluster, FatalError
from ketflow_services.settings import Settings

# Exactly-once rests on these, so they cannot be passed through.
_RESERVED = {
    "acks",
    "auto.offset.reset",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.idempotence",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "isolation.level",
    "partition.assignment.strategy",
    "request.required.acks",
    "transactional.id",
}


def connect(settings: Settings) -> Cluster:
    """Return once a broker has answered."""
    _check(settings)
    try:
        return _open(settings)
    except RefusedTokenError:
        token_source(settings).forget()
    try:
        return _open(settings)
    except RefusedTokenError as error:
        raise FatalError(
            f"{error}; check --oauth-scope, --oauth-extension, and that the brokers take "
            "OAUTHBEARER and this issuer"
        ) from None


def _open(settings: Settings) -> Cluster:
    if settings.client == "kafka-python":
        from ketflow_services.kafka.clients.kafka_python.cluster import PythonCluster

        return PythonCluster(settings)
    require_extra("confluent_kafka", "confluent", "--client confluent")
    from ketflow_services.kafka.clients.confluent.cluster import ConfluentCluster

    return ConfluentCluster(settings)


def _check(settings: Settings) -> None:
    for name in settings.client_option:
        if name.replace("_", ".") in _RESERVED:
            raise InputError(f"--client-option cannot set {name}: exactly-once depends on it")
    for server in settings.bootstrap_servers.split(","):
        host, colon, port = server.strip().rpartition(":")
        if not port or (colon and not (host and port.isdecimal() and int(port) < 65536)):
            raise InputError(f"--bootstrap-servers takes host:port, not {server!r}")
    protocol = settings.security_protocol
    if settings.sasl_username and "SASL" not in protocol:
        raise InputError("--sasl-username needs --security-protocol SASL_SSL or SASL_PLAINTEXT")
    if settings.sasl_username and not settings.sasl_password:
        raise InputError("--sasl-username needs a password in KETFLOW_SASL_PASSWORD")
    if settings.uses_oauth:
        _check_oauth(settings)
    elif "SASL" in protocol and not settings.sasl_username and not settings.client_option:
        raise InputError(
            f"--security-protocol {protocol} needs --sasl-username, or --sasl-mechanism OAUTHBEARER"
        )
    for path in filter(None, (settings.ssl_ca_file, settings.ssl_cert_file, settings.ssl_key_file)):
        if "SSL" not in protocol:
            raise InputError(f"{path} would go unused: set --security-protocol SSL or SASL_SSL")
        path.open("rb").close()
    try:
        # A client would meet these only as it connects, and take them for a passing failure.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if settings.ssl_ca_file:
            context.load_verify_locations(settings.ssl_ca_file)
        if settings.ssl_cert_file:
            password = settings.ssl_key_password or ""
            context.load_cert_chain(settings.ssl_cert_file, settings.ssl_key_file, password)
    except ssl.SSLError as error:
        raise InputError(
            "the TLS files must be PEM, and a locked key needs its password in "
            f"KETFLOW_SSL_KEY_PASSWORD: {error}"
        ) from None


def _check_oauth(settings: Settings) -> None:
    if "SASL" not in settings.security_protocol:
        raise InputError("OAUTHBEARER needs --security-protocol SASL_SSL or SASL_PLAINTEXT")
    if settings.sasl_username:
        raise InputError("OAUTHBEARER takes --oauth-client-id, not --sasl-username")
    for name, value in settings.oauth_extension.items():
        if name == "auth" or not re.fullmatch("[A-Za-z]+=[ -~]+", f"{name}={value}"):  # RFC 7628
            raise InputError(
                f"--oauth-extension {name!r} needs a name of letters, other than auth, and a value "
                "in ASCII"
            )
