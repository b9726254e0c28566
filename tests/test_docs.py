"""The manual stays true: its Python runs, and its links and commands exist."""

import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from byoc.cli import build_app

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")])
RUNNABLE = ["concepts.md", "targets.md", "npu-isa.md", "sweeps.md", "graphs.md", "state.md", "firmware.md"]
"""Pages whose Python blocks make one script. Those that need files of their own have tests of their own."""


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page, language):
    return [token.content for token in parsed(page) if token.type == "fence" and token.info == language]


def anchors(page):
    """As GitHub makes them: a heading in lower case, with hyphens for spaces and no other punctuation."""
    titles = [title.content for tag, title in pairwise(parsed(page)) if tag.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        file = page.parent / path if path else page
        return file.exists() and (not anchor or anchor in anchors(file))

    inline = [child.attrs for token in parsed(page) for child in token.children or ()]
    links = [attrs[key] for attrs in inline for key in ("href", "src") if key in attrs]
    return [link for link in links if not link.startswith(("http:", "https:")) and not resolves(link)]


@pytest.mark.parametrize("page", RUNNABLE)
def test_python_blocks_run_and_print_what_the_page_shows(page, tmp_path):
    code = blocks(ROOT / "docs" / page, "python")
    assert code
    (tmp_path / "page.py").write_text("\n".join(code))
    printed = subprocess.check_output([sys.executable, "page.py"], cwd=tmp_path, text=True)
    for shown in blocks(ROOT / "docs" / page, "output"):
        assert shown in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `x` axis, again\n```\n# code\n```\n"
        "[a](#the-x-axis-again) [b](page.md#code) ![c](no.svg)\n\n| a |\n|---|\n| [d](#gone) |"
    )
    assert broken_links(page) == ["page.md#code", "no.svg", "#gone"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_options_exist(page):
    text, commands = page.read_text(), get_command(build_app()).commands
    for name, rest in re.findall(
        r"(?:^\s*|`|\$ )byoc ([a-z]+)((?: [^`\n#|]*)?)(?=[`\n#])", text, re.MULTILINE
    ):
        if name in commands:
            known = {flag for each in commands[name].params for flag in (*each.opts, *each.secondary_opts)}
            assert set(re.findall(r"(?<= )--?[a-z][a-z-]*", rest)) <= known | {"--help"}, f"byoc {name}{rest}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES if page.parent != ROOT and f"docs/{page.name}" not in readme] == []
