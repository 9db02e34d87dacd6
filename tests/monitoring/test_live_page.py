"""The live page in headless Chromium."""

from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from ketflow_services.monitoring.server import serve_http
from ketflow_services.monitoring.telemetry import Telemetry
from tests.support.browser import browser as browser
from tests.support.monitoring import Service, eventually, shifted_events

MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"
CHARTS = ("accuracy", "drift", "throughput", "lag")


@pytest.fixture
def page(browser):
    browser.set_window_size(1300, 900)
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

    def wait_for(self, selector, text=""):
        def check():
            nodes = f"[...document.querySelectorAll({selector!r})]"
            found = self.ask(f"{nodes}.map((node) => node.textContent)")
            assert any(text in each for each in found), (selector, text, found)

        eventually(check, 60)


def test_charts_fill_an_alarm_appears_and_markup_stays_text(page):
    service = Service()
    page.open(service.telemetry)
    page.wait_for("#headline", "Waiting for events")
    assert page.count(".chart:empty") == len(CHARTS)

    def marked_up(events):
        return [event | {"label": f"<i>{event['label']}</i>"} for event in events]

    service.telemetry.set_lag(3)
    service.feed(marked_up(shifted_events(6000, MARKUP)))
    page.wait_for("#headline", "No drift")
    assert page.count("#alarms li") == 0

    service.feed(marked_up(shifted_events(3000, MARKUP, shift=4, seed=1)))
    service.feed([{"features": {MARKUP: {"nested": 1}}}])
    page.wait_for("#headline", "Drift")
    for chart in CHARTS:
        page.wait_for(f"#{chart} path.js-line[d*=L]")
    page.wait_for("#accuracy .shapelayer path")
    page.wait_for("#circuit text", "RY")
    for place in ("#explanation", "#movers li:first-child", "#alarms", "#dead-letters"):
        page.wait_for(place, MARKUP)
    page.wait_for("#classes", "<i>fraud</i>")
    assert page.count("img[src=x], bdi *") == 0

    # A request that the content policy had to block would be logged too.
    assert page.browser.get_log("browser") == []
    fetched = page.ask("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert {urlsplit(address).netloc for address in fetched} == {urlsplit(page.url).netloc}


def test_a_long_name_does_not_widen_a_narrow_window(page):
    service, name = Service(), "w" * 300
    service.feed([*shifted_events(6000, name), *shifted_events(1000, name, shift=4, seed=1)])
    page.browser.set_window_size(500, 800)
    page.open(service.telemetry)
    page.wait_for("#explanation", "www")
    assert page.ask("document.documentElement.scrollWidth <= innerWidth")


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
