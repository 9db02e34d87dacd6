"""Runs the real command line in a process of its own.

Starting Python and importing take most of a short command's time, so the process is forked from one
that has done both. To test how a command starts or ends, pass `fork=False` or start `KETFLOW`.
"""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import chdir, suppress
from importlib import import_module
from pathlib import Path

from ketflow_services.cli.main import main

KETFLOW = [sys.executable, "-c", "from ketflow_services.cli.main import main; main()"]

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload([_PRELOADED := "tests.support.preloaded"])


class Forked:
    """A running command, with the methods of `Popen` that tests use. Its output goes to files."""

    def __init__(self, arguments, env, stderr, stdout=os.devnull, input="", cwd="."):
        reader, writer = _FORK_SERVER.Pipe(duplex=False)
        given = arguments, env, Path(cwd).resolve(), reader, stdout, stderr
        self._process = _FORK_SERVER.Process(target=_run_command, args=given)
        with reader, chdir(Path(__file__).parents[2]):  # where a new server finds `tests`
            self._process.start()
        self.pid = self._process.pid
        with writer, suppress(BrokenPipeError), open(writer.fileno(), "wb", closefd=False) as pipe:
            pipe.write(input.encode())

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("ketflow", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run_command(arguments, env, cwd, stdin, *outputs):
    import_module(_PRELOADED)  # The server hides an ImportError.
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    os.dup2(stdin.fileno(), 0)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    sys.stdin, sys.argv = open(0), ["ketflow", *arguments]  # noqa: SIM115
    try:
        main()
    finally:
        atexit._run_exitfuncs()  # multiprocessing would leave without them.


def ketflow(*arguments, input="", env=None, cwd=".", fork=True, **options):
    """Without `fork` it is a new interpreter, and `options` go to `subprocess.run`."""
    arguments, env = [*map(str, arguments)], os.environ | (env or {})
    if not fork:
        options |= {"input": input, "env": env, "cwd": cwd, "encoding": "utf-8"}
        return subprocess.run([*KETFLOW, *arguments], capture_output=True, **options)
    with tempfile.TemporaryDirectory() as folder:
        outputs = {name: Path(folder, name) for name in ("stdout", "stderr")}
        process = Forked(arguments, env, input=input, cwd=cwd, **outputs, **options)
        try:
            status = process.wait()
        finally:
            process.kill()
        texts = (each.read_text("utf-8") for each in outputs.values())
        return subprocess.CompletedProcess(arguments, status, *texts)


def error_of(result):
    """The one line that a refused command printed."""
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert line.startswith("ketflow: error: ")
    return line
