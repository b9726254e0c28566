"""The reports in headless Chromium, offline, at a laptop's width."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

import byoc
from byoc.explore import sweep, write_report
from byoc.text import printable
from byoc.tflite import write_model
from tests.support import random_inputs
from tests.support.sweeps import HOSTILE_NAMES, small_model
from tests.support.toy_target import Toy

pytestmark = pytest.mark.system

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
NAMES = [*HOSTILE_NAMES, "very/long/" * 40]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.fail("these tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@contextmanager
def opened(browser, path):
    """Fails if the page asks for another file, logs an error, runs a stranger's code or is too wide."""
    with browser.new_context(viewport={"width": 1280, "height": 800}, offline=True) as context:
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        yield page
        assert (requests, errors, page.evaluate("window.broken")) == ([path.as_uri()], [], None)
        assert page.locator("script").count() == 1 and page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280
        ids = page.evaluate("[...document.querySelectorAll('[id]')].map(each => each.id)")
        assert len(ids) == len(set(ids))


def column(page, table, heading):
    at = page.locator(f"#{table} th").all_text_contents().index(heading)
    return page.locator(f"#{table} td:nth-child({at + 1})").all_text_contents()


def test_the_page_of_a_run(browser, tmp_path):
    graph = small_model(names=NAMES)
    program = byoc.compile(graph, [Toy(lanes=64, bandwidth=1, widest=60)])
    program.verify(*random_inputs(graph))
    profile = program.profile
    write_report(tmp_path / "run.html", program, title=NAMES[0], clock_mhz=50, verified=True)

    with opened(browser, tmp_path / "run.html") as page:
        assert page.title() == f"{NAMES[0]} on toy"
        assert page.inner_text("h1").startswith("The bottleneck is memory bandwidth")
        assert f"{profile.counters['stall_memory']:,}" in page.inner_text("#causes")
        assert page.locator("svg[aria-label='Roofline of toy'] use > title").count() == 4 + 1

        assert float(page.inner_text("#latency")) == pytest.approx(profile.cycles / 50e3, rel=0.005)
        page.fill("#clock", "0.5")
        assert float(page.inner_text("#latency")) == pytest.approx(profile.cycles / 500, rel=0.005)

        assert column(page, "layers", "layer") == [printable(row.name) for row in profile.layers]
        counted = sorted(row.cycles for row in profile.layers if row.cycles)
        for order in (counted[::-1], counted):
            page.locator("#layers th").get_by_text("cycles", exact=True).click()
            assert column(page, "layers", "cycles") == [*(f"{each:,}" for each in order), *"-" * len(NAMES)]

        def colours(target):
            chips = page.locator(f"#graph [data-target={target}]")
            return set(chips.evaluate_all("all => all.map(each => getComputedStyle(each).backgroundColor)"))

        assert len(colours("toy")) == len(colours("cpu")) == 1 and colours("toy") != colours("cpu")
        reasons = page.locator("#graph .reason").all_text_contents()
        assert all(reasons) and "72 channels are over 60" in reasons[-1]


def test_the_page_of_a_sweep(browser, project):
    model = project.folder / "<b onclick=x>$\\frac$.tflite"
    write_model(small_model(names=NAMES), model)
    earlier = sweep(model, project.target, {"lanes": [2, 8], "bandwidth": 1})
    grid = {"lanes": [2, 8, 13], "bandwidth": [13], "widest": [10, 99]}
    found = sweep(model, project.target, grid, baseline=earlier, out="out")

    with opened(browser, project.folder / "out" / "report.html") as page:
        assert page.inner_text("h1").startswith("At lanes=8 widest=99 the bottleneck is compute")
        assert "<b onclick=x>$\\frac$" in page.inner_text(".kicker")
        assert column(page, "points", "cycles") == [f"{each.cycles:,}" if each.ok else "-" for each in found]
        assert column(page, "points", "placement") == ["B", "A", "B", "A", "-", "-"]
        assert NAMES[1] in page.inner_text("details")
        assert "13 lanes need another bandwidth" in page.inner_text("#failures")

        chart = page.locator("svg[aria-label^='Cycles by lanes']")
        assert chart.bounding_box()["width"] > 500
        tips = chart.locator("use > title").all_text_contents()
        assert len(tips) == 4 + len(earlier) and all("of MACs offloaded" in tip for tip in tips)

        # Sorting by cycles would rank one placement against another.
        page.locator("#points th").get_by_text("cycles", exact=True).click()
        assert column(page, "points", "placement") == ["B", "A", "B", "A", "-", "-"]
