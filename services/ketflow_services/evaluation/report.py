"""The evaluation as one HTML file that needs no network. Its size does not grow with the stream."""

import math
from collections import Counter
from importlib.resources import files
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from ketflow.circuits.drawing import draw
from ketflow.data.values import Label
from ketflow_services.evaluation.contender import PipelineContender
from ketflow_services.evaluation.evaluation import Evaluation
from ketflow_services.evaluation.summary import COLUMNS, SIGNAL_TITLES, TITLES, Summary
from ketflow_services.scoring.classes import class_name, score_key
from ketflow_services.scoring.timeline import Timeline

MAX_CLASSES_SHOWN = 40
_WINDOWS_PER_STREAM = 25
_SHORTEST_WINDOW, _LONGEST_WINDOW = 100, 2000


def render_report(summary: Summary, evaluation: Evaluation, ketflow: PipelineContender) -> str:
    folder = files(__package__) / "page"
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"class_name": class_name, "thousands": "{:,}".format}
    model, timeline = ketflow.pipeline.model, evaluation.timelines["ketflow"]
    window = min(max(summary.rows // _WINDOWS_PER_STREAM, _SHORTEST_WINDOW), _LONGEST_WINDOW)
    n_tallies = math.ceil(window / timeline.width)
    # No user's text goes into the charts, because Plotly would read markup in it.
    charts = {
        "rows": summary.rows,
        "models": [
            {"key": name, "title": TITLES[name], **_rolling(evaluation, name, n_tallies)}
            for name in evaluation.timelines
        ],
        "signals": [
            {"key": signal, "title": title, "points": ketflow.drift.points[signal]}
            for signal, title in SIGNAL_TITLES.items()
            if signal in ketflow.drift.points
        ],
        "alarms": [alarm.row for alarm in summary.alarms],
    }
    return environment.from_string((folder / "report.html").read_text("utf-8")).render(
        summary=summary,
        titles=TITLES,
        columns=COLUMNS,
        signal_titles=SIGNAL_TITLES,
        window=n_tallies * timeline.width,
        charts=charts,
        confusion=_confusion(timeline, summary.classes),
        model=model,
        drawing=draw(model.circuit),
        style=(folder / "report.css").read_text("utf-8"),
        scripts=[get_plotlyjs(), (folder / "report.js").read_text("utf-8")],
    )


def _rolling(evaluation: Evaluation, name: str, n_tallies: int) -> dict[str, list[float | None]]:
    timeline, n_rows = evaluation.timelines[name], evaluation.n_rows
    windows = timeline.rolling(n_tallies)
    # The first windows hold so few rows that their scores would be noise.
    least = max(1, max(window.n for window in windows) // 4)
    ends = range(timeline.width, (len(windows) + 1) * timeline.width, timeline.width)
    series: dict[str, list[float | None]] = {"row": [min(end, n_rows) for end in ends]}
    losses = ["log_loss"] if evaluation.contenders[name].has_probabilities else []
    for score in ("accuracy", "macro_f1", *losses):
        series[score] = [round(getattr(w, score), 4) if w.n >= least else None for w in windows]
    return series


def _confusion(timeline: Timeline, classes: tuple[Label, ...]) -> dict[str, Any]:
    """The commonest classes in order of name. Rarer ones share one more row and column."""
    names = {score_key(label): class_name(label) for label in classes}
    common = [
        label
        for label, _ in timeline.total().mentions.most_common(MAX_CLASSES_SHOWN)
        if label is not None
    ]
    shown = sorted(common, key=lambda label: (isinstance(label, str), label))
    index: dict[Label | None, int] = {label: at for at, label in enumerate(shown)}
    cells: Counter[tuple[int, int]] = Counter()
    for (truth, guess), count in timeline.confusion.items():
        cells[index.get(truth, len(shown)), index.get(guess, len(shown))] += count
    headings = [names.get(label) or class_name(label) for label in shown]
    if any(len(shown) in cell for cell in cells):
        headings.append("(others)")
    size = range(len(headings))
    counts = [[cells[truth, guess] for guess in size] for truth in size]
    return {"headings": headings, "counts": counts, "n_named": len(shown)}
