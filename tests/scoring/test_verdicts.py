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


def play(rng, chances, alarms=(), delays=0, restarts=(), batch=100):
    """Yields the number of events and the scores. `delays` may be a function of the hits.

    A label with an infinite delay never comes.
    """
    n_events = len(chances)
    hits, truths = rng.random(n_events) < chances, rng.integers(2, size=n_events)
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
        if any(start <= at < start + batch for at in restarts):
            scores = restarted(scores)
        yield start + batch, scores


def verdicts(stretches, **story):
    """By the number of events, for stretches of a length and an accuracy."""
    chances = np.concatenate([np.full(*each) for each in stretches])
    steps = play(np.random.default_rng(0), chances, **story)
    return {now: scores.judgement(now).verdict for now, scores in steps}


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


@pytest.mark.parametrize("seed", [*range(24), 111])
def test_a_verdict_is_right_or_not_known(seed):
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
    restarts, labelled, said = rng.integers(end, size=3), np.flatnonzero(is_labelled), set()

    def delays(hits):
        return np.where(is_labelled, delay * spread(hits), np.inf)

    for now, scores in play(rng, chances, alarms, delays, restarts):
        verdict = scores.judgement(now).verdict
        # Nothing can be known of the events whose labels are still on their way.
        known = labelled[: labelled.searchsorted(now - delay)]
        newest = labelled[: labelled.searchsorted(now)][-(delay + 1000) :]
        last_alarm = max([at for at in alarms if at < now], default=now)
        if verdict in GOOD and now > 6000:
            assert chances[known[-1000:]].mean() >= healthy - 0.05, (now, verdict)
            assert last_alarm == now or chances[last_alarm:now].max() >= healthy - 0.05
        elif verdict == "lower" and now > 6000:
            assert min(chances[known[-8000:]].min(), chances[newest].min()) < healthy, now
        if now > n_events - 5000:
            said.add(verdict)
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


def test_a_good_verdict_lapses_when_labels_stop():
    delays = np.where(np.arange(12_000) < 8000, 0, np.inf)
    said = verdicts([(12_000, 0.98)], alarms=[5000], delays=delays)
    assert (said[8000], said[12_000]) == ("held", "unknown")


def test_an_alarm_with_no_level_before_it_gets_no_verdict():
    assert verdicts([(300, 0.98), (9700, 0.6)], alarms=[400])[10_000] == "unknown"


def test_the_operator_can_accept_a_new_level():
    chances = np.repeat([0.98, 0.8], 6000)
    *_, (now, scores) = play(np.random.default_rng(0), chances, [6200])
    assert scores.judgement(now).verdict == "lower"
    scores.verdicts.given_level = 0.8
    assert scores.judgement(now).verdict in GOOD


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
        for now, scores in steps:
            scores.judgement(now)
        records.append(scores.to_record())
    assert records[0] == records[1]
    assert records[0].latest.thinning > 0 and len(records[0].latest.positions) < 18_000
    assert len(records[0].history.periods) < 16
    assert scores.summary().accuracy == pytest.approx(0.9, abs=0.03)
