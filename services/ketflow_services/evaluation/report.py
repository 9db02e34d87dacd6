"""The evaluation as one HTML file that needs no network. Its size does not grow with the stream."""

from importlib.resources import files
from urllib.parse import quote

import jinja2
from plotly.offline import get_plotlyjs

from ketflow.circuits.drawing import draw
from ketflow_services.evaluation.by_class import CLASS_COLUMNS
from ketflow_services.evaluation.comparison import choose_measure
from ketflow_services.evaluation.confusion import Confusion
from ketflow_services.evaluation.contender import PipelineContender
from ketflow_services.evaluation.curves import class_curves, rolling_scores
from ketflow_services.evaluation.evaluation import Evaluation
from ketflow_services.evaluation.summary import (
    COLUMNS,
    SIGNAL_TITLES,
    TITLES,
    Summary,
    counted,
    percent,
    with_interval,
)
from ketflow_services.scoring.classes import class_name, score_key

MAX_CLASSES_LISTED = 100

# Colours of base.css.
_TONES = {
    "ketflow": "first",
    "arf": "second",
    "linear": "fourth",
    "no-change": "third",
    "majority": "baseline",
    "sse": "first",
    "unlabelled_sse": "second",
    "loss": "third",
}


def render_report(summary: Summary, evaluation: Evaluation, ketflow: PipelineContender) -> str:
    own, shared = files(__package__) / "page", files("ketflow_services.pages")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "class_name": class_name,
        "counted": counted,
        "percent": percent,
        "thousands": "{:,}".format,
        "with_interval": with_interval,
    }
    model, classes = ketflow.pipeline.model, summary.by_class[:MAX_CLASSES_LISTED]
    # No user's text goes into the charts: a class is known there by its place in `classes`.
    charts = {
        "rows": summary.rows,
        "titles": TITLES | SIGNAL_TITLES,
        "tones": _TONES,
        "models": list(summary.models),
        "rolling": rolling_scores(evaluation, choose_measure(evaluation).key),
        "classes": [
            {name: class_curves(board.by_class[key]) for name, board in evaluation.boards.items()}
            for key in (score_key(each.label) for each in classes)
            if key is not None
        ],
        "signals": ketflow.drift.points if summary.drift_tests else {},
        "alarms": [alarm.row for alarm in summary.alarms],
    }
    plot = quote((shared / "plot.js").read_text("utf-8"))
    return environment.get_template("report.html").render(
        summary=summary,
        columns=COLUMNS,
        class_columns=CLASS_COLUMNS,
        classes=classes,
        charts=charts,
        confusion=Confusion.of(evaluation.boards["ketflow"].confusion, evaluation.classes),
        model=model,
        drawing=draw(model.circuit),
        styles=[each.read_text("utf-8") for each in (shared / "base.css", own / "report.css")],
        import_map={"imports": {"./plot.js": f"data:text/javascript,{plot}"}},
        plotly=get_plotlyjs(),
        script=(own / "report.js").read_text("utf-8"),
    )
