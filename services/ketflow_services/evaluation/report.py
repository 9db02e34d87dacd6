"""The evaluation as one HTML file that needs no network. Its size does not grow with the stream."""

import math
from collections import Counter
from importlib.resources import files
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from ketflow.circuits.drawing import draw
from ketflow.data.values import Label
from ketflow_services.classifier.predictions import class_name
from ketflow_services.evaluation.contender import PipelineContender
from ketflow_services.evaluation.evaluation import Evaluation
from ketflow_services.evaluation.summary import COLUMNS, SIGNAL_TITLES, TITLES, Summary
from ketflow_services.evaluation.tally import Span, Tally
from ketflow_services.scoring.live import score_key

MAX_CLASSES_SHOWN = 40
_WINDOWS_PER_STREAM = 25
_SHORTEST_WINDOW, _LONGEST_WINDOW = 100, 2000


def render_report(summary: Summary, evaluation: Evaluation, ketflow: PipelineContender) -> str:
    folder = files(__package__) / "page"
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"class_name": class_name, "thousands": "{:,}".format}
    model, tally = ketflow.pipeline.model, evaluation.tallies["ketflow"]
    window = min(max(summary.rows // _WINDOWS_PER_STREAM, _SHORTEST_WINDOW), _LONGEST_WINDOW)
    n_spans = math.ceil(window / tally.width)
    # No user's text goes into the charts, because Plotly would read markup in it.
    charts = {
        "rows": summary.rows,
        "models": [
            {"key": name, "title": TITLES[name], **_rolling(each, n_spans, summary.rows)}
            for name, each in evaluation.tallies.items()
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
        window=n_spans * tally.width,
        charts=charts,
        confusion=_confusion(tally, summary.classes),
        model=model,
        drawing=draw(model.circuit),
        style=(folder / "report.css").read_text("utf-8"),
        scripts=[get_plotlyjs(), (folder / "report.js").read_text("utf-8")],
    )


def _rolling(tally: Tally, n_spans: int, n_rows: int) -> dict[str, list[float | None]]:
    windows = tally.rolling(n_spans)
    # The first windows hold so few rows that their scores would be noise.
    least = max(1, max(window.n for window in windows) // 4)
    ends = range(tally.width, (len(windows) + 1) * tally.width, tally.width)
    series: dict[str, list[float | None]] = {"row": [min(end, n_rows) for end in ends]}
    for score in ("accuracy", "macro_f1", "log_loss")[: 3 if tally.has_probabilities else 2]:
        series[score] = [round(getattr(w, score), 4) if w.n >= least else None for w in windows]
    return series


def _confusion(tally: Tally, classes: tuple[Label, ...]) -> dict[str, Any]:
    """The commonest classes in order of name. Rarer ones share one more row and column."""
    total: Span = tally.total()
    names = {score_key(label): class_name(label) for label in classes}
    common = [label for label, _ in total.mentions.most_common(MAX_CLASSES_SHOWN)]
    shown = sorted(common, key=lambda label: (isinstance(label, str), label))
    index: dict[Label | None, int] = {label: at for at, label in enumerate(shown)}
    cells: Counter[tuple[int, int]] = Counter()
    for (truth, guess), count in tally.confusion.items():
        cells[index.get(truth, len(shown)), index.get(guess, len(shown))] += count
    headings = [names.get(label, class_name(label)) for label in shown]
    if any(len(shown) in cell for cell in cells):
        headings.append("(others)")
    size = range(len(headings))
    counts = [[cells[truth, guess] for guess in size] for truth in size]
    return {"headings": headings, "counts": counts, "n_named": len(shown)}
