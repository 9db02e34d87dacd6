import json
import os
import random
import re
from itertools import pairwise

import pytest

from ketflow import HybridQuantumClassifier
from tests.support.command import error_of, ketflow

MARKUP = "</script><img src=x onerror=document.title=1><b>[bold]"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The first feature decides the class, and moves far at row 3,000."""
    chance, lines = random.Random(0), [f"{MARKUP},Noise_2,noiseA,city,label"]
    for row in range(4000):
        x = chance.gauss(0, 1)
        cells = [x + 4 * (row >= 3000), chance.random(), chance.random(), chance.choice("ab?")]
        lines.append(",".join(map(str, [*cells, MARKUP if x > 0 else "plain"])))
    path = tmp_path_factory.mktemp("evaluate") / "<i>table.csv"
    path.write_text("\n".join(lines))
    return path


@pytest.fixture(scope="module")
def summary(table):
    result = ketflow("evaluate", table, "--json", fork=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_json_scores_the_predictions_that_run_makes(table, summary):
    predicted = [json.loads(line) for line in ketflow("run", table).stdout.splitlines()][1:]
    truths = [line.rpartition(",")[2] for line in table.read_text().splitlines()][2:]
    hits = [each["prediction"] == truth for each, truth in zip(predicted, truths, strict=True)]
    models = summary["models"]
    assert (summary["rows"], summary["scored_rows"]) == (4000, 3999)
    assert models["ketflow"]["accuracy"] == pytest.approx(sum(hits) / len(hits))
    repeats = [a == b for a, b in pairwise(truths)]
    assert models["no-change"]["accuracy"] == pytest.approx(sum(repeats) / 3998, abs=1e-3)
    assert models["no-change"]["log_loss"] is None
    assert models["majority"]["accuracy"] < 0.6 < models["linear"]["accuracy"]
    assert any(3000 < alarm["row"] <= 3400 for alarm in summary["alarms"])


def test_a_spreadsheets_copy_on_standard_input_gives_the_same_table(table, summary):
    header, _, rows = table.read_text().partition("\n")
    copy = f"Export\n\n{header.upper()}\n{rows}".replace(",", ";").replace(".", ",")
    result = ketflow("evaluate", "-", "--baselines", "majority", input=copy)
    (line,) = (line for line in result.stdout.splitlines() if line.startswith("ketflow"))
    ours = summary["models"]["ketflow"]
    assert line.split()[1:4] == [f"{ours[key]:.3f}" for key in ("accuracy", "macro_f1", "log_loss")]
    assert "forest" not in result.stdout
    assert f"Class {MARKUP.replace('.', ',')!r}: " in result.stdout
    scores = summary["by_class"][0]["models"]["ketflow"]
    assert f"{scores['average_precision']['value']:.3f} (" in result.stdout
    assert "Result: ketflow wins by 0.4" in result.stdout


@pytest.mark.parametrize("command", [["run"], ["evaluate", "--baselines", "none"]])
def test_labels_of_events_that_differ_only_in_case_are_noted(command):
    events = '{"x": 1, "label": "Fraud"}\n{"x": 2, "label": "fraud"}\n'
    result = ketflow(*command, "-", input=events)
    assert result.stderr.count("'Fraud' and 'fraud' are read as two classes") == 1


@pytest.mark.parametrize("command", [["run"], ["evaluate", "--baselines", "none"]])
def test_labels_that_join_nothing_are_counted(command):
    events = [{"id": 1, "x": 1}, {"id": 1, "label": "c", "x": 9}, {"id": 7, "label": "a"}]
    events += [{"id": 2, "x": 1, "label": "a"}, {"id": 2, "label": "b"}]
    result = ketflow(*command, "-", input="\n".join(map(json.dumps, events)))
    assert "second labels for one event: 1" in result.stderr
    assert "labels without an event: 1" in result.stderr
    assert "with their id: 1; if they are late labels, --ignore" in result.stderr


def test_the_protocol_says_that_the_files_labels_are_late():
    events = [{"id": 1, "x": 1}, {"x": 2, "id": 2}, {"id": 1, "label": "a"}, {"x": 3, "label": "b"}]
    result = ketflow("evaluate", "-", "--baselines=none", input="\n".join(map(json.dumps, events)))
    assert "labels no sooner than the file gives them" in result.stdout


@pytest.mark.parametrize(
    ("labels", "flags", "status", "message"),
    [
        (["up.", "1."], [], 0, ""),
        (["up", "1."], ["--freeze"], 0, ""),
        (["up.", "no"], ["--freeze"], 1, "'no', 'up.' are not the model's, which are 'up', '1'"),
        (["up", "up."], ["--freeze"], 0, "so these rows count as wrong: 1"),
        (["up.", "no"], [], 0, "so they are learned as new classes"),
    ],
)
def test_labels_that_a_loaded_model_lacks_are_named(labels, flags, status, message, tmp_path):
    model = HybridQuantumClassifier()
    model.learn_many([{"x": 0}, {"x": 1}], ["up", 1])
    model.save(path := tmp_path / os.fsdecode(b"not UTF-8 \xff"))
    content = "x,label\n" + "".join(f"1,{label}\n" for label in labels)
    arguments = ["-", "--baselines=none", "--json", "--model", path, *flags]
    result = ketflow("evaluate", *arguments, input=content)
    assert result.returncode == status
    assert message in result.stderr
    assert ("not the model's" in result.stderr) == bool(message)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("x,class\n1,a\n", [], "the columns are 'x', 'class'"),
        ("x,label\n", [], "the file has no rows"),
        ("x,label\n1,\n", [], "no row has a label"),
        ("x,label\n1,a\n2,b\n", ["--label-delay", "5"], "none of the 2 rows is scored"),
        ("x,label\n1,a\n", ["--labelled-share", "75"], "from 0 to 1"),
        ("x,label\n1,a\n", ["--label-delay", "200", "--max-pending", "100"], "raise --max-pending"),
        ("x,label\n1,a\n", ["--baselines", "svm"], "'svm' is not a baseline"),
        ("x,label\n1,a\n", ["--report", "absent/report.html"], "No such file"),
        pytest.param(
            "x,label\n" + "".join(f"1,{n}\n" for n in range(5000)),
            [],
            "is --label the right column",
            id="a class per row",
        ),
    ],
)
def test_mistakes_get_one_line(content, arguments, message, tmp_path):
    result = ketflow("evaluate", "-", *arguments, input=content, cwd=tmp_path)
    result.stderr = re.sub("ketflow: first run: compiling.*\n", "", result.stderr)
    assert message in error_of(result)


def test_a_file_of_reports_alone_is_scored_only_with_a_default_label():
    events = []
    for at in range(3000):
        events.append({"id": at, "x": at % 10, "at": 1_800_000_000 + at})
        events += [{"id": at - 20, "label": "fraud"}] * (at >= 20 and at % 10 == 0)
    command, lines = ["evaluate", "-", "--baselines=majority"], "\n".join(map(json.dumps, events))
    refused = ketflow(*command, input=lines)
    assert refused.returncode == 1 and "every label so far is 'fraud'" in refused.stderr
    flags = ["--time=at", "--label-timeout=100s", "--default-label=ok", "--json"]
    result = ketflow(*command, *flags, input=lines)
    assert json.loads(result.stdout)["models"]["majority"]["accuracy"] == pytest.approx(
        0.9, abs=0.01
    )
    assert "had not passed by the end: 10" in result.stderr


def test_the_classes_are_the_files_even_where_their_labels_are_withheld():
    content = "".join(f"{row},c{row % 30}\n" for row in range(100))
    flags = ["--labelled-share=0.1", "--baselines=none", "--recipe=default", "--no-header"]
    summary = json.loads(ketflow("evaluate", "-", "--json", *flags, input=content).stdout)
    assert summary["classes"] == [f"c{row}" for row in range(30)]
    assert summary["setup"]["flags"] == ["--no-header", "--recipe default"]
