"""How ketflow's numba functions are compiled and cached."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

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
        compiled.enable_caching()
        # numba stamps a cache with the kernel's own file, and would miss a change in a helper.
        index = compiled._cache._cache_file
        index._source_stamp = (index._source_stamp, _helpers_digest())
    return cast(Function, compiled)


@functools.cache
def _helpers_digest() -> str:
    names = ("jit", "simd", "simd_math", "layout", "sampling", "stages")
    sources = (Path(__file__).with_name(f"{name}.py") for name in names)
    return hashlib.sha256(b"".join(p.read_bytes() for p in sources)).hexdigest()
