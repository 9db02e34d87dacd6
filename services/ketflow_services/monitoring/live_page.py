"""The live page's files, and the data that it polls."""

import time
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from itertools import chain, repeat
from pathlib import PurePosixPath

from msgspec.structs import asdict

from ketflow.circuits.drawing import MAX_DRAWN
from ketflow.data.values import Label
from ketflow_services.classifier.names import shortened
from ketflow_services.monitoring.activity import Activity, ModelStatus
from ketflow_services.monitoring.status import Status
from ketflow_services.scoring.class_history import ClassWindow
from ketflow_services.scoring.classes import class_name
from ketflow_services.scoring.intervals import wilson
from ketflow_services.selfcheck.events import refusals
from ketflow_services.selfcheck.findings import DOUBTS, Finding

_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
_CLASSES = 8
_RARE = 0.7
"""Of an even share."""
_CLASS_SCORES = ("rate", "mean_probability", "precision", "recall", "average_precision")


@cache
def page_files() -> dict[str, tuple[str, bytes]]:
    """By path. Plotly ships its own JavaScript, so the page needs nothing from outside."""
    folders = files("ketflow_services.pages"), files(__package__) / "page"
    sources = {f"/{file.name}": file for folder in folders for file in folder.iterdir()}
    sources["/"] = sources.pop("/index.html")
    sources["/plotly.js"] = files("plotly") / "package_data" / "plotly.min.js"
    return {
        path: (_MEDIA_TYPES[suffix], file.read_bytes())
        for path, file in sources.items()
        if (suffix := PurePosixPath(file.name).suffix) in _MEDIA_TYPES
    }


def page_data(activity: Activity, status: Status) -> dict[str, object]:
    now, model, scores = time.time(), activity.model, status.scores
    counts = activity.recent.counts.copy()
    counts["refused", "too_many_classes"] = counts["truth", "refused"]
    return {
        "now": now,
        "findings": list(map(_finding, status.findings)),
        "events": activity.events,
        "last_event": activity.last_event,
        "lag": activity.lag,
        "pending_labels": activity.pending.get("waiting"),
        "unscored": status.n_unscored,
        "scores": {name: value for name, value in vars(scores).items() if name != "predicted_mix"},
        "accuracy": None
        if scores.accuracy is None
        else wilson(scores.accuracy, scores.effective_n),
        **_classes(status),
        "predicted_mix": _named(list(scores.predicted_mix.items())[:_CLASSES]),
        "n_predicted_classes": len(scores.predicted_mix),
        "model": model and _model(model, now),
        "circuits": activity.usage.circuits,
        "shots": activity.usage.shots,
        "is_watching": bool(activity.traces),
        "movers": _named(activity.movers),
        "judgement": status.judgement,
        "alarms": _alarms(activity, status),
        "n_alarms": status.n_alarms,
        "alarm_times": list(activity.alarm_times),
        "retrains": list(activity.retrains),
        "refusals": refusals(+counts),
        "dead_letters": [
            {"time": at, "reason": reason, "detail": detail}
            for at, reason, detail in activity.recent_dead_letters
        ],
    }


def _finding(finding: Finding) -> dict[str, object]:
    level = "problem" if finding.is_problem else "doubt" if finding.kind in DOUBTS else "note"
    return vars(finding) | {"title": finding.title, "level": level}


def _classes(status: Status) -> dict[str, object]:
    """The class to flag comes first, then rare ones. The rest go by name, so that rows stay put."""

    def order(pair: tuple[Label, ClassWindow]) -> tuple[bool, bool, bool, str]:
        label, window = pair
        is_common = window.n_own * len(status.by_class) > _RARE * window.n_labels
        return label != status.positive, not window.n_own, is_common, class_name(label)

    shown = sorted(status.by_class.items(), key=order)[:_CLASSES]
    rows = [
        {
            "name": shortened(class_name(label)),
            "is_positive": label == status.positive,
            "n_labels": window.n_labels,
            "n_own": window.n_own,
        }
        | {name: getattr(window.scores, name) for name in _CLASS_SCORES}
        for label, window in shown
    ]
    calibration = shown[0][1].scores.calibration_curve() if shown else []
    return {"classes": rows, "n_classes": len(status.by_class), "calibration": calibration}


def _model(model: ModelStatus, now: float) -> dict[str, object]:
    gates = model.circuit.gates
    circuit = {
        "n_qubits": model.circuit.n_qubits,
        "n_gates": len(gates),
        "gates": gates[:MAX_DRAWN],
    }
    return vars(model) | {"age": now - model.since, "circuit": circuit}


def _alarms(activity: Activity, status: Status) -> list[dict[str, object]]:
    """Newest first. An alarm whose record had no timestamp takes the time at which it was seen."""
    seen = chain(reversed(activity.alarm_times), repeat(None))
    return [
        asdict(episode) | {"time": episode.time or at}
        for episode, at in zip(reversed(status.episodes), seen, strict=False)
    ]


def _named(amounts: Iterable[tuple[str, float]]) -> list[tuple[str, float]]:
    return [(shortened(name), float(amount)) for name, amount in amounts]
