"""A place in a consumer group, kept by a thread of its own so that no slow step can lose it."""

import threading
from dataclasses import dataclass

from ketflow_services.kafka.port import Partition, Subscription
from ketflow_services.serve.context import ServiceContext


@dataclass(frozen=True, eq=False)
class Assignment:
    """An unbroken spell of owning some partitions. Terms compare by identity."""

    partitions: frozenset[Partition]
    group_metadata: object
    """A transaction that commits offsets with these fails once the group has moved on."""


def member_name(role: str) -> str:
    return f"ketflow-{role}"


class Membership:
    def __init__(self, context: ServiceContext, group: str, topic: str, *, sticky: bool) -> None:
        self._context = context
        self._assignment: Assignment | None = None
        self._failure: Exception | None = None
        self._leaving = False
        name = member_name(context.settings.role)
        self._member = context.cluster.join(
            Subscription(group, topic, name, sticky, self._gain, self._lose)
        )
        self._thread = threading.Thread(target=self._keep, name="membership", daemon=True)
        self._thread.start()

    @property
    def assignment(self) -> Assignment | None:
        """None while this member owns nothing."""
        if self._failure:
            raise self._failure
        return self._assignment

    def wait_for_assignment(self) -> Assignment:
        """Stand by until the group gives this member something."""
        rests = 0
        while (assignment := self.assignment) is None:
            self._context.rest(0.05)
            # A routine rebalance is over before this.
            if (rests := rests + 1) == 40:
                self._context.enter("standby")
        return assignment

    def close(self) -> None:
        """Leave the group, so that another member takes over at once."""
        self._leaving = True
        self._thread.join(5)

    def _gain(self, partitions: set[Partition], group_metadata: object) -> None:
        if partitions:
            self._assignment = Assignment(frozenset(partitions), group_metadata)

    def _lose(self, partitions: set[Partition]) -> None:
        if partitions:
            self._assignment = None

    def _keep(self) -> None:
        try:
            while not self._leaving:
                self._member.keep_alive()
                self._context.beat_if_computing()
        except Exception as error:
            self._failure = error
        finally:
            self._member.close()
