"""The reports in headless Chromium, offline, at a laptop's width."""

import itertools
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

import byoc
from byoc.explore import sweep, write_report
from byoc.explore.reports.sweep_page import write_sweep_report
from byoc.text import printable, short_names
from byoc.tflite import write_model
from tests.support import random_inputs
from tests.support.sweeps import HOSTILE_NAMES, point, results, small_model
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
def opened(browser, path, width=1280, **options):
    """Fails if the page asks for another file, logs an error, runs a stranger's code or is too wide."""
    with browser.new_context(viewport={"width": width, "height": 800}, offline=True, **options) as context:
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        yield page
        assert (list(set(requests)), errors, page.evaluate("window.broken")) == ([path.as_uri()], [], None)
        assert page.locator("script").count() == 1 and page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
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
    names = short_names(NAMES)
    write_report(tmp_path / "run.html", program, title=NAMES[0], clock_mhz=50, verified=True)

    with opened(browser, tmp_path / "run.html") as page:
        assert page.title() == f"{NAMES[0]} on toy"
        assert page.inner_text("h1").startswith("The bottleneck is memory bandwidth")
        assert f"{profile.counters['stall_memory']:,}" in page.inner_text("#causes")
        assert page.locator("svg[aria-label='Roofline of toy'] use > title").count() == 4 + 1

        assert float(page.inner_text("#latency")) == pytest.approx(profile.cycles / 50e3, rel=0.005)
        page.fill("#clock", "0.5")
        assert float(page.inner_text("#latency")) == pytest.approx(profile.cycles / 500, rel=0.005)

        assert column(page, "layers", "layer") == [printable(names[row.name]) for row in profile.layers]
        counted = sorted(row.cycles for row in profile.layers if row.cycles)
        for order in (counted[::-1], counted):
            page.locator("#layers th").get_by_text("cycles", exact=True).click()
            assert column(page, "layers", "cycles") == [*(f"{each:,}" for each in order), *"-" * len(NAMES)]

        def colours(target):
            chips = page.locator(f"#graph [data-target={target}]")
            return set(chips.evaluate_all("all => all.map(each => getComputedStyle(each).backgroundColor)"))

        assert len(colours("toy")) == len(colours("cpu")) == 1 and colours("toy") != colours("cpu")
        links = page.locator("#graph .reason")
        assert links.count() == len(NAMES)
        assert "72 channels are over 60" in page.inner_text(links.last.get_attribute("href"))
        stalls = [f"{row.counters['stall_memory']:,}" for row in profile.layers if row.cycles]
        assert sorted(column(page, "layers", "all stalls")[: len(stalls)]) == sorted(stalls)
        assert column(page, "layers", "cycles of empty slots")[0] != "-"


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


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    graph = small_model(names=[f"model/block_{at}/conv/BiasAdd" for at in range(30)])
    program, path = byoc.compile(graph, [Toy(widest=400)]), tmp_path_factory.mktemp("run") / "run.html"
    program.run(*random_inputs(graph))
    write_report(path, program)
    return path


@pytest.fixture(scope="module")
def wide_sweep(tmp_path_factory):
    """Two parameters, and more lines than there are colours."""
    folder = tmp_path_factory.mktemp("sweep")
    grid = [(lanes, depth) for lanes in (1, 2) for depth in range(1, 11)]
    write_sweep_report(results(*(point(9000 // a + 50 * b, lanes=a, depth=b) for a, b in grid)), folder)
    return folder / "report.html"


TEXT_SIZES = """all => all.map(
    text => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(text.getCTM().a, text.getCTM().b))"""
BOXES = "all => all.map(each => each.getBoundingClientRect().toJSON())"


@pytest.mark.parametrize("width", [360, 790, 1280])
def test_text_stays_readable_at_every_width(browser, long_run, wide_sweep, width):
    for path in (long_run, wide_sweep):
        with opened(browser, path, width) as page:
            assert min(page.locator("figure svg text").evaluate_all(TEXT_SIZES)) >= 10
    with opened(browser, long_run, width) as page:
        reasons = page.locator("#reasons li")
        assert reasons.count() > 1 and all(each.is_visible() for each in reasons.all())
        assert reasons.evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
        assert max(box["right"] for box in reasons.evaluate_all(BOXES)) <= width


def test_a_name_stays_in_view_and_sorting_returns_to_the_top(browser, long_run):
    with opened(browser, long_run, 600) as page:
        frame = page.locator(".scroll:has(#layers)")
        frame.evaluate("each => each.scrollTo(9999, 300)")
        assert frame.evaluate("each => each.scrollLeft > 200 && each.scrollTop === 300")
        assert page.locator("#layers td.name").last.bounding_box()["x"] >= frame.bounding_box()["x"]
        page.locator("#layers th").last.dispatch_event("click")
        assert frame.evaluate("each => each.scrollTop") == 0


def test_the_clock_and_the_latency_agree_after_back(browser, long_run):
    with opened(browser, long_run) as page:
        page.fill("#clock", "400")
        page.goto("about:blank")
        page.go_back()
        cycles = int(page.get_attribute("#latency", "data-cycles"))
        expected = cycles / float(page.input_value("#clock")) / 1000
        assert float(page.inner_text("#latency")) == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_pages_and_charts_follow_the_readers_mode(browser, long_run, scheme):
    with opened(browser, long_run, color_scheme=scheme) as page:

        def is_dark(selector, part):
            colour = page.locator(selector).first.evaluate(f"each => getComputedStyle(each).{part}")
            return sum(map(int, re.findall(r"\d+", colour)[:3])) < 384

        assert is_dark("body", "backgroundColor") == is_dark("figure svg path", "fill") == (scheme == "dark")
        assert is_dark("h1", "color") == is_dark("figure svg text", "fill") == (scheme == "light")


def test_twenty_points_have_distinct_lines_and_labels_that_do_not_collide(browser, wide_sweep):
    with opened(browser, wide_sweep) as page:
        legend = page.locator("svg[aria-label^='Cycles by lanes'] [id$=legend_1]")
        looks = legend.locator("[id*=line2d] > path").evaluate_all(
            "all => all.map(each => each.style.cssText)"
        )
        assert len(set(looks)) == len(looks) >= 10
        for chart in page.locator("figure svg").all():
            for a, b in itertools.combinations(chart.locator("text").evaluate_all(BOXES), 2):
                across = min(a["right"], b["right"]) - max(a["left"], b["left"])
                assert across < 1 or min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]) < 3
