"""Makes a backend from its name."""

from typing import Any

from ketflow.backends.base import DEFAULT_TIMEOUT, Backend, Gradient
from ketflow.checks import require_extra
from ketflow.errors import InputError


def make_backend(
    backend: str | Backend = "native",
    *,
    shots: int | None = None,
    seed: int = 0,
    gradient: Gradient | None = None,
    budget: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Backend:
    """The backend named `native`, `aer`, `aer:FAKE_DEVICE` or `ibm:DEVICE`.

    A backend that is already made passes through, with the options that it was made with.
    `budget` limits circuit runs over the backend's life, with the overhead of a device's jobs,
    and `timeout` the seconds that one batch of them may take on Qiskit.

    >>> make_backend("native", shots=1024)
    <native backend: shots=1024, gradient='parameter-shift', budget=None>
    """
    if not isinstance(backend, str):
        if not hasattr(backend, "compile"):
            raise InputError(
                f"backend must be a name or a ketflow backend, got a {type(backend).__name__}; "
                "wrap a Qiskit sampler or estimator in PrimitiveBackend"
            )
        return backend
    options: dict[str, Any] = {"shots": shots, "seed": seed, "gradient": gradient, "budget": budget}
    match backend.split(":"):
        case ["native"]:
            from ketflow.backends.native.backend import NativeBackend

            return NativeBackend(**options)
        case ["aer", *device] if len(device) <= 1:
            require_extra("qiskit_aer", "aer", "this backend")
            if device:
                require_extra("qiskit_ibm_runtime", "ibm", "this backend")
            from ketflow.backends.qiskit.aer import AerBackend

            return AerBackend(*device, timeout=timeout, **options)
        case ["ibm", device_name] if device_name:
            require_extra("qiskit_ibm_runtime", "ibm", "this backend")
            from ketflow.backends.qiskit.ibm import IBMBackend

            return IBMBackend(device_name, timeout=timeout, **options)
        case ["primitive"]:
            raise InputError(
                "the backend 'primitive' stands for a sampler or estimator that was passed in "
                "and is never saved: pass it again, or choose a backend such as native"
            )
    raise InputError(f"unknown backend {backend!r}: use native, aer, aer:FAKE_DEVICE or ibm:DEVICE")
