"""An evaluation's summary on a terminal."""

import textwrap

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ketflow_services.cli.terminal import printable
from ketflow_services.evaluation.by_class import CLASS_COLUMNS, ClassResult
from ketflow_services.evaluation.summary import (
    COLUMNS,
    TITLES,
    Summary,
    counted,
    percent,
    with_interval,
)
from ketflow_services.scoring.classes import class_name

_MAX_CLASSES = 3


def print_summary(summary: Summary) -> None:
    _say(summary.headline(), f"Protocol: {summary.protocol['description']}")
    _say("Setup: " + " ".join(summary.setup.description), "")
    table = _table(*COLUMNS.values())
    for name, cells in summary.table().items():
        table.add_row(TITLES[name], *(Text(text, "bold green" * best) for text, best in cells))
    Console().print(table)
    for result in summary.by_class[:_MAX_CLASSES]:
        _print_class(result)
    if (n_more := len(summary.by_class) - _MAX_CLASSES) > 0:
        _say("", f"--json and --report have {counted(n_more, 'more class', 'es')}.")
    headline, figures = summary.verdict()
    _say("", f"Result: {headline}.", *(f"  {line}" for line in textwrap.wrap(figures, 78)))


def _print_class(result: ClassResult) -> None:
    share = "" if result.rate is None else f", {percent(result.rate.value)} of those scored"
    _say(
        "",
        f"Class {class_name(result.label)!r}: {counted(result.rows, 'row')}{share} (95% intervals)",
    )
    table = _table(*CLASS_COLUMNS.values(), "Mean p")
    for name, scores in result.models.items():
        pairs = (with_interval(getattr(scores, column)) for column in CLASS_COLUMNS)
        cells = (Text.assemble(value, (ends and f" ({ends})", "dim")) for value, ends in pairs)
        table.add_row(f" {name}", *cells, percent(scores.mean_probability or 0.0))
    Console().print(table)


def _table(*titles: str) -> Table:
    columns = (Column(title, justify="right", overflow="fold") for title in titles)
    return Table(
        "Model",
        *columns,
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )


def _say(*lines: str) -> None:
    typer.echo("\n".join(map(printable, lines)))
