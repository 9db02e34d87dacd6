"""The messages for the failures that both clients meet."""

from ketflow_services.kafka.port import FatalError, RetriableError, TooLargeError
from ketflow_services.settings import Settings


class RefusedTokenError(RetriableError):
    """It may only have run out. Connecting again shows whether a new one is refused too."""


def unreachable(settings: Settings, cause: object) -> RetriableError:
    return RetriableError(
        f"cannot reach Kafka at {settings.bootstrap_servers} "
        f"over {settings.security_protocol}: {cause}"
    )


def login_refused(settings: Settings, cause: object) -> Exception:
    if settings.uses_oauth:
        return RefusedTokenError(
            f"Kafka refused the token of {settings.oauth_client_id!r}: {cause}"
        )
    return FatalError(
        f"Kafka refused the {settings.sasl_mechanism} login of {settings.sasl_username!r}; "
        f"check the user name, password and mechanism: {cause}"
    )


def untrusted(settings: Settings, cause: object) -> FatalError:
    return FatalError(
        f"the TLS certificate of {settings.bootstrap_servers} could not be verified; "
        f"check --ssl-ca-file and the host name: {cause}"
    )


def too_large(cause: str) -> TooLargeError:
    """`cause` names the topic."""
    return TooLargeError(
        f"a record is too large, by its topic's max.message.bytes or a --client-option: {cause}"
    )
