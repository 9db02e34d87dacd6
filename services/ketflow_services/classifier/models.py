"""Makes or loads the model that the settings ask for."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ketflow.backends.base import Backend
from ketflow.backends.registry import make_backend
from ketflow.errors import InputError
from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.classifier.decisions import set_decision
from ketflow_services.classifier.names import matches, spelling_in
from ketflow_services.settings import GROUPS, Settings

# Settings that are fixed when a model is made, and the parameter that each one sets.
_PARAMETERS = {
    each.name: each.metadata["parameter"] or each.name
    for each in GROUPS["model"]
    if each.name not in ("model", "freeze", "field")
}
_CIRCUIT_PARTS = ("feature_map", "ansatz", "observable")

# Restored and newly published models take over the backend, and with it what is left of its budget.
_shared_backend = cache(make_backend)


def open_model(settings: Settings) -> HybridQuantumClassifier:
    """The model named by `settings.model`, or else a new one."""
    backend = _backend(settings)
    if settings.model is not None:
        model = HybridQuantumClassifier.load(settings.model, backend)
        return _check_agrees(model, settings, str(settings.model))
    values = {parameter: _value(settings, name) for name, parameter in _PARAMETERS.items()}
    chosen = {parameter: value for parameter, value in values.items() if value is not None}
    is_paper = chosen.pop("recipe", None) == "paper"
    make = HybridQuantumClassifier.paper if is_paper else HybridQuantumClassifier
    model = make(backend=backend, shots=settings.shots, fields=settings.field or None, **chosen)
    set_decision(model, settings)
    return _with_time(model, settings)


def model_from_bytes(data: bytes, settings: Settings) -> HybridQuantumClassifier:
    model = HybridQuantumClassifier.from_bytes(data, _backend(settings))
    return _check_agrees(model, settings, "the stored model")


def match_fields(
    model: HybridQuantumClassifier, columns: Sequence[str], types: Mapping[str, str]
) -> None:
    """Give declared fields a table's spelling, which is the one that later events will have.

    The table's own `types` apply to the fields that the model has not learned in another way.
    """
    learned = set(model.feature_names)
    declared = {name: kind for name, kind in types.items() if name not in learned}
    declared |= {spelling_in(columns, name): kind for name, kind in (model.fields or {}).items()}
    if declared:
        model.declare_fields(declared)


def _value(settings: Settings, name: str) -> Any:
    """A setting as the library takes it, and as a loaded model shows it."""
    value = getattr(settings, name)
    if name not in _CIRCUIT_PARTS:
        return value
    if not value:
        return None
    # Qiskit is slow to import, so only those who bring a circuit wait for it.
    from ketflow.circuits.from_qiskit import observable_from
    from ketflow.circuits.qasm import read_qasm

    return tuple(map(observable_from, value)) if name == "observable" else read_qasm(value)


def _backend(settings: Settings) -> Backend:
    """The settings choose it, never a model: opening a file must not start jobs on a device."""
    return _shared_backend(
        settings.backend,
        shots=settings.shots,
        seed=settings.seed,
        gradient=settings.gradient,
        budget=settings.budget,
        timeout=settings.job_timeout,
    )


def _check_agrees(
    model: HybridQuantumClassifier, settings: Settings, source: str
) -> HybridQuantumClassifier:
    for name, parameter in _PARAMETERS.items():
        if name in settings.given and _value(settings, name) not in (
            None,
            getattr(model, parameter),
        ):
            stored = "another" if name in _CIRCUIT_PARTS else getattr(model, parameter)
            raise InputError(
                f"{name} is set to {getattr(settings, name)}, but {source} was made with {stored}; "
                "drop the setting, or start a new model"
            )
    if settings.field:
        _add_fields(model, settings, source)
    set_decision(model, settings)
    return _with_time(model, settings)


def _with_time(model: HybridQuantumClassifier, settings: Settings) -> HybridQuantumClassifier:
    """The event's time is a time to the model too, unless its type has been declared."""
    declared = dict(model.fields or {})
    if (name := settings.time) and name not in settings.ignore and not matches([*declared], name):
        model.declare_fields(declared | {name: "time"})
    return model


def _add_fields(model: HybridQuantumClassifier, settings: Settings, source: str) -> None:
    """What was learned stays valid if the field is new or keeps its type, in any order of dates."""
    stored = {each["name"]: each["type"] for each in model.describe()["fields"]}
    declared = dict(model.fields or {})
    for written, kind in settings.field.items():
        name = spelling_in(list(stored), written)
        if stored.get(name, kind).partition(":")[0] != kind.partition(":")[0]:
            raise InputError(
                f"{settings.origin('field')} makes {name!r} a {kind}, but {source} has learned it "
                f"as a {stored[name]}; drop the setting, or start a new model"
            )
        declared[name] = kind
    model.declare_fields(declared)
