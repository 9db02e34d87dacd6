"""Membership of a consumer group, polled by its own thread so that no slow step can end it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ketflow_services.kafka.port import Partition, Subscription
from ketflow_services.serve.context import ServiceContext


@dataclass(frozen=True, eq=False)
class Assignment:
    """The partitions owned from one rebalance to the next. Assignments compare by identity."""

    partitions: frozenset[Partition]
    group_metadata: object
    """A transaction that commits offsets with this fails once the group has moved on."""


def client_id(role: str) -> str:
    return f"ketflow-{role}"


class Membership:
    def __init__(
        self, context: ServiceContext, group: str, topic: str, *, cooperative: bool
    ) -> None:
        self._context = context
        self._assignment: Assignment | None = None
        self._failure: Exception | None = None
        self._leaving = False
        name = client_id(context.settings.role)
        self._member = context.cluster.join(
            Subscription(group, topic, name, cooperative, self._on_assigned, self._on_revoked)
        )
        self._thread = threading.Thread(target=self._poll, name="membership", daemon=True)
        self._thread.start()

    @property
    def assignment(self) -> Assignment | None:
        """None while this member owns nothing."""
        if self._failure:
            raise self._failure
        return self._assignment

    def wait_for_assignment(self, meanwhile: Callable[[], None] = lambda: None) -> Assignment:
        """Stand by until the group gives this member something."""
        # A routine rebalance is over before this.
        routine_until = time.monotonic() + 2
        while (assignment := self.assignment) is None:
            meanwhile()
            self._context.sleep(0.05)
            if time.monotonic() > routine_until:
                self._context.enter("standby")
        return assignment

    def close(self) -> None:
        """Leave the group, so that another member takes over at once."""
        self._leaving = True
        self._thread.join(5)

    def _on_assigned(self, partitions: set[Partition], group_metadata: object) -> None:
        if partitions:
            self._assignment = Assignment(frozenset(partitions), group_metadata)

    def _on_revoked(self, partitions: set[Partition]) -> None:
        if partitions:
            self._assignment = None

    def _poll(self) -> None:
        try:
            while not self._leaving:
                self._member.poll()
                if self._context.is_computing:
                    self._context.telemetry.heartbeat()
        except Exception as error:
            self._failure = error
        finally:
            self._member.close()
