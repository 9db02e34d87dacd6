"""The live page in headless Chromium."""

import json
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.monitoring.server import serve_http
from ketflow_services.monitoring.telemetry import Telemetry
from ketflow_services.selfcheck.findings import Finding
from ketflow_services.settings import Settings
from tests.support.browser import SCREENS, emulate, faint_texts, screenshot
from tests.support.browser import browser as browser
from tests.support.events import labelled_events, late_by, rare_events
from tests.support.monitoring import Service, eventually, shifted_events

MARKUP = "<img src=x onerror=f()><b>bold</b>"
CHARTS = ("accuracy", "drift", "throughput", "lag", "calibration")


@pytest.fixture
def page(browser):
    emulate(browser)
    browser.get_log("browser")
    with ExitStack() as servers:
        yield Page(browser, servers)
        browser.get("about:blank")


class Page:
    def __init__(self, browser, servers):
        self.browser, self.servers = browser, servers

    def open(self, telemetry):
        self.url = self.servers.enter_context(serve_http(telemetry, port=0))
        self.browser.get(self.url)

    def ask(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def count(self, selector):
        return self.ask(f"document.querySelectorAll({selector!r}).length")

    def text(self, selector):
        return self.ask(f"document.querySelector({selector!r}).textContent")

    def says_while_empty(self, id):
        return self.ask(f"getComputedStyle(document.getElementById({id!r}), '::before').content")

    def top_line(self, text, tone):
        self.wait_for("#headline", text)
        assert self.ask("document.getElementById('verdict').dataset.tone") == tone

    def wait_for(self, selector, text=""):
        def check():
            nodes = f"[...document.querySelectorAll({selector!r})]"
            found = self.ask(f"{nodes}.map((node) => node.textContent)")
            assert any(text in each for each in found), (selector, text, found)

        eventually(check)


def test_charts_fill_an_alarm_appears_and_markup_stays_text(page):
    service = Service()
    page.open(service.telemetry)
    page.wait_for("#headline", "Waiting for events")
    assert page.count(".chart:empty") == len(CHARTS)

    def marked_up(events):
        return [event | {"label": f"<i>{event['label']}</i>"} for event in events]

    service.telemetry.set_lag(3)
    service.feed(marked_up(shifted_events(6000, MARKUP)))
    page.top_line("No drift", "good")
    assert page.count("#alarms li") == 0

    service.feed(marked_up(shifted_events(3000, MARKUP, shift=4, seed=1)))
    service.feed([{f"{MARKUP}.a": 1, MARKUP: {"a": 2}}])
    page.wait_for("#headline", "Drift")
    for chart in CHARTS:
        page.wait_for(f"#{chart} path.js-line[d*=L]")
    page.wait_for("#accuracy .shapelayer path")
    page.wait_for("#circuit text", "RY")
    for place in ("#explanation", "#movers li:first-child", "#alarms", "#dead-letters"):
        page.wait_for(place, MARKUP)
    for place in ("#classes", "#by-class"):
        page.wait_for(place, "<i>fraud</i>")
    assert page.count("img[src=x], bdi *") == 0

    # A request that the content policy had to block would be logged too.
    assert page.browser.get_log("browser") == []
    fetched = page.ask("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert {urlsplit(address).netloc for address in fetched} == {urlsplit(page.url).netloc}


@pytest.fixture(scope="module")
def troubled():
    """A rare class, long names, alarms with each verdict, refusals, a problem and notes."""
    service = Service(positive="fraud", flag_share=0.03)
    names = [f"{'payment.instrument.' * 8}field_{number}" for number in range(7)]

    def events(count, seed, shift=0.0, separation=3.0, **more):
        for event in rare_events(count, 0.03, seed, separation):
            noise = (hash((seed, at, int(event["id"].split("-")[1]))) % 1000 for at in range(7))
            extra = {name: each / 500 + shift for name, each in zip(names, noise, strict=True)}
            event["features"] |= extra | {"schema": 2} | more
            yield event

    service.telemetry.set_lag(12)
    for part in (events(6000, 0), events(4000, 1, 3), [b"{"] * 3, events(3000, 2, 9, x=None)):
        for batch in batched(list(part), 1000):
            service.feed(batch)
            service.telemetry.resource("/live/5m.json")
    return service


def batched(items, size):
    return [items[at : at + size] for at in range(0, len(items), size)]


@pytest.mark.parametrize(("width", "scheme"), SCREENS)
def test_it_is_legible_on_a_phone_and_in_the_dark(page, troubled, width, scheme):
    emulate(page.browser, width, scheme)
    page.open(troubled.telemetry)
    page.top_line("A field has vanished", "bad")
    page.wait_for("#remedy", "--ignore")
    page.wait_for("#findings", "'schema' (it has one value)")
    page.wait_for("#by-class tbody tr:first-child", "fraud (flagged)")
    page.wait_for("#alarms", "more")
    page.wait_for("#refusals", "invalid json: 3")
    page.wait_for("#calibration path.js-line[d*=L]")
    screenshot(page.browser, f"live-{width}-{scheme}")
    assert page.ask("document.documentElement.scrollWidth") <= width
    assert faint_texts(page.browser) == {}
    names = page.ask("[...document.querySelectorAll('#movers bdi')].map((node) => node.innerText)")
    assert len(set(names)) == len(names) == 5
    assert page.ask("document.getElementById('accuracy').layout.yaxis.range[1]") < 1.03
    assert page.browser.get_log("browser") == []


def test_late_labels_count_once_and_a_verdict_waits_for_them_across_a_restart(page):
    events = list(labelled_events(9000, swap_at=6000))
    for event in events[6000:]:
        event["features"]["noise"] += 4
    stream, service = list(late_by(2000, events)), Service()
    page.open(service.telemetry)
    service.feed(stream[:1500])
    page.top_line("Nothing has been learned yet", "")
    service.feed(stream[1500:12_000])
    page.top_line("Drift: not known yet", "warn")
    assert "7K since the start" in page.text("#figures")

    restarted = Service()
    snapshot, disk = service.pipeline.snapshot(), service.pipeline.store.disk
    restarted.pipeline = Pipeline.restore(snapshot, Settings(), disk=disk)
    restarted.pipeline.reconfigure(Settings(freeze=True))
    restarted.telemetry.watch(restarted.pipeline)
    restarted.feed(stream[12_000:15_000])
    page.open(restarted.telemetry)
    page.top_line("Drift: not recovered", "bad")
    assert "Learning is frozen" in page.text("#remedy")
    assert page.count("[role=status]") == page.count("#headline[role=status]") == 1


@pytest.mark.parametrize("role", ["all", "learner", "scorer"])
def test_refused_events_are_the_top_line_in_every_role(page, role):
    service = Service(role)
    service.feed([b"{"] * 40 + [b"[]"] * 10)
    page.open(service.telemetry)
    page.top_line("Most events are refused", "bad")
    assert "(invalid_json: 40, not_an_object: 10)" in page.text("#explanation")
    assert page.count("#dead-letters li") == 20
    assert ("see the learner" if role == "scorer" else "No block") in page.says_while_empty(
        "alarms"
    )


def test_a_standby_claims_nothing_and_a_fault_is_named(page):
    service = Service()
    service.feed(shifted_events(3000))
    service.telemetry.set_state("standby")
    page.open(service.telemetry)
    page.top_line("Standing by", "")
    for panel in ("alarms", "dead-letters", "by-class"):
        assert "Not known here" in page.says_while_empty(panel)
    service.telemetry.interrupt(Finding("budget_spent", "it is gone", "raise --budget"))
    service.telemetry.set_state("restoring")
    page.top_line("The circuit budget is spent", "bad")


@pytest.mark.parametrize("status", [502, 200])
def test_a_proxys_json_is_no_answer(page, status):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps({"error": "bad gateway"}).encode())

    page.open(Service().telemetry)
    page.wait_for("#state", "active")
    page.servers.close()
    with HTTPServer(("127.0.0.1", urlsplit(page.url).port), Proxy) as proxy:
        proxy.timeout = 30
        proxy.handle_request()
        proxy.handle_request()  # The page asks again only once it has shown the first answer.
        assert page.text("#state") == "offline"


def test_it_says_when_the_service_is_gone_and_picks_up_its_successor(page):
    service = Service()
    service.feed(shifted_events(1000))
    page.open(service.telemetry)
    page.wait_for("#accuracy svg")
    page.servers.close()
    page.wait_for("#headline", "The service does not answer")
    assert page.count(".disconnected #accuracy svg") > 0

    successor = Telemetry("scorer")
    successor.set_state("waiting_for_model")
    page.servers.enter_context(serve_http(successor, port=urlsplit(page.url).port))
    page.wait_for("#headline", "Waiting for a model")
    assert page.count(".disconnected") == 0
    assert page.count(".chart:empty") == len(CHARTS)
