"""The manual stays true: its Python runs, and its links and commands exist."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from byoc.cli import build_app

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")])
RUNNABLE = ["targets.md", "npu-isa.md", "sweeps.md", "graphs.md"]
"""Pages whose Python blocks make one script. Those that need files of their own have tests of their own."""


@pytest.mark.parametrize("page", RUNNABLE)
def test_python_blocks_run(page, tmp_path):
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE
    )
    assert blocks
    (tmp_path / "page.py").write_text("\n".join(blocks))
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_options_exist(page):
    text, commands = page.read_text(), get_command(build_app()).commands
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)\s]*\)", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    assert [link for link in links if not (page.parent / link).exists()] == []
    for name, rest in re.findall(
        r"(?:^\s*|`|\$ )byoc ([a-z]+)((?: [^`\n#|]*)?)(?=[`\n#])", text, re.MULTILINE
    ):
        if name in commands:
            known = {flag for each in commands[name].params for flag in (*each.opts, *each.secondary_opts)}
            assert set(re.findall(r"(?<= )--?[a-z][a-z-]*", rest)) <= known | {"--help"}, f"byoc {name}{rest}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES if page.parent != ROOT and f"docs/{page.name}" not in readme] == []
