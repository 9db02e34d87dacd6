"""The commit protocol."""

from collections.abc import Iterable, Mapping

from ketflow_services.kafka.port import Message, Positions, Producer


def commit(
    producer: Producer,
    outputs: Mapping[str, Iterable[Message]],
    offsets: Positions | None = None,
    group_metadata: object = None,
) -> None:
    """Everything becomes visible together, or nothing does.

    The outputs are computed before the transaction begins, so that none is open during a
    training. If this raises, nobody knows whether it took effect, and the state in memory is
    ahead of Kafka's or level with it: drop both that state and the producer, and restore.
    """
    producer.begin()
    for topic, messages in outputs.items():
        if messages:
            producer.send(topic, messages)
    producer.commit(offsets or {}, group_metadata)
