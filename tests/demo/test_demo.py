import io
import json
import re
import socket
import subprocess
import urllib.request
from itertools import islice

import pytest
from rich.console import Console

from ketflow_services.demo.screen import Screen
from ketflow_services.demo.story import Story
from ketflow_services.demo.stream import DriftingStream
from ketflow_services.settings import Settings
from tests.support.command import KETFLOW, error_of, ketflow


@pytest.fixture(scope="module")
def story():
    stream = DriftingStream(seed=0)
    story = Story(Settings(), stream.era_length)
    story.play(list(stream))
    return story


def test_the_drift_hurts_is_noticed_and_is_recovered_from(story):
    drift, alarm, *_ = story.moments
    assert (drift.kind, drift.event, alarm.kind) == ("drift", 2310, "alarm")
    assert alarm.event <= drift.event + 400
    assert re.search("moved: (ex|raw|hue)", alarm.text)
    assert "recovered" in [moment.kind for moment in story.moments]
    assert story.lowest < story.before - 0.05
    assert story.points[-1].frozen < story.points[-1].accuracy - 0.2


@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 60), (40, 20)])
def test_the_screen_fits_the_terminal(story, width, height):
    console = Console(file=io.StringIO(), width=width, height=height)
    console.print(Screen(story, story.n_events, "footer"))
    lines = console.file.getvalue().splitlines()
    assert len(lines) <= height
    assert max(map(len, lines)) <= width
    assert any(re.search("▼.*!", line) for line in lines)


def test_without_a_terminal_it_prints_plain_lines_even_if_the_port_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = ketflow("demo", "--http-port", port, env={"PYTHONIOENCODING": "ascii"}, fork=False)
    assert result.returncode == 0
    assert "without the live page" in result.stderr
    assert re.search("accuracy.*DRIFT.*ALARM.*RECOVERED.*Accuracy was", result.stdout, re.DOTALL)
    assert "\x1b" not in result.stdout


def test_it_serves_metrics_while_it_runs():
    command = [*KETFLOW, "demo", "--endless", "--http-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            url = next(line for line in demo.stdout if "http://" in line).split()[-1]
            next(line for line in demo.stdout if "accuracy" in line)
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(f"{url}/metrics") as page:
                assert re.search(r"^ketflow_\w*accuracy\S* 0\.\d", page.read().decode(), re.M)
        finally:
            demo.kill()


def test_emitted_events_are_the_demos_own_and_go_on_when_endless():
    command = [*KETFLOW, "demo", "--emit", "--endless", "--rate", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as feed:
        events = list(map(json.loads, islice(feed.stdout, 10_000)))
        feed.stdout.close()
        assert feed.stderr.read() == b""
    assert len({event["id"] for event in events}) == 10_000
    own = [{"id": e.id, "features": e.features, "label": e.label} for e in DriftingStream(seed=0)]
    assert events[: len(own)] == own


def test_a_bad_rate_gets_one_line():
    assert "--rate" in error_of(ketflow("demo", "--rate", "-1"))
