import pytest
from hypothesis import given
from hypothesis import strategies as st

from ketflow.drift.reading import Alarm
from ketflow_services.monitoring.episodes import EpisodeTracker
from ketflow_services.monitoring.history import TIME_RANGES, History


def labels(count, percent_right):
    return bytes(at * 37 % 100 < percent_right for at in range(count))


def after_alarm(before, after):
    tracker = EpisodeTracker()
    tracker.score(before)
    tracker.alarm(0.0, Alarm(0, "loss", 2.0, 1.0), ())
    tracker.score(after)
    return tracker.episodes[-1]


def test_a_dip_and_a_return_are_a_recovery_even_within_one_batch():
    episode = after_alarm(labels(5000, 90) + labels(300, 40), labels(700, 40) + labels(3000, 90))
    assert episode.verdict == "recovered"
    assert episode.before == 0.9
    assert episode.lowest < 0.5 < 0.87 <= episode.latest


def test_accuracy_that_stays_down_has_not_recovered():
    assert after_alarm(labels(5000, 90), labels(9000, 80)).verdict == "lower"


def test_harm_that_comes_late_overturns_the_verdict():
    assert after_alarm(labels(5000, 90), labels(2000, 90) + labels(2000, 70)).verdict == "lower"


@pytest.mark.parametrize(("bad_labels", "verdict"), [(300, "recovered"), (2000, "lower")])
def test_only_the_onset_of_the_next_drift_is_not_held_against_the_last(bad_labels, verdict):
    tracker = EpisodeTracker()
    for hits in (labels(5000, 90), labels(500, 40) + labels(2000, 90) + labels(bad_labels, 40)):
        tracker.score(hits)
        tracker.alarm(0.0, Alarm(0, "loss", 2.0, 1.0), ())
    assert tracker.episodes[0].verdict == verdict


def test_a_harmless_drift_is_told_from_a_recovery():
    assert after_alarm(labels(5000, 90), labels(2000, 89)).verdict == "held"


def test_there_is_no_verdict_without_enough_labels():
    assert after_alarm(labels(5000, 90), b"").verdict == "no_labels"
    assert after_alarm(labels(5000, 90), labels(900, 90)).verdict == "watching"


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
