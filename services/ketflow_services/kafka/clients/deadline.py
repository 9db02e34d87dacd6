"""A time limit for client calls that have none, or that do not keep theirs."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from ketflow_services.kafka.clients.failures import unreachable
from ketflow_services.settings import Settings

T = TypeVar("T")


def within(seconds: float, settings: Settings, function: Callable[[], T]) -> T:
    """A call that overruns goes on in its own thread, so its client must not be used again."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(function())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return result.result(seconds)
    except TimeoutError:
        raise unreachable(settings, "no answer in time") from None
