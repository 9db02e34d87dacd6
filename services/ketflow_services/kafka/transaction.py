"""The one routine that commits: predictions, state, requests and the events of the sidecar."""

from collections.abc import Iterable, Mapping

from ketflow_services.kafka.port import Message, Positions, Producer


def commit(
    producer: Producer,
    outputs: Mapping[str, Iterable[Message]],
    offsets: Positions | None = None,
    group_metadata: object = None,
) -> None:
    """The outputs, by topic, and the offsets of their input become visible together, or not at all.

    The outputs are computed before the transaction begins, so that none is open during a
    training. If this raises, it may or may not have taken effect, so the state in memory may be
    ahead of Kafka's: drop both that state and the producer, and restore.
    """
    producer.begin_transaction()
    for topic, messages in outputs.items():
        if messages:
            producer.send(topic, messages)
    producer.flush()
    if offsets:
        producer.send_offsets(offsets, group_metadata)
    producer.commit_transaction()
