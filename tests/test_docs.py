"""The manual's examples run, and its links lead somewhere."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import pytest

from tests.support.command import ketflow
from tests.support.monitoring import program
from tools.kafka.broker import free_port

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
FRAUD, ROUTING, CIRCUITS = TASKS = [
    ROOT / "docs" / name for name in ("fraud.md", "routing.md", "circuits.md")
]


def blocks(page):
    """Each fenced block's language and text."""
    text = page.read_text(encoding="utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def examples(page, language="python"):
    return [text for kind, text in blocks(page) if kind == language]


def as_script(steps):
    """Shell commands as they stand, and each run of Python blocks as one program."""
    script = ""
    for language, group in groupby(steps, key=lambda block: block[0]):
        text = "".join(text for _, text in group)
        script += f"python - <<'PYTHON'\n{text}PYTHON\n" if language == "python" else text
    return script


def run_in_shell(script, folder, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | variables | {"PATH": path, "XDG_CACHE_HOME": str(folder)}
    command = [program("bash"), "-eo", "pipefail", "-c", script]
    shell = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True)
    try:
        assert shell.wait() == 0
    finally:
        with suppress(ProcessLookupError):  # A failed script leaves its service running.
            os.killpg(shell.pid, signal.SIGKILL)


def name(page):
    return str(page.relative_to(ROOT))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p) and p not in TASKS], ids=name)
def test_examples_run(page, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples(page)))
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [ROUTING, CIRCUITS], ids=name)
def test_a_task_runs_as_written(page, tmp_path):
    run_in_shell(as_script(blocks(page)), tmp_path)


@pytest.fixture(scope="module")
def fraud_decisions(tmp_path_factory):
    """What `run` makes of the fraud task's payments, and then of the README's event."""
    folder = tmp_path_factory.mktemp("fraud")
    write_settings, _, _ = examples(FRAUD, "sh")[0].partition("ketflow serve")
    run_in_shell(as_script(blocks(FRAUD)[:1]) + write_settings, folder)
    event = examples(ROOT / "README.md", "json")[0].replace("\n", "")
    events = (folder / "payments.jsonl").read_text() + event
    result = ketflow("run", "-", "--config", folder / "fraud.toml", input=events)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_the_fraud_task_runs_on_kafka(broker, application_id, fraud_decisions, tmp_path):
    program("kcat"), program("curl")
    port = str(free_port())
    script = as_script(blocks(FRAUD)).replace("localhost:9092", broker.bootstrap_servers)
    script = re.sub(r"\bshop\b", application_id, script.replace("9464", port))
    run_in_shell(script, tmp_path, KETFLOW_HTTP_PORT=port, no_proxy="localhost")
    assert (tmp_path / "decisions.jsonl").read_text().splitlines() == fraud_decisions[:-1]


def test_the_readme_shows_a_real_decision(fraud_decisions):
    """Its numbers only roughly, since another kind of CPU trains a slightly different model."""
    shown, real = json.loads(examples(ROOT / "README.md", "json")[1]), fraud_decisions[-1]

    def leaves(decision):
        found = {key: value for key, value in decision.items() if isinstance(value, str | int)}
        for reason in decision["reasons"]:
            found[reason["field"]] = reason["contribution"]
            found |= {(reason["field"], w): size for w, size in reason.get("words", {}).items()}
        return found

    assert shown["probabilities"] == pytest.approx(json.loads(real)["probabilities"], abs=0.1), real
    assert leaves(shown) == pytest.approx(leaves(json.loads(real)), abs=0.5), real


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name(page)}: {path}#{anchor}")
    assert not broken
