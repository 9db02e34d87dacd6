"""Every setting, once: its type, default and help. Flags, variables and TOML keys derive from it.

`--help` imports this module, so it imports nothing heavy.
"""
# ruff: noqa: RUF009  (`setting` returns a dataclass field)

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal


def setting(
    group: str,
    default: object,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    secret: bool = False,
    flag: bool | None = None,
) -> Any:
    """Declare a setting. A secret is never shown, and has no flag unless it asks for one."""
    metadata = {
        "group": group,
        "help": help,
        "low": low,
        "high": high,
        "secret": secret,
        "flag": not secret if flag is None else flag,
    }
    if isinstance(default, dict):
        return field(default_factory=default.copy, repr=not secret, metadata=metadata)
    return field(default=default, repr=not secret, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Types may be str, int, float, bool, Path, a Literal, tuple[str, ...] or dict[str, str]."""

    label: str = setting("events", "label", "The field or column that holds the label.")
    id: str = setting("events", "id", "The field or column that holds the id.")
    features: str = setting("events", "features", "The field that holds an event's features.")
    ignore: tuple[str, ...] = setting("events", (), "A feature to leave out. May be repeated.")

    model: Path | None = setting("model", None, "Start from this saved model.")
    seed: int = setting("model", 0, "Seed of a new model.", low=0, high=2**32 - 1)
    qubits: int | None = setting("model", None, "Qubits of a new model.", low=1, high=16)
    layers: int | None = setting("model", None, "Layers of a new model's circuit.", low=1)
    block_size: int | None = setting(
        "model", None, "Rows between drift checks, and between trainings.", low=1
    )
    retrain: Literal["always", "drift"] | None = setting(
        "model", None, "Train after every block, or only after a drift."
    )
    false_alarm_rate: float | None = setting(
        "model", None, "False drift alarms allowed per block.", low=0, high=1
    )
    freeze: bool = setting("model", False, "Predict, score and watch for drift, but do not learn.")

    backend: str = setting("backend", "native", "What runs the circuits, such as native or aer.")
    shots: int | None = setting("backend", None, "Shots per circuit. Exact if not set.", low=1)

    max_event_bytes: int = setting("limits", 1 << 20, "The largest event accepted.", low=64)
    max_pending: int = setting(
        "limits", 100_000, "Events kept waiting for a label; the oldest make room.", low=2
    )
    max_pending_bytes: int = setting(
        "limits", 64 << 20, "Bytes of events kept waiting for a label.", low=1024
    )

    http_host: str = setting(
        "http", "127.0.0.1", "Address of the live page, metrics and health checks."
    )
    http_port: int | None = setting(
        "http", None, "Their port: 9464, or a free one if that is taken.", low=0, high=65535
    )

    # Further groups go above this line.

    given: frozenset[str] = field(default=frozenset(), repr=False)
    """The names that the user set, as against those left at their defaults."""
