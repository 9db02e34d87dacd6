"""The one routine that commits: predictions, state, requests and the events of the sidecar."""

from collections.abc import Iterable, Mapping

from ketflow_services.kafka.port import Message, Positions, Producer


def commit(
    producer: Producer,
    outputs: Mapping[str, Iterable[Message]],
    offsets: Positions | None = None,
    group_metadata: object = None,
    is_member: bool = True,
) -> None:
    """The outputs, by topic, and the offsets of their input become visible together, or not at all.

    The outputs are computed before the transaction begins, so that none is open during a
    training. If this raises, it may or may not have taken effect, so the state in memory may be
    ahead of Kafka's: drop both that state and the producer, and restore.

    A member of the group is fenced as it sends its offsets. So it sends them last: a successor
    then finds its records, and waits for the outcome. Others send them first, since librdkafka
    sleeps 20 ms if records come before the brokers have finished the last transaction.
    """
    producer.begin_transaction()
    if offsets and not is_member:
        producer.send_offsets(offsets, group_metadata)
    for topic, messages in outputs.items():
        if messages:
            producer.send(topic, messages)
    producer.flush()
    if offsets and is_member:
        producer.send_offsets(offsets, group_metadata)
    producer.commit_transaction()
