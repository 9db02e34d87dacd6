"""A digest of everything that numba compiles into a kernel, to tell when its cache is stale."""

import hashlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np

_PACKAGES = "ketflow", "ketflow_services"
# No kernel names the compiler's options or the vector operators, yet each depends on them.
_SET_UP = hashlib.sha256(
    b"".join(Path(__file__).with_name(name).read_bytes() for name in ("jit.py", "simd.py"))
)


def source_stamp(kernel: FunctionType) -> str:
    """Covers the code of the kernel and its helpers, and the value of each constant they read.

    It takes values and not files, since an imported or computed constant does not say where it
    came from. An edit elsewhere in ketflow leaves the stamp as it was.
    """
    digest, functions = _SET_UP.copy(), [kernel]
    for function in functions:
        for value in _inputs(function):
            if isinstance(value, np.ndarray):
                digest.update(f"{value.dtype}{value.shape}".encode() + value.tobytes())
            elif isinstance(value, type) or not callable(value):
                digest.update(repr((value, getattr(value, "_fields", None))).encode())
            else:
                helper = inspect.unwrap(value)
                digest.update(getattr(helper, "__name__", "").encode())
                if _in_ketflow(helper) and helper not in functions:
                    functions.append(helper)
    return digest.hexdigest()


def _inputs(function: FunctionType) -> Iterator[object]:
    """Its code, defaults and closure, and the globals and module attributes that it names."""
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        yield code.co_code, code.co_names, code.co_varnames
        yield [each for each in code.co_consts if not isinstance(each, CodeType)]
    names = sorted({name for code in codes for name in code.co_names})
    pending = [function.__defaults__, *(cell.cell_contents for cell in function.__closure__ or ())]
    pending += map(function.__globals__.get, names)
    modules = set()
    for value in pending:
        if isinstance(value, tuple):
            pending += [type(value), *value]
        elif isinstance(value, ModuleType) and _in_ketflow(value) and value not in modules:
            modules.add(value)
            pending += map(vars(value).get, names)
        elif callable(value) or np.isscalar(value) or isinstance(value, np.ndarray | np.dtype):
            yield value


def _in_ketflow(value: object) -> bool:
    if isinstance(value, FunctionType):
        return value.__module__.partition(".")[0] in _PACKAGES
    return isinstance(value, ModuleType) and value.__name__.partition(".")[0] in _PACKAGES
