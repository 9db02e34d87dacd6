"""`ketflow quantization` and `ketflow expressibility`: help in choosing a quanvolution."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ketflow.errors import InputError
from ketflow_services.cli.options import check_output, with_settings
from ketflow_services.cli.quanvolve import SOME_SKIPPED, Images
from ketflow_services.cli.terminal import note
from ketflow_services.settings import Settings

_SAMPLE_PIXELS = 8_000_000
_SCORE = "Each figure is -ln(divergence from Haar-random states): higher is more expressive."

_Plot = Annotated[Path | None, typer.Option(help="Write the plots to this HTML page.")]
_Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


@with_settings("images", "kernel_size", "seed")
def quantization(
    images: Images,
    settings: Settings,
    levels: Annotated[
        list[int] | None, typer.Option(help="A number of levels to try. May be repeated.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="The error to accept, as a share of the pixels' variance."),
    ] = None,
    plot: _Plot = None,
    as_json: _Json = False,
) -> None:
    """Weigh quantization error against circuit runs saved, and suggest a number of levels."""
    import math

    from ketflow.quanvolution import quantization as analysis
    from ketflow.quanvolution.spec import BankSpec
    from ketflow_services.quanvolution.configure import open_images

    check_output(plot, [images])
    unquantized = BankSpec(levels=None, max_value=settings.max_value)
    source, preparation = open_images(images, settings, unquantized, [plot] if plot else [])
    count = max(1, _SAMPLE_PIXELS // math.prod(preparation.shape))
    if count < len(source):
        note(f"measuring a sample of {count:,} images; all {len(source):,} would save more runs")
    sample = sorted(source.order(settings.seed)[:count])
    _, stack, skipped = preparation.prepare(map(source.read, sample))
    for each in skipped:
        note(f"skipped {each.id}: {each.cause}")
    tradeoffs = analysis.measure_quantization(
        stack, levels or analysis.DEFAULT_LEVELS, settings.kernel_size, channels="last"
    )
    tolerance = analysis.DEFAULT_TOLERANCE if tolerance is None else tolerance
    suggested = analysis.suggest_levels(tradeoffs, tolerance)
    if plot:
        from ketflow_services.quanvolution.plots import plot_quantization

        plot_quantization(plot, tradeoffs, suggested)
    if as_json:
        rows = [vars(row) | {"savings": row.savings} for row in tradeoffs]
        _print_json({"images": len(stack), "suggested_levels": suggested, "tradeoffs": rows})
    else:
        _print_table(
            ["Levels", "Mean squared error", "Share of variance", "Distinct patches", "Runs saved"],
            (
                [
                    str(row.levels),
                    f"{row.mean_squared_error:.2e}",
                    f"{row.relative_error:.3%}",
                    f"{row.distinct_patches:,}",
                    f"{row.savings:.2%}",
                ]
                for row in tradeoffs
            ),
        )
        met = any(row.relative_error <= tolerance for row in tradeoffs)
        reason = "the fewest that keep" if met else "the most tried, since none keeps"
        print(f"Suggested: --levels {suggested}, {reason} the error within {tolerance:.2%}.")
    if skipped:
        raise typer.Exit(SOME_SKIPPED)


@with_settings("kernel_size", "filter_qubits", "coupling_map", "seed", "circuit", "mapping")
def expressibility(
    settings: Settings,
    gates: Annotated[
        list[int] | None, typer.Option(help="A gate count to try. May be repeated.")
    ] = None,
    circuits: Annotated[int, typer.Option(min=1, max=256, help="Circuits for each point.")] = 10,
    plot: _Plot = None,
    as_json: _Json = False,
) -> None:
    """Measure filters' expressibility against gate count and connection probability.

    With --circuit, measure those circuits instead.
    """
    from ketflow.quanvolution.expressibility import sweep_connections, sweep_gates
    from ketflow.quanvolution.spec import BankSpec
    from ketflow_services.quanvolution.configure import spec_from

    if settings.circuit:
        if plot or gates:
            raise InputError("--plot and --gates are for drawn filters, not for --circuit")
        _score_circuits(settings, as_json)
        return
    check_output(plot)
    asked = spec_from(settings)
    shared = BankSpec(asked.kernel_size, n_filters=circuits, seed=asked.seed)
    integrated = replace(shared, n_qubits=asked.n_qubits, coupling_map=asked.coupling_map)
    panels = {"Gates": sweep_gates(integrated, gates)}
    try:
        rotational = replace(shared, encoding="rotational")
        panels["Connection probability"] = [sweep_connections(rotational)]
    except InputError as error:
        note(str(error))
    if plot:
        from ketflow_services.quanvolution.plots import plot_expressibility

        size = asked.kernel_size
        plot_expressibility(plot, panels, f"Filters of {size}x{size}: higher is more expressive")
    if as_json:
        _print_json([sweep for sweeps in panels.values() for sweep in sweeps])
        return
    for axis, sweeps in panels.items():
        columns = [[f"{value:g}" for value in sweeps[0].values], *(s.summary() for s in sweeps)]
        _print_table([axis, *(sweep.name for sweep in sweeps)], zip(*columns, strict=True))
    print(_SCORE)


def _score_circuits(settings: Settings, as_json: bool) -> None:
    import numpy as np

    from ketflow.quanvolution.expressibility import expressibility as divergences
    from ketflow_services.quanvolution.configure import open_bank

    bank = open_bank(replace(settings, bank=None))
    found = divergences(bank.with_spec(replace(bank.spec, levels=None)))
    scores = dict(zip(settings.circuit, (-np.log(found)).tolist(), strict=True))
    if as_json:
        _print_json(scores)
    else:
        _print_table(["Circuit", "Score"], ([name, f"{at:.2f}"] for name, at in scores.items()))
        print(_SCORE)


def _print_json(value: object) -> None:
    import msgspec

    print(msgspec.json.encode(value).decode())


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, justify="right") for name in header), box=None)
    for row in rows:
        table.add_row(*row)
    Console().print(table, "")
