"""Where chunks are processed: here, on this machine's other cores, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import Protocol

from joblib import cpu_count

from ketflow.errors import KetflowError
from ketflow.quanvolution.extractor import Extractor
from ketflow_services.quanvolution.extras import import_extra
from ketflow_services.quanvolution.sources import Item
from ketflow_services.quanvolution.work import Result, Task, process, process_in_worker

# About what starting a pool costs. A job that is nearly done by then is better off without one.
_POOL_START_SECONDS = 1.0
_CONNECT_SECONDS = 15

Pending = Callable[[], Result]
"""Waits for one chunk's result."""


class Workers(Protocol):
    @property
    def window(self) -> int:
        """The chunks to have under way: enough to keep all busy, few enough to bound memory."""

    def submit(self, items: list[Item], chunks_left: int) -> Pending: ...

    def close(self) -> None: ...


class LocalWorkers:
    """`count` processes. None starts in this one, and turns to all cores if the job is long."""

    def __init__(self, task: Task, extractor: Extractor, count: int | None) -> None:
        self._task, self._extractor = task, extractor
        self._count: int = count or cpu_count()  # It heeds a container's CPU quota.
        self._pool = self._start_pool() if count and count > 1 else None
        self._durations: list[float] = []

    @property
    def window(self) -> int:
        return 1 if self._pool is None else 2 * self._count

    def submit(self, items: list[Item], chunks_left: int) -> Pending:
        if self._pool is None and self._count > 1 and self._is_long(chunks_left):
            self._pool = self._start_pool()
        if self._pool is not None:
            try:
                future = self._pool.submit(process_in_worker, self._task, items)
            except BrokenExecutor:
                raise _worker_died() from None
            return lambda: _wait(future)
        start = time.monotonic()
        result = process(self._task, self._extractor, items)
        self._durations.append(time.monotonic() - start)
        return lambda: result

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def _is_long(self, chunks_left: int) -> bool:
        # The first chunk also pays for loading the kernels, so the second is the one to go by.
        if len(self._durations) < 2 or chunks_left < 2:
            return False
        return self._durations[-1] * chunks_left * (1 - 1 / self._count) > _POOL_START_SECONDS

    def _start_pool(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(self._count, context, initializer=_follow_parent)


class DaskWorkers:
    """Images travel to the workers and features back, so they need no shared file system."""

    def __init__(self, task: Task, scheduler: str) -> None:
        self._task = task
        self._distributed = import_extra("distributed", "dask", "--scheduler")
        try:
            self._client = self._distributed.Client(
                scheduler, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise KetflowError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None

    @property
    def window(self) -> int:
        return 2 * max(1, sum(self._client.nthreads().values()))

    def submit(self, items: list[Item], chunks_left: int) -> Pending:
        chunk = _Chunk(self._task, items)
        future = self._client.submit(_Chunk.process, chunk, pure=False)

        def wait() -> Result:
            try:
                return future.result()  # type: ignore[no-any-return]
            except KetflowError:
                raise
            except Exception as error:
                raise KetflowError(
                    f"the Dask cluster failed ({error!r}); its workers need this release of "
                    "ketflow. Run the command again to resume"
                ) from None

        return wait

    def close(self) -> None:
        self._client.close()


class _Chunk:
    """One opaque argument. Dask would search lists and dataclasses for tasks, item by item."""

    def __init__(self, task: Task, items: list[Item]) -> None:
        self._task, self._items = task, items

    def process(self) -> Result:
        return process_in_worker(self._task, self._items)


def _wait(future: Future[Result]) -> Result:
    try:
        return future.result()
    except BrokenExecutor:
        raise _worker_died() from None


def _worker_died() -> KetflowError:
    return KetflowError(
        "a worker process died, perhaps for lack of memory; run the command again, "
        "with fewer --workers, to resume"
    )


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed outright."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
