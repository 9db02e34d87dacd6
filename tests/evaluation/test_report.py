"""The report in headless Chromium. Set SCREENSHOTS to a folder to see what is tested."""

import json
import random
import re
from functools import cache

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

from tests.support.browser import SCREENS, emulate, faint_texts, screenshot
from tests.support.browser import browser as browser
from tests.support.command import ketflow
from tests.support.monitoring import eventually

MARKUP = "</script><img src=x onerror=document.title=1><b>[bold]"
LONG = "Customer support / Billing and payments / Refund requested after delivery / Region {:02}"


def drifting(chance):
    """The first feature decides the class, and moves far every 600 rows from row 1,200."""
    yield MARKUP, "noise", "city", "label"
    for row in range(4000):
        x, shift = chance.gauss(0, 1), 4 * max(0, row // 600 - 1)
        yield x + shift, chance.random(), chance.choice("ab?"), MARKUP if x > 0 else "plain"


def rare(chance):
    yield "amount", "km", "label"
    for _ in range(20_000):
        is_fraud = chance.random() < 0.01
        amount, km = (chance.gauss(shift * is_fraud, 1) for shift in (2, 1))
        yield amount, km, "fraud" if is_fraud else "ok"


def many(chance, names):
    yield "x", "y", "label"
    for at in chance.choices(range(len(names)), range(len(names), 2 * len(names)), k=3000):
        yield chance.gauss(at % 8, 0.2), chance.gauss(at // 8, 0.2), names[at]


def plain(chance, n_rows, thin_from=None):
    yield "x", "note", "label"
    for row in range(n_rows):
        x, is_known = chance.gauss(0, 1), row < (thin_from or n_rows) or chance.random() < 0.15
        yield x, chance.random(), ("up" if x > chance.gauss(0, 0.4) else "down") * is_known


CASES = {
    "drifting": (drifting, []),
    "rare": (
        rare,
        ["--baselines=majority,no-change,linear", "--positive=fraud", "--threshold=0.2"],
    ),
    "long-names": (
        lambda chance: many(chance, list(map(LONG.format, range(40)))),
        ["--baselines=majority"],
    ),
    "60-classes": (lambda chance: many(chance, range(60)), ["--baselines=majority,no-change"]),
    "thinning": (lambda chance: plain(chance, 8000, 4000), ["--baselines=linear"]),
    "short": (lambda chance: plain(chance, 550), ["--baselines=linear", "--labelled-share=0.5"]),
    "frozen": (
        lambda chance: plain(chance, 1000),
        ["--baselines=linear", "--model=trained.ketflow", "--freeze", "--ignore=note"],
    ),
}


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")

    @cache
    def run(case):
        (rows, flags), path = CASES[case], folder / f"<i>{case}.csv"
        path.write_text("\n".join(",".join(map(str, row)) for row in rows(random.Random(0))))
        if "--freeze" in flags:
            ketflow("run", path, "--ignore=note", "--save=trained.ketflow", cwd=folder)
        report = folder / f"{case}.html"
        result = ketflow("evaluate", path, *flags, "--json", "--report", report, cwd=folder)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout), report

    return run


@pytest.fixture
def page(browser, evaluated):
    browser.get_log("browser")
    yield Page(browser, evaluated)
    assert browser.get_log("browser") == []


class Page:
    def __init__(self, browser, evaluated):
        self.browser, self.evaluated = browser, evaluated

    def open(self, case, *screen):
        self.summary, path = self.evaluated(case)
        emulate(self.browser, *screen)
        self.browser.get(path.as_uri())
        self.wait_for("rolling.querySelector('.js-line')")

    def ask(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def wait_for(self, expression):
        def check():
            assert self.ask(f"Boolean({expression})"), expression

        eventually(check)

    def each(self, selector, expression="node.textContent"):
        return self.ask(f"[...document.querySelectorAll({selector!r})].map((node) => {expression})")

    def text(self, selector):
        return " ".join(" ".join(self.each(selector, "node.innerText")).split())

    def find(self, selector):
        node = self.browser.find_element("css selector", selector)
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", node)
        return node

    def names(self, chart):
        return {name for name in self.each(chart, "node.data.map(({name}) => name)")[0] if name}

    def total(self, selector):
        return sum(int(count.replace(",", "") or 0) for count in self.each(selector))


@pytest.mark.parametrize("case", CASES)
def test_it_is_legible_on_every_screen(page, case):
    for width, scheme in SCREENS:
        if scheme == "light":
            page.open(case, width)
        else:
            emulate(page.browser, width, scheme)
            page.wait_for("rolling.layout.font.color === '#9da6b8'")
        screenshot(page.browser, f"report-{case}-{width}-{scheme}")
        assert page.ask("document.documentElement.scrollWidth") <= width
        assert faint_texts(page.browser) == {}
        assert page.each(".chart:empty") == []
        assert page.ask("rolling.layout.dragmode") == (width > 500 and "zoom")
        page.each(".scroll", "node.scrollLeft = 5000")
        offset = "node.getBoundingClientRect().left - node.closest('.scroll').offsetLeft"
        assert max(map(abs, page.each("tbody th", offset))) < 1
        assert not any(page.each("tbody th", "node.scrollWidth > node.clientWidth"))
        page.each(".scroll", "node.scrollLeft = 0")
    hits = page.summary["models"]["ketflow"]["accuracy"] * page.summary["scored_rows"]
    assert page.total("#confusion .right") == round(hits)
    assert page.total("#confusion td") == page.summary["scored_rows"]


def test_text_stays_text_and_nothing_is_fetched(page):
    page.open("drifting")
    assert page.browser.title == "ketflow on <i>drifting.csv"
    assert page.each("img, b, i") == []
    for place in ("#confusion bdi", "#alarms bdi", "#class option"):
        assert MARKUP in page.each(place)
    assert "q_0" in page.text("pre")
    assert page.ask("performance.getEntriesByType('resource').length") == 0
    # The chart module also keeps a name from being read as markup.
    page.browser.execute_async_script(
        """const [name, done] = arguments;
        import("./plot.js").then(({ draw, line }) =>
          done(draw(rolling, [line(name, [1], [1], "first")], { showlegend: true })));""",
        MARKUP,
    )
    assert page.each("#rolling .legendtext") == [MARKUP]


def test_charts_follow_their_controls_after_back_too(page):
    page.open("drifting")
    assert len(page.names("#rolling")) == 5
    page.find("#along [value=majority]").click()
    page.find("label:has([value=log_loss])").click()
    assert page.names("#rolling") == {"ketflow", "Linear model", "Adaptive random forest"}
    page.ask("addEventListener('unload', () => {})")  # keeps the page out of the browser's cache
    page.browser.get("about:blank")
    page.browser.back()
    page.wait_for("document.querySelector('[value=log_loss]').checked && rolling.data")
    page.wait_for("rolling.data.filter(({ name }) => name).length === 3")


def test_charts_along_the_stream_zoom_together(page):
    page.open("drifting")
    ranges = "node.layout.xaxis.range"
    chart = page.find("#sse")
    ActionChains(page.browser).click_and_hold(chart).move_by_offset(200, 0).release().perform()
    page.wait_for("rolling.layout.xaxis.range[0] > 1000")
    assert page.each(".rows", ranges) == page.each("#sse", ranges) * 3
    page.find("label:has([value=log_loss])").click()
    ActionChains(page.browser).double_click(page.find("#rolling")).perform()
    page.wait_for("sse.layout.xaxis.range[0] === 0")
    assert page.each(".rows", ranges) == [[0, 4000]] * 3


@pytest.mark.parametrize("width", [390, 1280])
def test_an_alarms_mark_and_its_row_lead_to_each_other(page, width):
    page.open("drifting", width)
    rows = [alarm["row"] for alarm in page.summary["alarms"]]
    assert page.each(".rows", "node.data.at(-1).x") == [rows] * 3
    mark = page.find("#rolling .overplot .point:nth-child(3)")
    ActionChains(page.browser).move_to_element_with_offset(mark, 0, 2).click().perform()
    page.wait_for("document.activeElement.closest('[aria-current]')")
    assert page.text("#alarms [aria-current] th") == f"{rows[2]:,}"
    page.find("#alarms button").click()
    assert page.each(".rows", "node.layout.shapes.at(-1).x0") == [rows[0]] * 3
    assert page.each("#page-hinkley", "node.getBoundingClientRect().top")[0] > 0


def test_on_paper_it_is_light_and_nothing_is_cut(page):
    page.open("60-classes", 1280, "dark")
    emulate(page.browser, 1280, "dark", "print")
    page.wait_for("rolling.layout.font.color === '#586174'")
    assert faint_texts(page.browser) == {}
    assert not any(page.each(".scroll", "node.scrollHeight > node.clientHeight + 1"))
    assert page.ask("document.body.clientWidth") <= 700
    assert not any(page.each(".chart, .scroll", "node.scrollWidth > node.clientWidth"))
    emulate(page.browser, 1280, "dark", "")
    page.browser.print_page()
    page.wait_for("rolling.querySelector('svg').clientWidth > 1000")
    emulate(page.browser, 600)
    page.wait_for("rolling.querySelector('svg').clientWidth < 600")


def test_a_rare_class_has_scores_and_curves_for_every_model(page):
    page.open("rare")
    assert "average precision of 'fraud'" in page.text("#verdict h2")
    assert "predicts 'fraud' where its probability is above 0.2" in page.text("#setup")
    assert page.each("#along :checked[name=score]", "node.value") == ["average_precision"]
    titles = {"ketflow", "Majority class", "No change", "Linear model"}
    for at, result in enumerate(page.summary["by_class"]):
        Select(page.find("#class")).select_by_index(at)
        assert page.names("#precision-recall") == page.names("#calibration") == titles
        shown = page.text(".class-scores:not([hidden])")
        for scores in result["models"].values():
            assert f"{scores['average_precision']['value']:.3f}" in shown
        ours = result["models"]["ketflow"]
        (dot,) = page.each("#precision-recall", "node.data.at(-1)")
        expected = [ours["recall"]["value"], ours["precision"]["value"]]
        assert dot["x"] + dot["y"] == pytest.approx(expected, abs=1e-3)


def test_long_names_are_whole_and_lead_to_their_curves(page):
    page.open("long-names")
    assert page.each("#confusion tbody bdi") == list(map(LONG.format, range(40)))
    button = page.find("#all-classes tr:nth-child(9) button")
    button.click()
    assert page.text(".class-scores:not([hidden]) strong") == button.text


def test_a_short_stream_is_not_said_to_be_free_of_drift(page):
    page.open("short")
    assert "too short to test" in page.text("header")
    assert "too short to test" in page.text("#drift")


def test_an_uneven_contest_is_said_to_be_one(page):
    page.open("frozen")
    said = "not an even contest: ketflow started trained, from 'trained.ketflow', and was frozen"
    assert said in page.text("#verdict")
    assert page.each("#setup code") == ["--ignore note", "--model trained.ketflow", "--freeze"]
    page.open("thinning")
    assert re.search(r"The (lead|difference) is from", page.text("#verdict"))
    assert "even contest" not in page.text("#verdict")
