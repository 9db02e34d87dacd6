"""Chooses the instance that tries to lead. Fencing, not this, keeps two from both committing."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ketflow_services.kafka.port import RetriableError
from ketflow_services.serve.context import Every, ServiceContext
from ketflow_services.serve.membership import Assignment, Membership


class Election:
    """The group waits a whole session for a leader that was killed. Its restart need not.

    A leader keeps touching `mark`, a file beside its local store. An instance that has got that
    store's lock, and finds the mark fresh and one member in the group, knows that member is dead.
    """

    def __init__(self, context: ServiceContext, mark: Path) -> None:
        group, session = context.names.election_group, context.settings.session_timeout
        self._mark, self._touch = mark, Every(0.5)
        self._elected: Assignment | None = None
        self._unelected_until = 0.0
        with suppress(FileNotFoundError):
            is_fresh = time.time() - mark.stat().st_mtime < session
            if is_fresh and len(context.cluster.member_client_ids(group)) == 1:
                self._unelected_until = time.monotonic() + 3 * session
        self._membership = Membership(context, group, context.names.control, cooperative=True)

    def wait(self, meanwhile: Callable[[], None]) -> None:
        """Stand by until this instance may lead."""
        if time.monotonic() >= self._unelected_until:
            self._elected = self._membership.wait_for_assignment(meanwhile)

    def check(self) -> None:
        """Call this all the while it leads."""
        assignment = self._membership.assignment
        if self._elected is None and assignment:
            self._elected, self._unelected_until = assignment, 0.0
        is_awaited = assignment is None and time.monotonic() < self._unelected_until
        if not is_awaited and (assignment is None or assignment is not self._elected):
            raise RetriableError("another instance has been elected")
        if self._touch.due():
            with suppress(OSError):  # Without it, a restart only takes longer.
                self._mark.touch()

    def close(self) -> None:
        self._mark.unlink(missing_ok=True)
        self._membership.close()
