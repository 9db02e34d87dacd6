from hypothesis import given
from hypothesis import strategies as st

from ketflow_services.monitoring.history import TIME_RANGES, History


def test_every_range_has_a_line_soon_after_a_start():
    history = History()
    for second in range(10):
        history.add(86400 + second, {"events": second})
    for time_range in TIME_RANGES:
        assert history.columns(time_range, 86410)["events"] == list(range(10))


@given(st.lists(st.floats(0, 50), min_size=1, max_size=200))
def test_every_range_keeps_the_peak_of_a_signal_and_the_latest_count(shares):
    history = History()
    for at, share in enumerate(shares):
        history.add(1000 + at / 10, {"sse": share, "events": at})
    for time_range in TIME_RANGES:
        columns = history.columns(time_range, 1020)
        assert max(columns["sse"]) == max(shares)
        assert columns["events"][-1] == len(shares) - 1


def test_two_days_of_points_take_bounded_room_and_still_fill_each_range():
    history, end = History(), 2 * 86400
    for now in range(0, end + 1, 5):
        history.add(now, {"events": now})
    for time_range, (length, step) in TIME_RANGES.items():
        times = history.columns(time_range, end)["time"]
        assert len(times) <= length / step
        assert end - length <= times[0] <= end - length + 2 * step
