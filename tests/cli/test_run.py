import hashlib
import json
import os
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest

from ketflow import HybridQuantumClassifier
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.cli.options import check_output
from ketflow_services.settings import Settings
from tests.support.command import KETFLOW, error_of, ketflow
from tests.support.events import as_records, labelled_events, outputs, untidy_events
from tools.kafka.harness import wait_until

EVENTS = list(labelled_events(3000, swap_at=2400))
LINES = [
    "id,x,noise,city,label\n",
    *(f"{e['id']},{','.join(map(str, e['features'].values()))},{e['label']}\n" for e in EVENTS),
]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "rows.csv"
    path.write_text("".join(LINES))
    return path


@pytest.fixture(scope="module")
def whole_run(table):
    saved = table.with_name("whole.ketflow")
    return ketflow("run", table, "--label", "label", "--save", saved, fork=False)


def text_of(found):
    return "".join(message.decode() + "\n" for _, message in found)


def test_a_table_gives_the_bytes_that_the_service_gives(whole_run):
    served = outputs(Pipeline(Settings()), as_records(EVENTS))
    assert whole_run.returncode == 0
    assert whole_run.stdout == text_of(served["predictions"])
    assert whole_run.stderr == text_of(served["alerts"]) != ""


def test_events_with_late_labels_and_dead_letters(tmp_path):
    records = as_records(event for event in untidy_events(500) if event not in (None, b"\xff"))
    served = outputs(Pipeline(Settings(seed=3, ignore=("noise",))), records)
    text, letters = "".join(r.value.decode() + "\n\n" for r in records), tmp_path / "dead.jsonl"
    flags = ("--seed", 3, "--ignore", "noise", "--dead-letters", letters)
    result = ketflow("run", "-", *flags, input=text)
    assert (result.returncode, result.stdout) == (0, text_of(served["predictions"]))
    lines = [json.loads(line)["line"] for line in letters.read_text().splitlines()]
    assert lines == [2 * source + 1 for source, _ in served["dead_letters"]] != []
    assert f"unusable events (see {letters}): {len(lines)}" in result.stderr


@pytest.mark.parametrize("place", [0, 1, 2])
def test_an_event_too_long_to_hold_is_a_dead_letter(tmp_path, place):
    long, lines = b'{"a": "%s"}' % (b"x" * (18 << 20)), [b'{"a": 1, "label": "ok"}'] * 2
    lines.insert(place, long)
    (tmp_path / "events").write_bytes(b"\n".join(lines))
    result = ketflow("run", tmp_path / "events")
    assert (result.returncode, len(result.stdout.splitlines())) == (0, 2)
    letter = json.loads(result.stderr.splitlines()[0])
    assert (letter["reason"], letter["line"]) == ("too_large", place + 1)
    assert (letter["length"], letter["sha256"]) == (len(long), hashlib.sha256(long).hexdigest())


def test_a_saved_model_goes_on_where_it_stopped(whole_run, tmp_path):
    model = tmp_path / "half.ketflow"
    first = ketflow("run", "-", "--save", model, input="".join(LINES[:1235]))
    rest = ketflow("run", "-", "--model", model, input="".join([LINES[0], *LINES[1235:]]))
    assert first.stdout + rest.stdout == whole_run.stdout
    refused = ketflow("run", "-", "--model", model, "--seed", 9, input="")
    assert "seed is set to 9" in error_of(refused)


def test_a_run_without_labels_says_why_it_predicts_nothing():
    result = ketflow("run", "-", input='{"a": 1, "y": 1}\n')
    assert json.loads(result.stdout)["prediction"] is None
    assert "name the label with --label" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        (["run"], "x,label\n", "the file has no rows"),
        (["run", "--freeze"], "x,label\n1,a\n", "every prediction is null; add --model"),
        (["run", "--budget", 0], "x,label\n" + "1,a\n2,b\n" * 4, "would overspend the budget of 0"),
        (["estimate"], '{"x":\n', "left out unusable events"),
    ],
)
def test_an_empty_result_is_explained(arguments, content, message):
    assert message in ketflow(*arguments, "-", input=content).stderr


def test_closed_streams_cause_no_traceback():
    assert "the file is empty" in error_of(
        ketflow("run", "-", fork=False, preexec_fn=lambda: os.close(0))
    )
    result = ketflow("run", "-", input="x,y\n1,2\n", fork=False, preexec_fn=lambda: os.close(2))
    assert (result.returncode, json.loads(result.stdout)["id"]) == (0, 0)


def test_a_run_in_which_nothing_is_usable_fails():
    result = ketflow("run", "-", input='{"a": {"b": 1}, "a.b": 2}\n')
    letter, error = result.stderr.splitlines()
    assert (result.returncode, json.loads(letter)["reason"]) == (1, "name_clash")
    assert "none of the 1 lines" in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.csv"], "absent.csv: No such file"),
        (["run", "rows.csv", "--label", "outcome"], "'noise'"),
        (["run", "rows.csv", "--qubits", "many"], "--qubits"),
        (["run", "rows.csv", "--colour"], "No such option"),
        (["run", "rows.csv", "--backend", "abacus"], "abacus"),
        (["run", "rows.csv", "--config", "absent.toml"], "absent.toml: No such file"),
        (["run", "rows.csv", "--model", "rows.csv"], "not a ketflow"),
        (["run", "rows.csv", "--save", "absent/m.ketflow"], "absent/m.ketflow: No such file"),
        (["run", "rows.csv", "--save", "rows.csv"], "is an input"),
        (["run", "rows.csv", "--save", "-"], "not a file to write to"),
        (["run", "rows.csv", "--alerts", "rows.csv"], "is an input"),
        (["inspect", "rows.csv"], "not a ketflow"),
        (["inspect", "\x1b[2J"], r"\x1b[2J: No such file"),
    ],
)
def test_mistakes_get_one_line(table, arguments, message):
    result = ketflow(*arguments, cwd=table.parent)
    assert message in error_of(result)
    assert result.stdout == ""


def test_saving_does_not_replace_a_special_file(table, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in error_of(ketflow("run", table, "--save", tmp_path / "pipe"))


def test_a_writable_file_in_a_locked_folder_cannot_be_replaced(tmp_path, monkeypatch):
    (path := tmp_path / "m.ketflow").touch()
    monkeypatch.setattr(os, "access", lambda place, _: place == path)  # root may write anywhere
    check_output(path, appended=True)
    with pytest.raises(PermissionError):
        check_output(path)


def test_a_live_pipe_is_answered_row_by_row_and_ctrl_c_is_quiet():
    with subprocess.Popen(
        [*KETFLOW, "run", "-"],
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        for event in EVENTS[:3]:
            print(json.dumps(event), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["id"] == event["id"]
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, "")


def test_a_reader_that_leaves_ends_the_run_quietly(table, tmp_path):
    command = [*KETFLOW, "run", table, "--alerts", tmp_path / "alerts.jsonl"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE) as process:
        assert json.loads(process.stdout.readline())["id"] == "e0"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_inspect_shows_the_model_and_keeps_users_text_as_text(tmp_path):
    model, path = HybridQuantumClassifier(n_qubits=3), tmp_path / "m.ketflow"
    model.learn_one({"x": 1}, "[red]ok\x1b[2J")
    model.save(path)
    shown = ketflow("inspect", path).stdout
    assert r"[red]ok\x1b[2J" in shown
    assert ("q_2:" in shown, "q_3:" in shown) == (True, False)
    described = json.loads(ketflow("inspect", path, "--json").stdout)
    assert described == json.loads(json.dumps(model.describe()))


def test_a_saved_model_does_not_choose_the_backend(tmp_path):
    path = tmp_path / "m.ketflow"
    HybridQuantumClassifier(backend="aer", shots=8).save(path)
    described = json.loads(ketflow("inspect", path, "--json").stdout)
    assert (described["backend"], described["shots"]) == ("aer", 8)
    assert Pipeline(Settings(model=path)).model.describe()["backend"] == "native"


def test_help_imports_nothing_heavy():
    program = "import sys, ketflow_services.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"numpy", "numba", "polars", "river", "kafka", "qiskit"}.isdisjoint(loaded)
    assert "run" in ketflow("--help").stdout


def test_waiting_events_leave_no_folder_behind_after_sigterm(tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    with (tmp_path / "out").open("wb") as output:
        process = subprocess.Popen(
            [*KETFLOW, "run", "-"],
            stdin=subprocess.PIPE,
            stdout=output,
            env=os.environ | {"TMPDIR": str(folder)},
        )
    with process:
        process.stdin.write(b'{"x": 1}\n' * 30_000)
        process.stdin.flush()
        wait_until(lambda: (tmp_path / "out").read_bytes().count(b"\n") == 30_000)
        assert list(folder.iterdir())
        process.terminate()
        assert process.wait() == 143
    assert not list(folder.iterdir())
