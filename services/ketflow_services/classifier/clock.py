"""The stream's time, taken from its events alone, so that a replay finds the same."""

from statistics import median_low

from ketflow_services.saved.snapshot import SavedClock, SavedPartitionClock

# A step takes a hundredth of the waiting events, within these bounds.
_FEWEST_EVENTS, _MOST_EVENTS = 3, 1001
# More than a client reads of the other partitions before it returns to one with a backlog.
IDLE_EVENTS = 100_000


class EventClock:
    """A partition's time is the median of its last few events. The slowest partition counts.

    So a few wrong stamps do not move it, and it goes back again after a long run of them.
    """

    def __init__(self, saved: SavedClock) -> None:
        self.state = saved

    def observe(self, partition: int, time: int, n_waiting: int) -> bool:
        """Take an event's time. True if that has set the clock."""
        state = self.state
        if (own := state.partitions.get(partition)) is None:
            own = state.partitions[partition] = SavedPartitionClock([], 0, 0)
        own.times.append(time)
        own.last_event = state.n_events = state.n_events + 1
        wanted = min(n_waiting // (100 * len(state.partitions)), _MOST_EVENTS)
        if len(own.times) < _FEWEST_EVENTS or len(own.times) < wanted:
            return False
        own.median, own.times = median_low(own.times), []
        since = state.n_events - IDLE_EVENTS
        if now := min(each.median for each in state.partitions.values() if each.last_event > since):
            state.now, state.started = now, state.started or now
        return now > 0
