"""`ketflow demo`."""

import math
import sys
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from ketflow.errors import InputError
from ketflow_services.cli.options import with_settings
from ketflow_services.cli.terminal import note
from ketflow_services.settings import Settings

if TYPE_CHECKING:
    from ketflow_services.demo.stream import DriftingStream

_WATCHABLE_RATE = 250.0


@with_settings("seed", "qubits", "layers", "block_size", "http")
def demo(
    settings: Settings,
    rate: Annotated[
        float | None,
        typer.Option(
            help="Events a second; 0 is flat out.",
            show_default="250 on a terminal or when endless, else 0",
        ),
    ] = None,
    endless: Annotated[
        bool, typer.Option("--endless", help="Go on, with a new drift now and then.")
    ] = False,
    passes: Annotated[
        int, typer.Option(min=1, max=1000, help="Passes over the 2,310 rows between drifts.")
    ] = 1,
    emit: Annotated[
        bool, typer.Option("--emit", help="Only print the events as JSON Lines, for send or run.")
    ] = False,
) -> None:
    """Watch the model learn real data, notice a drift and recover. Needs no broker or download."""
    if rate is None:
        rate = _WATCHABLE_RATE if endless or sys.stdout.isatty() else 0.0
    if rate and not (0.01 <= rate < math.inf):
        raise InputError(f"--rate must be 0, or a number from 0.01 up (it is {rate})")
    from ketflow_services.demo.stream import DriftingStream

    if emit:
        _emit(DriftingStream(settings.seed, endless=endless, passes=passes), rate)
        return
    from rich.console import Console

    from ketflow_services.demo import INTRODUCTION

    Console(highlight=False, width=min(Console().width, 120)).print(INTRODUCTION)
    _show(DriftingStream(settings.seed, endless=endless, passes=passes), rate, settings)


def _emit(stream: "DriftingStream", rate: float) -> None:
    import msgspec

    from ketflow_services.demo.stream import paced

    encoder = msgspec.json.Encoder()
    for events in paced(iter(stream), rate):
        sys.stdout.buffer.write(encoder.encode_lines(events))
        sys.stdout.buffer.flush()


def _show(stream: "DriftingStream", rate: float, settings: Settings) -> None:
    import time

    from rich.console import Console
    from rich.live import Live

    from ketflow_services.cli.compilation import load_kernels
    from ketflow_services.demo.screen import Screen, conclusion, plain_lines
    from ketflow_services.demo.story import Story
    from ketflow_services.demo.stream import paced
    from ketflow_services.monitoring.server import serve_http
    from ketflow_services.monitoring.telemetry import Telemetry

    # Variables meant for a service, such as a device to run on, must not reach the demo's model.
    shape = Settings(
        seed=settings.seed,
        qubits=settings.qubits,
        layers=settings.layers,
        block_size=settings.block_size,
    )
    console, story = Console(highlight=False), Story(shape, stream.era_length)
    telemetry = Telemetry(role="demo")
    load_kernels()
    telemetry.watch(story.pipeline)
    telemetry.set_state("active")
    with ExitStack() as stack:
        try:
            url = stack.enter_context(serve_http(telemetry, settings.http_host, settings.http_port))
        except InputError as error:
            note(f"going on without the live page: {error}")
            footer = ""
        else:
            footer = f"Live page and /metrics: {url}"
        live = None
        if console.is_interactive and console.encoding.startswith("utf"):
            screen = Screen(story, 2 * stream.era_length, f"{footer}  Ctrl-C stops.".strip())
            live = stack.enter_context(Live(screen, console=console, auto_refresh=False))
            stack.callback(setattr, screen, "footer", "")  # the page goes when the demo ends
        elif footer and rate:
            typer.echo(footer)
        stack.enter_context(suppress(KeyboardInterrupt))
        for events in paced(iter(stream), rate):
            started = time.monotonic()
            batches, moments = story.play(events)
            for batch in batches:
                telemetry.record(batch)
            telemetry.observe_latency([time.monotonic() - started] * len(events))
            if live:
                live.refresh()
            else:
                for line in plain_lines(story, story.n_events - len(events), moments):
                    typer.echo(line)
    console.print(f"\n{conclusion(story)}")
    console.print("Try your own data: ketflow evaluate FILE --label COLUMN --report report.html")
