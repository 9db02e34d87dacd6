"""Waits for a Qiskit job, within a deadline and without leaking credentials."""

import contextlib
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from ketflow.errors import BackendError, KetflowError

# Providers quote requests in their errors. Hide named secrets, a URL's user and any long word.
_SECRET = re.compile(
    r"(?:bearer|basic) \S+"
    r"|(?:token|key|password|secret|authorization)\W{0,2}[=:]\W{0,3}(?:bearer |basic )?\S+"
    r"|(?<=//)[^/\s]+@"
    r"|[\w+=-]{28,}",
    re.IGNORECASE,
)


def describe(error: Exception) -> str:
    if isinstance(error, KetflowError):
        return str(error)
    text = " ".join(str(error)[:2000].split())
    return f"{type(error).__name__}: {_SECRET.sub('[hidden]', text)[:500]}"


class Deadline:
    """One time limit over several steps. Any failure in a step is a `BackendError`."""

    def __init__(self, backend: str, seconds: float) -> None:
        self._backend = backend
        self._seconds = seconds
        self._end = time.monotonic() + seconds

    def call(self, step: Callable[[], Any]) -> Any:
        # Few providers' calls take a timeout, so a thread makes the call and this one waits.
        results: list[Any] = []
        problems: list[str] = []

        def work() -> None:
            try:
                results.append(step())
            except Exception as error:
                problems.append(describe(error))

        thread = threading.Thread(target=work, name="ketflow-job", daemon=True)
        thread.start()
        thread.join(min(self._end - time.monotonic(), threading.TIMEOUT_MAX))
        if results:
            return results[0]
        if problems:
            raise BackendError(f"a job on {self._backend} failed: {problems[0]}")
        raise BackendError(f"a job on {self._backend} timed out after {self._seconds:g} s")

    def run(self, submit: Callable[[], Any]) -> Any:
        """Submit a job and return its result. A job that nobody waits for is cancelled."""
        jobs: list[Any] = []
        abandoned = threading.Event()

        def cancel() -> None:
            with contextlib.suppress(Exception):
                jobs.pop().cancel()

        def step() -> Any:
            jobs.append(job := submit())
            return cancel() if abandoned.is_set() else job.result()

        try:
            return self.call(step)
        except BaseException:
            abandoned.set()
            with contextlib.suppress(BackendError):
                Deadline(self._backend, 10).call(cancel)
            raise
