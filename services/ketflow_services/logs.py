"""Structured logs on standard error: a JSON object a line, or plain text for a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

from ketflow_services.settings import Settings

_CLIENT_LOGGERS = ("kafka", "confluent_kafka")


def fields(**values: object) -> dict[str, object]:
    """Named values for a log call's `extra`."""
    return {"fields": values}


def start_logging(settings: Settings) -> None:
    as_text = settings.log_format == "text" or (
        settings.log_format == "auto" and sys.stderr.isatty()
    )
    handler = logging.StreamHandler()
    context = {"application": settings.application_id, "role": settings.role}
    handler.setFormatter(_Formatter(as_text, context))
    # Other libraries stay at warnings: kafka-python's debug log holds its password.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("ketflow_services").setLevel(settings.log_level.upper())
    for name in _CLIENT_LOGGERS:
        # The clients warn of every retry. What matters reaches the log once, as an error's cause.
        logging.getLogger(name).propagate = settings.log_level == "debug"


class _Formatter(logging.Formatter):
    def __init__(self, as_text: bool, context: dict[str, str]) -> None:
        super().__init__()
        self._as_text, self._context = as_text, context

    def format(self, record: logging.LogRecord) -> str:
        values = dict(getattr(record, "fields", {}))
        if record.exc_info:
            values["traceback"] = self.formatException(record.exc_info)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        if not self._as_text:
            head = {"time": time, "level": level, "message": message}
            return json.dumps(head | self._context | values, default=str)
        # JSON's escapes keep control characters in a feature's name from the terminal.
        pairs = [f"{name}={json.dumps(value, default=str)}" for name, value in values.items()]
        return " ".join([time, f"{level:7}", json.dumps(message)[1:-1], *pairs])
