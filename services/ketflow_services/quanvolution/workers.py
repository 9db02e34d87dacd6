"""Where chunks are processed: on one thread, on all of this machine's cores, or on Dask."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any, Protocol

from ketflow.checks import require_extra
from ketflow.errors import KetflowError
from ketflow.quanvolution.extractor import Extractor
from ketflow_services.quanvolution.images import RawImage
from ketflow_services.quanvolution.task import ChunkResult, Task, process, process_in_worker

_CONNECT_SECONDS = 15

Pending = Callable[[], ChunkResult]
"""Waits for one chunk's result."""


def usable_cores() -> int:
    """Unlike `os.cpu_count`, this keeps within a container's quota."""
    from joblib import cpu_count  # slow to import

    return int(cpu_count())


class Workers(Protocol):
    @property
    def window(self) -> int:
        """The chunks to have under way: enough to keep all busy, few enough to bound memory."""

    def submit(self, items: list[RawImage]) -> Pending: ...

    def close(self) -> None: ...


class OneWorker:
    """Runs everything through the caller's extractor, and so through one table and one budget."""

    window = 1

    def __init__(self, task: Task, extractor: Extractor) -> None:
        self._task, self._extractor = task, extractor

    def submit(self, items: list[RawImage]) -> Pending:
        return lambda: process(self._task, self._extractor, items)

    def close(self) -> None:
        """There is nothing to stop."""


class ThreadWorkers:
    """The kernels and Pillow's decoders release the GIL, and a process would cost 200 MB more."""

    def __init__(self, task: Task, count: int) -> None:
        self._task = task
        self._pool = ThreadPoolExecutor(count)
        self.window = count + 2

    def submit(self, items: list[RawImage]) -> Pending:
        return self._pool.submit(process_in_worker, self._task, items).result

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class DaskWorkers:
    """Images travel to the workers and features back, so they need no shared file system."""

    def __init__(self, task: Task, scheduler: str) -> None:
        self._task = task
        require_extra("distributed", "dask", "--scheduler")
        distributed: Any = import_module("distributed")
        try:
            self._client = distributed.Client(
                scheduler, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise KetflowError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
        if not self._client.nthreads():
            logging.getLogger(__name__).warning("the Dask cluster has no workers yet; waiting")

    @property
    def window(self) -> int:
        return 2 * max(1, sum(self._client.nthreads().values()))

    def submit(self, items: list[RawImage]) -> Pending:
        # As arguments, Dask would search the list and its dataclasses for tasks, item by item.
        future = self._client.submit(partial(process_in_worker, self._task, items), pure=False)

        def wait() -> ChunkResult:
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
