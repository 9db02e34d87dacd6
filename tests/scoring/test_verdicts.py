"""Seeded stories, in which each event's true chance of a right prediction is known."""

import msgspec
import numpy as np
import pytest

from ketflow_services.saved.live_scores import SavedEpisode, SavedLiveScores
from ketflow_services.scoring.live import LiveScores
from ketflow_services.scoring.pairs import Pairs
from ketflow_services.scoring.scores import Scored

GOOD = ("held", "recovered")
ALARM = None, "loss", [], [], [], False, None, None


def restarted(scores):
    saved = msgspec.msgpack.encode(scores.to_record())
    return LiveScores(msgspec.msgpack.decode(saved, type=SavedLiveScores))


def play(rng, chances, alarms=(), delays=0, restarts=(), batch=100, rates=0.5):
    """Yields the number of events and the scores. `delays` may be a function of the hits.

    A label with an infinite delay never comes. `rates` are the chances of class 1.
    """
    n_events = len(chances)
    hits, truths = rng.random(n_events) < chances, (rng.random(n_events) < rates) * 1
    predicted = np.where(hits, truths, 1 - truths)
    arrivals = np.arange(n_events) + (delays(hits) if callable(delays) else delays)
    order, scores = np.argsort(arrivals, kind="stable"), LiveScores()
    for start in range(0, n_events, batch):
        rows = order[slice(*arrivals[order].searchsorted([start, start + batch]))]
        n_rows, guesses = len(rows), predicted[rows].tolist()
        pairs = Pairs(
            Scored(truths[rows].tolist(), guesses, [0.5] * n_rows, guesses),
            rows.tolist(),
            [1] * n_rows,
            arrivals[rows].astype(int).tolist(),
            [0, 1],
            np.full((n_rows, 2), 0.5),
        )
        raised = [at for at in sorted(alarms) if start <= at < start + batch]
        episodes = [(at, SavedEpisode(at + 1, *ALARM)) for at in raised]
        scores.add(pairs, episodes, lambda source: source + 1)
        scores.n_events = start + batch
        if any(start <= at < start + batch for at in restarts):
            scores = restarted(scores)
        yield start + batch, scores


def verdicts(stretches, **story):
    """By the number of events, for stretches of a length and an accuracy."""
    chances = np.concatenate([np.full(*each) for each in stretches])
    steps = play(np.random.default_rng(0), chances, **story)
    return {now: scores.judgement().verdict for now, scores in steps}


def story(rng):
    """A healthy start, then steps, slides and returns, and at last a long return.

    A stretch that stays down is what a frozen model gives. Alarms are late, missed or false.
    """
    healthy = rng.uniform(0.8, 0.995)
    stretches, alarms = [np.full(rng.integers(6000, 9000), healthy)], []
    for _ in range(rng.integers(2, 7)):
        start, length = sum(map(len, stretches)), int(rng.integers(300, 5000))
        level = rng.choice([healthy, rng.uniform(0.4, healthy), healthy - rng.uniform(0, 0.1)])
        is_slide = rng.random() < 0.4
        stretches.append(np.linspace(stretches[-1][-1] if is_slide else level, level, length))
        alarms += [start + int(rng.integers(600))] * (rng.random() < 0.8)
        alarms += (start + rng.integers(length, size=rng.poisson(0.7))).tolist()
    end = sum(map(len, stretches))
    return healthy, np.concatenate([*stretches, np.full(20_000, healthy)]), [*alarms, end], end


@pytest.mark.parametrize(
    ("seed", "twist"),
    [
        *((seed, "") for seed in (*range(12), 111)),
        *enumerate(["season", "stragglers", "early alarm", "long delay"] * 3, 12),
        (206, "early alarm"),  # the errors' labels are late, after a gap
    ],
)
def test_a_verdict_is_right_or_not_known(seed, twist):
    rng = np.random.default_rng(seed)
    healthy, chances, alarms, end = story(rng)
    delay, n_events = int(rng.choice([0, 300, 2000])), len(chances)
    is_labelled = rng.random(n_events) < rng.choice([1, 1, 0.7])
    if rng.random() < 0.3:
        is_labelled[(gap := rng.integers(6000, end)) : gap + 4000] = False
    spread = (
        lambda hits: np.ones(n_events),
        lambda hits: rng.random(n_events),
        lambda hits: np.where(hits, 0, 1),  # the labels of the errors come last
    )[seed % 3]
    restarts, said, stragglers = rng.integers(end, size=3), set(), np.arange(0)
    rates = np.full(n_events, rng.choice([0.3, 0.15]) if twist else 0.5)
    if twist == "season":
        rates[4000:5500], chances[4000:5500] = 0.02, max(healthy, 0.98)
    elif twist == "stragglers":
        stragglers = rng.integers(1500, size=30)
    elif twist == "early alarm":
        alarms.append(int(rng.integers(500)))
    elif twist == "long delay":
        delay = 6000
    is_labelled[stragglers] = False
    labelled = np.flatnonzero(is_labelled)

    def delays(hits):
        found = np.where(is_labelled, delay * spread(hits), np.inf)
        found[stragglers] = end - 200 - stragglers
        return found

    for now, scores in play(rng, chances, alarms, delays, restarts, rates=rates):
        found = scores.judgement()
        if now <= 6000 + delay:
            continue
        # Nothing can be known of the events whose labels are still on their way.
        known = labelled[: labelled.searchsorted(now - delay)]
        newest = labelled[: labelled.searchsorted(now)][-(delay + 1000) :]
        if found.verdict in GOOD:
            judged = labelled[labelled <= scores.window().positions[-1]][-found.n_labels :]
            assert judged[0] > max([at for at in alarms if at < now], default=-1)
            for window in (judged, known[-1000:]):
                assert chances[window].mean() >= healthy - 0.05, (now, found)
        elif found.verdict == "lower":
            assert min(chances[known[-8000:]].min(), chances[newest].min()) < healthy, now
        if now > n_events - 5000:
            said.add(found.verdict)
    assert said & set(GOOD)


def test_a_slide_over_five_alarms_has_not_recovered():
    slide = [(3000, accuracy) for accuracy in (0.955, 0.92, 0.86, 0.8, 0.74)]
    said = verdicts([(6000, 0.98), *slide, (20_000, 0.74)], alarms=range(6200, 21_000, 3000))
    assert not {said[now] for now in said if now > 9500} & set(GOOD)
    assert said[41_000] == "lower"


def test_a_source_that_is_mended_has_recovered():
    said = verdicts([(4000, 0.99), (4000, 0.46), (2000, 0.99)], alarms=[4200, 8200])
    assert [said[now] for now in (8000, 8500, 10_000)] == ["lower", "unknown", "recovered"]


def test_labels_of_events_from_before_the_alarm_say_nothing():
    said = verdicts([(8000, 0.98), (4000, 0.49)], alarms=[8200], delays=2000)
    assert {said[now] for now in range(8300, 10_300, 100)} == {"unknown"}
    assert said[10_400] == "lower"


def test_an_alarm_soon_after_a_restart_is_judged_by_the_level_before_it():
    said = verdicts([(4000, 0.98), (3000, 0.63)], alarms=[4200], restarts=[3950, 5000])
    assert {said[now] for now in range(4400, 7001, 100)} == {"lower"}


def test_a_harmless_drift_is_told_from_a_recovery():
    assert verdicts([(9000, 0.95)], alarms=[5000])[9000] == "held"
    assert verdicts([(5000, 0.95), (500, 0.5), (3500, 0.95)], alarms=[5200])[9000] == "recovered"


@pytest.mark.parametrize("n_before", [0, 20_000])
def test_a_good_verdict_lapses_before_labels_have_stopped_however_late_they_began(n_before):
    positions, last = np.arange(n_before + 18_000), n_before + 8000
    delays = np.where((positions >= n_before) & (positions < last), 0, np.inf)
    steps = play(np.random.default_rng(0), np.full(len(positions), 0.98), delays=delays, batch=500)
    said = {now: (each.judgement().verdict, each.labels_have_stopped()) for now, each in steps}
    lapse = last + (3500 if n_before else 1500)
    assert [said[last], said[lapse]] == [("held", False), ("unknown", False)]
    assert said[len(positions)] == ("unknown", True)


def test_labels_that_come_shuffled_in_large_batches_have_not_stopped_in_between():
    rng, positions = np.random.default_rng(0), np.arange(90_000)
    delays = 29_999 - positions % 30_000 + rng.random(len(positions))
    steps = play(rng, np.full(len(positions), 0.9), delays=delays, batch=5000)
    assert not any(scores.labels_have_stopped() for _, scores in steps)


def test_the_few_labels_before_an_early_alarm_can_show_a_fall():
    said = verdicts([(300, 0.98), (9700, 0.6)], alarms=[400])
    assert not set(said.values()) & set(GOOD) and said[10_000] == "lower"


SLIDE = np.concatenate([np.full(10_000, 0.98), np.linspace(0.98, 0.8, 10_000), [0.8] * 20_000])


def test_an_early_alarm_gets_no_verdict_but_the_stream_after_it_does():
    steps = play(np.random.default_rng(0), SLIDE, [400], batch=1000)
    said = {now: scores.judgement() for now, scores in steps}
    assert (said[8000].verdict, said[8000].reason) == ("held", "no_level")
    assert said[40_000].verdict == "lower"
    *_, (_, scores) = play(np.random.default_rng(0), SLIDE[:10_000], [400, 8000], batch=1000)
    assert scores.verdicts.state.episodes[0].outcome.verdict == "unknown"


def test_a_few_very_late_labels_leave_the_level():
    delays, stragglers = np.zeros(len(SLIDE)), np.arange(0, 1500, 50)
    delays[stragglers] = 30_000 - stragglers
    steps = play(np.random.default_rng(0), SLIDE, delays=delays, batch=1000)
    assert {scores.judgement().verdict for now, scores in steps if now > 20_000} == {"lower"}


def test_late_labels_of_errors_correct_the_level():
    chances = np.full(30_000, 0.85)
    *_, (_, scores) = play(np.random.default_rng(0), chances, [], lambda hits: ~hits * 6000)
    assert scores.judgement().verdict == "held"
    assert scores.verdicts.healthy == pytest.approx(0.85, abs=0.015)


@pytest.mark.parametrize(("n_easy", "healthy"), [(1500, 0.85), (6000, 0.85), (10_000, 0.97)])
def test_an_easier_mix_of_classes_raises_the_level_only_if_it_lasts(n_easy, healthy):
    lengths = [8000, n_easy, 4000]
    chances, rates = np.repeat([0.85, 0.98, 0.85], lengths), np.repeat([0.3, 0.02, 0.3], lengths)
    *_, (_, scores) = play(np.random.default_rng(0), chances, rates=rates, batch=500)
    assert scores.verdicts.healthy == pytest.approx(healthy, abs=0.02)


def test_labels_that_stick_at_one_class_get_no_good_verdict_and_set_no_level():
    lengths = [6000, 12_000, 4000, 6000]
    stretches = zip(lengths, [0.9, 1, 0.9, 1], strict=True)
    said = verdicts(stretches, rates=np.repeat([0.5, 0, 0.5, 0], lengths), restarts=[6500])
    assert {said[now] for now in range(7100, 18_001, 100)} == {"unknown"}
    assert (said[22_000], said[28_000]) == ("held", "unknown")


def test_the_operator_can_accept_a_new_level():
    chances = np.repeat([0.98, 0.8], 6000)
    *_, (_, scores) = play(np.random.default_rng(0), chances, [6200])
    assert scores.judgement().verdict == "lower"
    scores.verdicts.given_level = 0.8
    assert scores.judgement().verdict in GOOD


@pytest.mark.parametrize(("n_bad", "verdict"), [(300, "recovered"), (2000, "lower")])
def test_only_the_onset_of_the_next_drift_is_not_held_against_the_last(n_bad, verdict):
    chances = np.repeat([0.97, 0.4, 0.97, 0.4], [5000, 500, 2500, n_bad])
    *_, (_, scores) = play(np.random.default_rng(0), chances, [5200, len(chances) - 1])
    assert scores.verdicts.state.episodes[0].outcome.verdict == verdict


def test_the_state_is_bounded_and_the_same_for_any_batches_reads_and_restarts():
    """Labels come in any order up to 40,000 events late, so only a sample of them is kept."""
    chances, records = np.full(90_000, 0.9), []
    delays = np.random.default_rng(0).integers(40_000, size=len(chances))
    for batch, restarts in ((90_000, ()), (750, (20_000, 70_000))):
        steps = play(np.random.default_rng(1), chances, [999, 50_000], delays, restarts, batch)
        for _, scores in steps:
            scores.judgement()
        records.append(scores.to_record())
    assert records[0] == records[1]
    assert records[0].latest.thinning > 0 and len(records[0].latest.positions) < 18_000
    assert len(records[0].history.periods) < 16
    assert scores.summary().accuracy == pytest.approx(0.9, abs=0.03)
