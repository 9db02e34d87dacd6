"""The analysis commands' plots, as pages that work offline."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from plotly import graph_objects as go
from plotly.subplots import make_subplots

from ketflow.quanvolution.expressibility import Sweep
from ketflow.quanvolution.quantization import Tradeoff
from ketflow.saved.container import atomic_write


def plot_quantization(path: Path, tradeoffs: Sequence[Tradeoff], suggested: int) -> None:
    levels = [row.levels for row in tradeoffs]
    figure = make_subplots(cols=2, subplot_titles=["Information lost", "Circuit runs saved"])
    curves = [
        ("Mean squared error", [row.mean_squared_error for row in tradeoffs], 1),
        ("Runs saved by memoization, %", [100 * row.savings for row in tradeoffs], 2),
    ]
    for name, values, column in curves:
        figure.add_trace(go.Scatter(x=levels, y=values, name=name), row=1, col=column)
        figure.update_yaxes(title=name, row=1, col=column)
    figure.add_vline(suggested, line_dash="dot")
    figure.update_xaxes(title="Levels", type="log", tickvals=levels)
    figure.update_yaxes(type="log", exponentformat="power", row=1, col=1)
    figure.update_layout(showlegend=False)
    _write(path, figure, f"Quantization: {suggested} levels suggested")


def plot_expressibility(path: Path, panels: Mapping[str, Sequence[Sweep]], title: str) -> None:
    """`panels` holds the sweeps to draw against each axis, by the axis's name."""
    figure = make_subplots(cols=len(panels), shared_yaxes=True)
    for column, (axis, sweeps) in enumerate(panels.items(), 1):
        for sweep in sweeps:
            spread = {"array": np.std(sweep.scores, axis=1).tolist(), "thickness": 1}
            means = np.mean(sweep.scores, axis=1).tolist()
            trace = go.Scatter(x=sweep.values, y=means, error_y=spread, name=sweep.name)
            figure.add_trace(trace, row=1, col=column)
        figure.update_xaxes(title=axis, row=1, col=column)
    figure.update_yaxes(title="-ln(divergence from Haar)", row=1, col=1)
    _write(path, figure, title)


def _write(path: Path, figure: go.Figure, title: str) -> None:
    figure.update_layout(title=title, template="plotly_white")
    with atomic_write(path) as file:
        file.write(figure.to_html(config={"displaylogo": False}).encode())
