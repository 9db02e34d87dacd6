"""How ketflow's numba functions are compiled and cached."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast
from uuid import uuid4

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys

from ketflow.compiled.stamp import source_stamp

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


class _Stored(CompileResultCacheImpl):  # type: ignore[misc]
    def reduce(self, result: Any) -> Any:
        # Loading an environment imports its module, and that of numba's `sum` imports scipy.linalg.
        # Only constants are ever read from one, and it has none.
        *parts, environments = super().reduce(result)
        slow = "numba.np.arraymath"
        return *parts, [e for e in environments if e.consts or e.globals["__name__"] != slow]


class _Cache(FunctionCache):  # type: ignore[misc]
    _impl_class = _Stored

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba's own stamp covers only the kernel's file. This one is taken at the first call,
        # when the helpers that are defined below the kernel exist too.
        self._cache_file._source_stamp = source_stamp(self._py_func)
        # numba would first import its whole compiler, which only a miss needs.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        # numba numbers the files and lists each before it writes it, so one process could load
        # what another had compiled for other types, or from older source.
        self._cache_file._data_name_pattern = f"{self._impl.filename_base}.{uuid4().hex[:16]}.nbc"
        with contextlib.suppress(OSError):  # a full disk costs time, and must not stop a stream
            super().save_overload(sig, data)
