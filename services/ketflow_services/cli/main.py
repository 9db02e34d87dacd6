"""The entry point. Command modules import their heavy dependencies inside the command."""

import gc
import logging
import os
import sys
from typing import Annotated

import typer

from ketflow.errors import KetflowError
from ketflow_services.cli.analyze import expressibility, quantization
from ketflow_services.cli.demo import demo
from ketflow_services.cli.estimate import estimate
from ketflow_services.cli.evaluate import evaluate
from ketflow_services.cli.inspect import inspect
from ketflow_services.cli.operate import export, freeze, resend, rollback, unfreeze
from ketflow_services.cli.quanvolve import quanvolve
from ketflow_services.cli.run import run
from ketflow_services.cli.send import send
from ketflow_services.cli.serve import serve
from ketflow_services.cli.terminal import NoteHandler, note

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

# In the order that --help lists them.
app.command()(demo)
app.command()(run)
app.command()(evaluate)
app.command()(estimate)
app.command()(quanvolve)
app.command()(quantization)
app.command()(expressibility)
app.command()(serve)
app.command()(send)
app.command()(inspect)
for operation in (export, rollback, freeze, unfreeze, resend):
    app.command(rich_help_panel="Operating a service")(operation)


@app.callback(invoke_without_command=True)
def _overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Online classification of event streams with a variational quantum circuit."""
    if version:
        from importlib.metadata import version as version_of

        typer.echo(f"ketflow {version_of('ketflow')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def main() -> None:
    """Run a command. An error that the user can correct is one line on standard error."""
    # The matrices are small: more BLAS threads only spin, and cost start-up time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make up to 400,000 objects and hardly any cycles, and a scan would slow the start.
    gc.set_threshold(500_000)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller, as some supervisors do
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    logging.lastResort = NoteHandler(logging.WARNING)  # until a command sets up logging
    try:
        status = app(prog_name="ketflow", standalone_mode=False)
        print(end="", flush=True)
    except BrokenPipeError:
        status = 1
        _drop_output()
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    except typer.TyperException as error:
        status = _report(error.format_message(), error.exit_code)
    except KetflowError as error:
        status = _report(str(error))
    except OSError as error:
        cause = error.strerror or str(error)
        status = _report(f"{error.filename}: {cause}" if error.filename else cause)
        _drop_output()
    except MemoryError:
        status = _report("out of memory")
    gc.freeze()  # so that the exit does not scan numba's and polars' objects
    sys.exit(status)


def _report(message: str, status: int = 1) -> int:
    note(f"error: {message}")
    return status


def _drop_output() -> None:
    """Python flushes standard output as it exits, and would report the same failure again."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
