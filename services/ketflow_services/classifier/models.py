"""Makes or loads the model that the settings ask for."""

from ketflow.learning.classifier import HybridQuantumClassifier

from ketflow.backends.base import Backend
from ketflow.backends.registry import make_backend
from ketflow.errors import InputError
from ketflow_services.settings import Settings

# Settings that are fixed when a model is made, and the parameter that each one sets.
_PARAMETERS = {
    "seed": "seed",
    "qubits": "n_qubits",
    "layers": "n_layers",
    "block_size": "block_size",
    "retrain": "retrain",
    "false_alarm_rate": "false_alarm_rate",
}


def open_model(settings: Settings) -> HybridQuantumClassifier:
    """The model named by `settings.model`, or else a new one."""
    if settings.model is not None:
        model = HybridQuantumClassifier.load(settings.model, backend=_chosen_backend(settings))
        return _check_agrees(model, settings, str(settings.model))
    values = {parameter: getattr(settings, name) for name, parameter in _PARAMETERS.items()}
    chosen = {parameter: value for parameter, value in values.items() if value is not None}
    return HybridQuantumClassifier(backend=_backend(settings), shots=settings.shots, **chosen)


def model_from_bytes(data: bytes, settings: Settings) -> HybridQuantumClassifier:
    model = HybridQuantumClassifier.from_bytes(data, backend=_chosen_backend(settings))
    return _check_agrees(model, settings, "the stored model")


def _backend(settings: Settings) -> Backend:
    return make_backend(settings.backend, shots=settings.shots, seed=settings.seed)


def _chosen_backend(settings: Settings) -> Backend | None:
    """A saved model stays on the backend that it was saved with, unless the user chose one."""
    return _backend(settings) if settings.given & {"backend", "shots"} else None


def _check_agrees(
    model: HybridQuantumClassifier, settings: Settings, source: str
) -> HybridQuantumClassifier:
    for name, parameter in _PARAMETERS.items():
        wanted, stored = getattr(settings, name), getattr(model, parameter)
        if name in settings.given and wanted != stored:
            raise InputError(
                f"{name} is set to {wanted}, but {source} was made with {stored}; "
                "drop the setting, or start a new model"
            )
    return model
