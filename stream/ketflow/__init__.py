"""Online classification with a variational quantum circuit."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ketflow.drift.monitor import DriftMonitor
    from ketflow.learning.classifier import HybridQuantumClassifier
    from ketflow.quanvolution.layer import Quanvolution

__all__ = ["DriftMonitor", "HybridQuantumClassifier", "Quanvolution"]

# Imported on first use: numba and scikit-learn would slow every command's start.
_HOMES = {
    "DriftMonitor": "ketflow.drift.monitor",
    "HybridQuantumClassifier": "ketflow.learning.classifier",
    "Quanvolution": "ketflow.quanvolution.layer",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ketflow' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
