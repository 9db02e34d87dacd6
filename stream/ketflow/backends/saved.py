"""What a saved model or monitor remembers of its backend, and how that is opened again."""

from typing import cast

from ketflow.backends.base import Backend, Gradient, Usage
from ketflow.backends.metered import default_gradient
from ketflow.backends.registry import make_backend
from ketflow.errors import InputError
from ketflow.saved.container import recast
from ketflow.saved.model import SavedBackend, SavedUsage


def record_backend(backend: Backend) -> SavedBackend:
    # Usage is kept only under a budget, since predictions count too and must not change a model.
    spent = Usage() if backend.budget is None else backend.usage
    options = backend.name, backend.shots, backend.gradient, backend.budget, backend.seed
    return SavedBackend(*options, recast(spent, SavedUsage))


def reopen_backend(saved: SavedBackend, chosen: str | Backend | None) -> Backend:
    """The chosen backend, or else the saved one. A restart does not refill the budget."""
    if chosen is None and saved.name.startswith("ibm:"):
        raise InputError(
            f"the model was saved on {saved.name!r}, where jobs cost money; "
            "name a backend to load it on"
        )
    if chosen is None or chosen == saved.name:
        gradient = cast(Gradient, saved.gradient)  # `make_backend` checks it
        backend = make_backend(
            saved.name, shots=saved.shots, seed=saved.seed, gradient=gradient, budget=saved.budget
        )
    else:
        backend = make_backend(chosen, shots=saved.shots, seed=saved.seed)
    if backend.name == saved.name:
        backend.resume(recast(saved.spent, Usage))
    return backend


def is_plain(backend: Backend, seed: int) -> bool:
    """Whether its name, its shots and this seed are enough to make it again."""
    usual = default_gradient(backend.name, backend.shots, backend.is_device)
    return (backend.gradient, backend.budget, backend.seed) == (usual, None, seed)
