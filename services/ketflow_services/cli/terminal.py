"""Prints users' text safely on a terminal."""

import logging
import signal
import sys


def printable(text: object) -> str:
    r"""The text with its control characters spelled out, so that the terminal acts on none.

    >>> print(printable("città\x1b[2J"))
    città\x1b[2J
    """
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def note(message: str) -> None:
    """One line on standard error."""
    print("ketflow:", printable(" ".join(message.split())), file=sys.stderr)


class NoteHandler(logging.Handler):
    """Shows a log record as a note."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def exit_on_sigterm() -> None:
    """Unlike the default action, this deletes the temporary folder of waiting events."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
