"""What the self-check says, and what it must not. tests/kafka/test_problems.py has `serve`."""

import random

import pytest

from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.settings import Settings
from tests.support.command import ketflow
from tests.support.events import (
    as_records,
    labelled_events,
    labels_of,
    late_by,
    rare_events,
    timeline,
    unlabelled,
)
from tests.support.monitoring import Service

EVENTS = list(labelled_events(3000))


def found(service):
    return {each.kind: str(each) for each in service.telemetry.findings()}


def problems_along(events, batch_size=200, **settings):
    """Every kind that is raised at any time."""
    service, kinds = Service(**settings), set()
    for start in range(0, len(events), batch_size):
        service.feed(events[start : start + batch_size], batch_size)
        kinds |= {each.kind for each in service.telemetry.findings() if each.is_problem}
    return kinds, service


def with_features(events, **makers):
    return [
        event | {"features": event["features"] | {name: make(at) for name, make in makers.items()}}
        for at, event in enumerate(events)
    ]


def test_a_constant_an_id_and_an_optional_field_are_no_problem():
    events = with_features(
        EVENTS, version=lambda _: 2, uuid=lambda at: f"u{at}x", note=lambda at: at < 5 or None
    )
    kinds, service = problems_along(events)
    assert not kinds
    assert "'uuid' (no value of it recurs)" in found(service)["fields_idle"]
    assert "'version'" in found(service)["fields_idle"]


def test_late_labels_are_not_missing_labels():
    stream = list(late_by(4000, list(labelled_events(9000))))
    kinds, service = problems_along(stream[:4000])
    assert not kinds and "4,000 events wait for their label" in found(service)["nothing_learned"]
    assert not problems_along(stream)[0]


def test_labels_in_batches_have_not_stopped_in_between():
    events = list(labelled_events(15_000))
    weeks = [events[at : at + 5000] for at in range(0, len(events), 5000)]
    stream = [each for week in weeks for each in unlabelled(week) + labels_of(week)]
    assert not problems_along(stream, 500)[0]


def test_labels_that_run_ahead_of_their_events_do_join():
    steps = [*enumerate(unlabelled(EVENTS)), *enumerate(labels_of(EVENTS), -700)]
    assert not problems_along(timeline(steps))[0]


def test_a_burst_of_early_labels_with_a_few_bad_ones_is_no_problem():
    labels = [b"{" if at % 50 == 0 else each for at, each in enumerate(labels_of(EVENTS[1400:]))]
    assert not problems_along(
        EVENTS[:1000] + unlabelled(EVENTS[1000:1100]) + EVENTS[1100:1400] + labels
    )[0]


def test_labels_have_not_stopped_while_a_large_batch_is_being_learned(monkeypatch):
    service, seen = Service(), []
    service.feed(EVENTS)
    learn = service.pipeline.model.process_many

    def scrape_and_learn(*arguments, **options):
        seen.extend(found(service))
        return learn(*arguments, **options)

    monkeypatch.setattr(service.pipeline.model, "process_many", scrape_and_learn)
    service.feed(EVENTS * 2, 6000)
    assert "labels_stopped" not in seen


@pytest.mark.parametrize(
    "spoil",
    [lambda e: e | {"label": "ok"}, lambda e: e if e["label"] == "ok" else unlabelled([e])[0]],
)
def test_labels_that_turn_into_one_class_are_a_problem_until_another_comes(spoil):
    service = Service()
    service.feed(EVENTS + [spoil(each) for each in labelled_events(6500, seed=1)])
    assert "labels are all 'ok'" in found(service)["one_class"]
    assert service.pipeline.scores.judgement().verdict not in ("held", "recovered")
    service.feed(EVENTS[:100])
    assert "one_class" not in found(service)


def test_a_run_of_2000_labels_is_no_problem():
    service = Service()
    service.feed(EVENTS + [e for e in labelled_events(4200, seed=1) if e["label"] == "ok"])
    assert service.pipeline.scores.unusual_run() and "one_class" not in found(service)


def test_a_feature_that_is_named_like_a_label_is_only_a_hint():
    events = with_features(EVENTS[:500], target=lambda at: at % 2)
    kinds, service = problems_along(unlabelled(events))
    assert not kinds and "'features.target' looks like" in found(service)["nothing_learned"]


def test_a_constant_or_an_id_may_be_dropped():
    idle = with_features(EVENTS, debug=lambda _: 1, app=lambda _: "a b", uid=lambda at: f"u{at}x")
    assert not problems_along(idle + EVENTS * 2, 777)[0]


def test_ignoring_a_nested_field_does_not_hide_the_loss_of_its_namesake():
    events = EVENTS + with_features(EVENTS, noise=lambda _: None)
    assert problems_along(events, 1000, ignore=("billing.noise",))[0] == {"field_vanished"}


def timed(events, start=0):
    return with_features(events, at=lambda at: 1_800_000_000 + start + at)


def test_a_default_label_waits_out_its_first_timeout_and_then_shows_that_reports_have_stopped():
    events = timed(list(rare_events(6000, 0.05)))
    reported = [each if each["label"] == "fraud" else unlabelled([each])[0] for each in events]
    settings = {"time": "at", "label_timeout": "1000s", "default_label": "ok"}
    kinds, service = problems_along(reported[:900], **settings)
    assert not kinds and "wait for the first 1000s" in found(service)["nothing_learned"]
    kinds, service = problems_along(reported, **settings)
    assert not kinds
    service.feed(unlabelled(timed(list(rare_events(2500, 0.05, seed=1)), 6000)))
    assert "all got --default-label" in found(service)["labels_stopped"]


def test_a_rare_class_that_is_ranked_well_is_no_problem_though_it_is_never_predicted():
    kinds, service = problems_along(list(rare_events(12_000, 0.01, separation=1)), 1000)
    assert not kinds and "--positive" in found(service)["class_never_predicted"]


def test_a_rare_class_that_is_not_ranked_is_a_problem_though_accuracy_is_99_percent():
    kinds, service = problems_along(list(rare_events(12_000, 0.01, separation=0)), 1000)
    assert kinds == {"no_skill"} and service.pipeline.scores.summary().accuracy > 0.98


@pytest.mark.parametrize(
    ("events", "field"),
    [
        (
            [{"id": e["id"], "features": e["features"], "Target": e["label"]} for e in EVENTS],
            "Target",
        ),
        (
            [{"id": e["id"], "case": {"label": e["label"]}, **e["features"]} for e in EVENTS],
            "case.label",
        ),
        (
            [
                each
                for e in EVENTS
                for each in ({"id": e["id"], **e["features"]}, {"id": e["id"], "end": e["label"]})
            ],
            "end",
        ),
    ],
)
def test_the_likely_label_is_named_and_naming_it_clears_the_problem(events, field):
    service = Service()
    service.feed(events[:1500])
    assert f"{field!r} looks like the label" in found(service)["no_label"]
    service.pipeline.reconfigure(Settings(label=field))
    service.feed(events[1500:])
    assert not [each for each in service.telemetry.findings() if each.is_problem]


def test_events_that_no_late_label_could_name_have_no_label():
    service = Service()
    service.feed([event["features"] for event in EVENTS[:100]])
    assert "few values: 'city'" in found(service)["no_label"]


def test_a_vanished_field_is_remembered_across_a_restart_until_it_is_ignored():
    service = Service()
    service.feed(EVENTS + with_features(EVENTS * 3, noise=lambda _: None), 777)
    service.telemetry.watch(pipeline := Pipeline.restore(service.pipeline.snapshot(), Settings()))
    assert "'noise'" in found(service)["field_vanished"]
    pipeline.reconfigure(Settings(ignore=("features.noise",)))
    service.telemetry.watch(pipeline)
    assert "field_vanished" not in found(service)


def test_late_labels_do_not_hide_a_vanished_field():
    stream = list(late_by(3000, EVENTS + with_features(EVENTS, noise=lambda _: None)))
    assert problems_along(stream[:9000], 1000)[0] >= {"field_vanished"}


def test_a_scorer_says_that_its_events_lack_the_models_field():
    learner, scorer = Pipeline(Settings()), Service("scorer")
    learner.process(as_records(EVENTS))
    scorer.pipeline.replace_model(learner.model)
    scorer.feed(with_features(EVENTS[:1000], x=lambda _: None))
    assert list(found(scorer)) == ["field_vanished"] and "'x'" in found(scorer)["field_vanished"]


def test_a_stray_bad_record_is_no_problem():
    assert not problems_along([b"{" if at % 10 == 0 else e for at, e in enumerate(EVENTS)])[0]


def test_a_long_list_says_how_many_it_leaves_out():
    service = Service()
    service.feed(with_features(EVENTS, **{f"c{n}": lambda _: 1 for n in range(8)}))
    assert "(3 more)" in found(service)["fields_idle"]


def table(rows):
    return "x,y,label\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("label_of", "flags", "message"),
    [
        (lambda x, rng: x > 0.5, [], None),
        (lambda x, rng: rng.random() > 0.5, [], "ranks no class measurably better than chance"),
        (
            lambda x, rng: "ab"[x > 0.5],
            ["--positive=B", "--threshold=0.5"],
            "no label has been 'B'",
        ),
    ],
)
def test_a_run_ends_with_its_problems(label_of, flags, message):
    rng = random.Random(0)
    rows = [(x := rng.random(), rng.random(), label_of(x, rng)) for _ in range(2500)]
    result = ketflow("run", "-", *flags, input=table(rows))
    assert result.returncode == 0
    assert result.stderr.count(message) == 1 if message else result.stderr == ""
