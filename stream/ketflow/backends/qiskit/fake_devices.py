"""The recorded calibrations of IBM's devices, which ship with qiskit-ibm-runtime."""

import difflib
import functools
from typing import Any

from qiskit.transpiler import Target

from ketflow.errors import InputError


def fake_device_kinds() -> dict[str, Any]:
    from qiskit_ibm_runtime import fake_provider

    kinds = vars(fake_provider).values()
    return {kind.backend_name: kind for kind in kinds if getattr(kind, "backend_name", None)}


@functools.cache
def fake_device(name: str) -> Target:
    if name not in (devices := fake_device_kinds()):
        nearest = ", ".join(difflib.get_close_matches(name, devices, cutoff=0))
        raise InputError(f"there is no fake device {name!r}; the nearest names are {nearest}")
    return devices[name]().target
