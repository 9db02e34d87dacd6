"""The live page's files, and the data that it polls."""

import time
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath

from ketflow_services.monitoring.activity import Activity, encodable
from ketflow_services.monitoring.episodes import Episode
from ketflow_services.scoring.classes import class_name
from ketflow_services.scoring.live import Scores

_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
_NAMED = 5
_CLASSES = 8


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


def page_data(activity: Activity, scores: Scores) -> dict[str, object]:
    now, model = time.time(), activity.model
    return {
        "now": now,
        "events": activity.records,
        "lag": activity.lag,
        "pending_labels": activity.pending.get("waiting", 0),
        "scores": {name: value for name, value in vars(scores).items() if name != "predicted_mix"},
        "predicted_mix": _named(tuple(scores.predicted_mix.items()), _CLASSES),
        "model": model and {**vars(model), "age": now - model.since},
        "circuits": activity.usage.circuits,
        "shots": activity.usage.shots,
        "checked_blocks": activity.checked_blocks,
        "movers": _named(activity.movers),
        "alarms": [_alarm(episode) for episode in activity.tracker.episodes],
        "retrains": list(activity.retrains),
        "dead_letter_count": activity.dead_letters.total(),
        "dead_letters": [
            {"time": at, "reason": reason, "detail": detail}
            for at, reason, detail in activity.recent_dead_letters
        ],
    }


def _alarm(episode: Episode) -> dict[str, object]:
    facts = dict(vars(episode))
    alarm = facts.pop("alarm")
    return facts | {
        "signal": alarm.signal,
        "features": [encodable(name) for name in alarm.features[:_NAMED]],
        "classes": [encodable(class_name(label)) for label in alarm.classes[:_NAMED]],
        "movers": _named(episode.movers),
    }


def _named(amounts: tuple[tuple[str, float], ...], most: int = _NAMED) -> list[tuple[str, float]]:
    return [(encodable(name), float(amount)) for name, amount in amounts[:most]]
