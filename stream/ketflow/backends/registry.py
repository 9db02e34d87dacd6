"""Makes a backend from its name."""

from typing import get_args

from ketflow.backends.base import Backend, Usage
from ketflow.backends.gradients import Gradient
from ketflow.errors import InputError

MAX_SHOTS = 1 << 24


def make_backend(
    backend: str | Backend = "native",
    *,
    shots: int | None = None,
    seed: int = 0,
    gradient: Gradient | None = None,
) -> Backend:
    """A backend for a name. One that is already made passes through."""
    if not isinstance(backend, str):
        return backend
    if shots is not None and not 1 <= shots <= MAX_SHOTS:
        raise InputError(f"shots must be from 1 to {MAX_SHOTS:,}, got {shots}")
    if gradient not in (None, *get_args(Gradient)):
        raise InputError(f"gradient must be one of {get_args(Gradient)}, got {gradient!r}")
    if backend != "native":
        raise InputError(f"unknown backend {backend!r}")
    from ketflow.backends.native.backend import NativeBackend

    rule = gradient or ("parameter-shift" if shots else "adjoint")
    return NativeBackend(shots, seed, rule, Usage())
