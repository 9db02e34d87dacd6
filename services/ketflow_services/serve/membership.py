"""A place in a consumer group, kept by a thread of its own so that no slow step can lose it."""

import threading
from dataclasses import dataclass

from ketflow_services.kafka.port import Enrolment, Partition
from ketflow_services.serve.session import Session


@dataclass(frozen=True, eq=False)
class Term:
    """An unbroken spell of owning some partitions. Terms compare by identity."""

    partitions: frozenset[Partition]
    credentials: object
    """A transaction that commits offsets with these fails once the group has moved on."""


def member_name(role: str) -> str:
    return f"ketflow-{role}"


class Membership:
    def __init__(self, session: Session, group: str, topic: str, *, sticky: bool) -> None:
        self._session = session
        self._term: Term | None = None
        self._failure: Exception | None = None
        self._leaving = False
        name = member_name(session.settings.role)
        self._member = session.cluster.join(
            Enrolment(group, topic, name, sticky, self._gain, self._lose)
        )
        self._thread = threading.Thread(target=self._keep, name="membership", daemon=True)
        self._thread.start()

    @property
    def term(self) -> Term | None:
        """None while this member owns nothing."""
        if self._failure:
            raise self._failure
        return self._term

    def wait_for_term(self) -> Term:
        """Stand by until the group gives this member something."""
        rests = 0
        while (term := self.term) is None:
            self._session.rest(0.05)
            # A routine rebalance is over before this.
            if (rests := rests + 1) == 40:
                self._session.enter("standby")
        return term

    def close(self) -> None:
        """Leave the group, so that another member takes over at once."""
        self._leaving = True
        self._thread.join(5)

    def _gain(self, partitions: set[Partition], credentials: object) -> None:
        if partitions:
            self._term = Term(frozenset(partitions), credentials)

    def _lose(self, partitions: set[Partition]) -> None:
        if partitions:
            self._term = None

    def _keep(self) -> None:
        try:
            while not self._leaving:
                self._member.keep_alive()
                self._session.beat_if_computing()
        except Exception as error:
            self._failure = error
        finally:
            self._member.close()
