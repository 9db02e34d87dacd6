"""Gets the compiled kernels ready before work that is timed or watched."""

from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

from ketflow.learning.classifier import HybridQuantumClassifier
from ketflow_services.cli.terminal import note
from ketflow_services.settings import DecisionSettings


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """numba reports a compilation only where its cache on disk had no answer."""

    def __init__(self) -> None:
        self._is_noted = False

    def on_start(self, _: object) -> None:
        if not self._is_noted:
            self._is_noted = True
            note("first run: compiling the circuit kernels for this CPU; later runs skip this")

    def on_end(self, _: object) -> None:
        pass


@contextmanager
def announcing_compilation() -> Iterator[None]:
    with event.install_listener("numba:compile", _CompilationListener()):
        yield


def load_kernels() -> None:
    """Tell the user if that has to compile anything."""
    with announcing_compilation():
        load_kernels_quietly()


def load_kernels_quietly(settings: DecisionSettings | None = None) -> None:
    """Train a temporary model, which calls each kernel once: for decisions, if they are given."""
    rows = [{"x": at % 7, "y": at % 3, "z": "ab"[at % 2]} for at in range(200)]
    model, explain = HybridQuantumClassifier(block_size=64), settings.explain if settings else 0
    if settings:  # A stored model may have a share that the settings do not name.
        model.set_decision(0, flag_share=0.1)
    model.process_many(rows, [row["y"] for row in rows], explain=explain)
