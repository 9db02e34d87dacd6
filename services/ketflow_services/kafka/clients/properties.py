"""The configuration that both clients get, under Kafka's standard names."""

from ketflow_services.kafka.port import BATCH_BYTES, Subscription
from ketflow_services.settings import Settings

Config = dict[str, object]

MAX_RECORD_BYTES = 64 << 20
"""Before compression. Both clients would stop at 1 MiB, whatever the topic allows."""

RETRY_BACKOFF_MS = 20

COMMON: Config = {
    "client.id": "ketflow",
    "reconnect.backoff.max.ms": 1000,
    "retry.backoff.ms": RETRY_BACKOFF_MS,
    "allow.auto.create.topics": False,
}
CONSUMER: Config = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "fetch.max.bytes": 8 << 20,
}


def producer_config(settings: Settings, transactional_id: str | None, max_bytes: int) -> Config:
    return {
        "enable.idempotence": True,
        "transactional.id": transactional_id,
        "transaction.timeout.ms": int(settings.transaction_timeout * 1000),
        "compression.type": None if settings.compression == "none" else settings.compression,
        "batch.size": min(max_bytes, BATCH_BYTES),
        # A transaction is refused until the brokers have written the markers of the one before.
        "retry.backoff.ms": 3,
    }


def member_config(settings: Settings, subscription: Subscription) -> Config:
    session_ms = int(settings.session_timeout * 1000)
    return {
        "group.id": subscription.group,
        "enable.auto.commit": False,
        "session.timeout.ms": session_ms,
        "heartbeat.interval.ms": min(1000, session_ms // 4),
        "max.poll.interval.ms": max(session_ms, 300_000),
    }
