"""Liveness and readiness: whether the main loop is running, and whether it can serve."""

import time
from dataclasses import dataclass, field
from typing import Literal

InstanceState = Literal[
    "starting",
    "restoring",
    "waiting_for_model",
    "waiting_for_registry",
    "standby",
    "active",
    "disconnected",
    "blocked",
    "stopping",
]

STALL_SECONDS = 120.0


@dataclass
class Health:
    state: InstanceState = "starting"
    last_beat: float = field(default_factory=time.monotonic)

    def beat(self) -> None:
        self.last_beat = time.monotonic()

    @property
    def live(self) -> bool:
        """A lost broker does not count against this: a restart would not bring it back."""
        return time.monotonic() - self.last_beat < STALL_SECONDS

    @property
    def ready(self) -> bool:
        """A standby is ready, or a rolling update would wait for it for ever."""
        return self.live and self.state in ("active", "standby")

    @property
    def status(self) -> str:
        return self.state if self.live else "stalled"
