"""Runs the real command line in a process of its own."""

import os
import subprocess
import sys

KETFLOW = [sys.executable, "-c", "from ketflow_services.cli.main import main; main()"]


def ketflow(*arguments, input=None, env=None, **options):
    return subprocess.run(
        [*KETFLOW, *map(str, arguments)],
        input=input,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        **options,
    )


def error_of(result):
    """The one line that a refused command printed."""
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert line.startswith("ketflow: error: ")
    return line
