"""`--field`, and what the commands say about fields."""

import json
import random
from datetime import datetime, timedelta

import pytest

from ketflow import HybridQuantumClassifier
from ketflow.data.fields import FIELD_TYPES
from ketflow.errors import InputError
from ketflow_services import settings
from ketflow_services.classifier.events import Record
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.cli.config import load_settings
from ketflow_services.cli.options import read_options
from ketflow_services.files.process import process_file
from ketflow_services.settings import Settings
from tests.support.command import ketflow


def visits(spelling, n_days=60):
    """Weekends are busy. The first twelve days of a month leave day and month open."""
    chance, lines = random.Random(0), ["Visit Time,shop,label"]
    for row in range(600):
        at = datetime(2026, 3, 1) + timedelta(row * n_days // 600, minutes=chance.randrange(1440))
        lines.append(f"{at.strftime(spelling)},{chance.randrange(5)},{at.weekday() > 4}")
    return "\n".join(lines) + "\n"


def run(folder, content, **values):
    """The predictions, and the model afterwards."""
    (folder / "input").write_text(content)
    chosen = load_settings(values, {})
    pipeline = Pipeline(chosen)
    batches = process_file(folder / "input", pipeline, read_options(chosen, pipeline.model))
    return [line for batch, _ in batches for line in batch.predictions.messages()], pipeline.model


def test_flags_variables_and_keys_agree(tmp_path):
    expected = {"a=b": "time:dmy", "shop.id": "category"}
    (tmp_path / "c.toml").write_text('[field]\n"a=b" = "time:dmy"\nshop.id = "category"\n')
    pairs = ["a=b=time:dmy", "shop.id=category"]
    assert load_settings({"field": pairs}, {}).field == expected
    assert load_settings({}, {"KETFLOW_FIELD": ",".join(pairs)}).field == expected
    assert load_settings({}, {}, tmp_path / "c.toml").field == expected


def test_an_unknown_type_is_refused_with_the_librarys_types():
    with pytest.raises(InputError, match="KETFLOW_FIELD gives 'a' the type 'date'; the types are"):
        load_settings({}, {"KETFLOW_FIELD": "a=date"})
    assert settings.FIELD_TYPES == FIELD_TYPES


@pytest.mark.parametrize(
    ("spelling", "n_days", "field"),
    [
        ("%d/%m/%Y %H:%M", 60, []),
        ("%-m/%-d/%Y %-I:%M %p", 60, []),
        ("%d/%m/%Y %H:%M", 12, ["visit  time=time:dmy"]),
        ("%m/%d/%Y %H:%M", 12, ["Visit Time=time:mdy"]),
    ],
)
def test_dates_give_the_predictions_of_the_iso_file(tmp_path, caplog, spelling, n_days, field):
    expected, _ = run(tmp_path, visits("%Y-%m-%d %H:%M", n_days))
    assert run(tmp_path, visits(spelling, n_days), field=field)[0] == expected
    assert not caplog.messages


@pytest.mark.parametrize("command", [["run"], ["evaluate", "--baselines=none"]])
def test_ambiguous_dates_get_one_note(command):
    result = ketflow(*command, "-", input=visits("%d/%m/%Y", 12))
    assert result.returncode == 0
    assert result.stderr.count("the day and month in 'Visit Time' are ambiguous") == 1
    assert "--field 'Visit Time=time:dmy'" in result.stderr
    assert "--field 'Visit Time=time:mdy'" in result.stderr


@pytest.mark.parametrize(("field", "n_notes"), [({}, 1), ({"at": "time"}, 1), ({"at": "text"}, 0)])
def test_a_stream_of_ambiguous_dates_is_noted_once(field, n_notes):
    pipeline, notes = Pipeline(Settings(field=field), role="scorer"), []
    for _ in range(3):
        pipeline.process([Record(b'{"at": "03/04/2026"}')])
        notes += pipeline.field_notes.take()
    assert len(notes) == n_notes


@pytest.mark.parametrize("n_events", [3, 1500])
def test_a_field_that_no_event_fits_is_noted_once(tmp_path, caplog, n_events):
    events = '{"at": "soon", "shop": 3, "label": "a"}\n' * n_events
    run(tmp_path, events, field=["at=time", "shop=category", "shp=category"])
    assert [each.split("--field ")[1].split(";")[0] for each in caplog.messages] == [
        "at=time",
        "shp=category",
    ]


def test_a_field_takes_the_headers_spelling_for_ketflow_and_the_baselines(tmp_path):
    _, model = run(tmp_path, visits("%F"), field=["SHOP=category"])
    assert model.fields == {"shop": "category"}
    content = "shop,label\n" + "".join(f"{n % 6}.5,{n % 2}\n" for n in range(600))
    flags = ["--field", "SHOP=category", "--baselines=linear", "--warm-up=400", "--json"]
    scores = json.loads(ketflow("evaluate", "-", *flags, input=content).stdout)["models"]
    assert scores["linear"]["accuracy"] == scores["ketflow"]["accuracy"] == 1


def test_a_loaded_model_keeps_its_types_and_takes_an_order_for_its_dates(tmp_path, caplog):
    run(tmp_path, visits("%F %R"), field=["shop=category"])[1].save(saved := tmp_path / "model")
    expected, model = run(tmp_path, visits("%F %R", 12), model=saved)
    assert model.fields == {"shop": "category"}
    field = ["visit time=time:mdy", "Shop=category"]
    assert run(tmp_path, visits("%m/%d/%Y %R", 12).upper(), model=saved, field=field)[0] == expected
    assert not caplog.messages

    with pytest.raises(InputError, match=r"--field makes 'shop' a number, but .* as a category"):
        run(tmp_path, visits("%F"), model=saved, field=["shop=number"])
    with pytest.raises(InputError, match="--field 'shp' is not a feature"):
        run(tmp_path, visits("%F"), model=saved, field=["shp=number"])
    assert run(tmp_path, "Visit Time\n2026-01-01\n", model=saved)[0]


def test_inspect_lists_every_field_and_keeps_its_name_as_text(tmp_path):
    chance, model = random.Random(0), HybridQuantumClassifier(fields={"absent": "text"})
    rows = [
        {"[red]x\x1b[2J": chance.random(), "at": "03/04/2026", "same": 1.5}
        | {f"n{at}": chance.random() for at in range(50)}
        for _ in range(200)
    ]
    model.learn_many(rows, chance.choices("ab", k=200))
    model.save(tmp_path / "model")
    lines = [line.split() for line in ketflow("inspect", tmp_path / "model").stdout.splitlines()]
    shown = {line[0]: line[1:] for line in lines if line}
    assert shown[r"[red]x\x1b[2J"] == shown["n49"] == ["number", "yes"]
    assert (shown["absent"][:2], shown["same"][:2]) == (["text", "no"], ["number", "no"])
    assert "ambiguous," in shown["at"]
