"""How ketflow's numba functions are compiled and cached."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it. Python cannot call it."""
    compiler = numba.njit(
        forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
    )
    return cast(Function, compiler(function))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls: cached on disk, and run without the GIL."""
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    # With no writable folder for the cache, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba stamps a cache with the kernel's own file, and would miss a change in a helper.
        index, folder = self._cache_file, Path(function.__code__.co_filename).parent
        index._source_stamp = (index._source_stamp, _digest(folder))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import its whole compiler, which only a miss needs.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs time, and must not stop a stream
            super().save_overload(sig, data)


@functools.cache
def _digest(folder: Path) -> str:
    """Of the files that a kernel in this folder may inline a helper or a constant from."""
    sources = sorted([*Path(__file__).parent.glob("*.py"), *folder.glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
