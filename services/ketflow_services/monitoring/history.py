"""The recent past of a few numbers, at three resolutions and in bounded memory."""

from collections import deque
from collections.abc import Mapping
from typing import get_args

from ketflow.drift.reading import Signal

SIGNALS: tuple[Signal, ...] = get_args(Signal)
COLUMNS = ("time", "events", "lag", "accuracy", "baseline", *SIGNALS)

TIME_RANGES = {"5m": (300.0, 0.5), "1h": (3600.0, 5.0), "24h": (86400.0, 120.0)}
"""For each range that the page offers: its length and the step between points, in seconds."""

Sample = Mapping[str, float | None]


class History:
    def __init__(self) -> None:
        self._points: dict[str, deque[Sample]] = {
            time_range: deque(maxlen=int(length / step))
            for time_range, (length, step) in TIME_RANGES.items()
        }
        self._started: float | None = None

    def add(self, now: float, values: Sample) -> None:
        """Within one step the newest value stands, but a drift signal keeps its peak."""
        self._started = self._started or now
        for time_range, (_, step) in TIME_RANGES.items():
            points, point = self._points[time_range], {**values, "time": now}
            if points and (points[-1]["time"] or 0) // step == now // step:
                earlier = points.pop()
                for signal in SIGNALS:
                    if (peak := earlier.get(signal)) is not None:
                        point[signal] = max(peak, values.get(signal) or 0)
            points.append(point)

    def columns(self, time_range: str, now: float) -> dict[str, list[float | None]]:
        """Soon after a start, a finer resolution holds all that there is."""
        length = min(TIME_RANGES[time_range][0], now - (self._started or now))
        finest = next(name for name, (held, _) in TIME_RANGES.items() if held >= length)
        start = now - TIME_RANGES[time_range][0]
        points = [point for point in self._points[finest] if (point["time"] or 0) >= start]
        return {name: [point.get(name) for point in points] for name in COLUMNS}
