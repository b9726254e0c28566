"""The tutorial and the reference are run as they are printed."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from byoc.tflite import write_model
from tests.support import Network
from tests.support.cli import run_cli

ROOT = Path(__file__).parents[2]


def blocks(page):
    return re.findall(
        r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.S | re.M
    )


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A small network stands in for the zoo's, since a file of that name is found first."""
    for name in ("examples", "hw", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    for name in ("mobilenet-v2", "net.tflite"):
        write_model(Network().small_mobilenet(), tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "page", ["tutorial.md", "debugging.md", pytest.param("matmul.md", marks=pytest.mark.system)]
)
def test_commands_print_what_the_page_shows(checkout, capsys, page):
    commands = 0
    for _, file, text in blocks(page):
        if file:
            Path(file).parent.mkdir(exist_ok=True)
            Path(file).write_text(text)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.M):
            program, *arguments = shlex.split(command)
            if program != "byoc":
                subprocess.run([program, *arguments], check=True)
                continue
            done, commands = run_cli(capsys, *arguments), commands + 1
            assert done.status == int(shown.startswith("error:")), done.err
            for line in shown.splitlines():
                assert re.search(".*".join(map(re.escape, line.split("..."))), done.out + done.err)
    assert commands >= 4


@pytest.mark.parametrize("page", ["rtl-api.md", "buses.md"])
def test_the_reference_s_python_runs(checkout, page):
    code = [text for language, _, text in blocks(page) if language == "python"]
    assert code
    (checkout / "page.py").write_text("\n".join(code))
    subprocess.run([sys.executable, "page.py"], check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
