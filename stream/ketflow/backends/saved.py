"""What a saved model remembers of its backend. It holds no credential."""

from dataclasses import dataclass, field, replace

from ketflow.backends.base import Backend, Gradient, Usage
from ketflow.backends.registry import make_backend
from ketflow.errors import InputError


@dataclass
class SavedBackend:
    name: str = "native"
    shots: int | None = None
    gradient: Gradient = "adjoint"
    budget: int | None = None
    seed: int | None = None
    """Of the shots. None is the model's."""
    spent: Usage = field(default_factory=Usage)
    """Kept only under a budget, since predictions count too and must not change a model."""

    @classmethod
    def of(cls, backend: Backend) -> "SavedBackend":
        spent = Usage() if backend.budget is None else replace(backend.usage)
        return cls(
            backend.name, backend.shots, backend.gradient, backend.budget, backend.seed, spent
        )

    def reopen(self, chosen: str | Backend | None, seed: int) -> Backend:
        """The chosen backend, or else this one. A restart does not refill the budget."""
        if chosen is None and self.name.startswith("ibm:"):
            raise InputError(
                f"the model was saved on {self.name!r}, where jobs cost money; "
                "name a backend to load it on"
            )
        seed = seed if self.seed is None else self.seed
        if chosen is None or chosen == self.name:
            backend = make_backend(
                self.name, shots=self.shots, seed=seed, gradient=self.gradient, budget=self.budget
            )
        else:
            backend = make_backend(chosen, shots=self.shots, seed=seed)
        if backend.name == self.name:
            backend.usage.circuits = max(backend.usage.circuits, self.spent.circuits)
            backend.usage.shots = max(backend.usage.shots, self.spent.shots)
        return backend


def is_plain(backend: Backend, seed: int) -> bool:
    """Whether its name, its shots and this seed are enough to make it again."""
    is_exact_native = backend.name == "native" and not backend.shots
    usual = "adjoint" if is_exact_native else "parameter-shift"
    return (backend.gradient, backend.budget, backend.seed) == (usual, None, seed)
