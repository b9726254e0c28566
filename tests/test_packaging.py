"""byoc works away from its checkout, with only the dependencies that it declares."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from byoc.tflite import write_model
from tests.support import Network

ROOT = Path(__file__).parents[1]


@pytest.mark.system
def test_an_install_from_git_runs_verilog_and_finds_its_photos(tmp_path):
    environment = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}

    def call(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    call(sys.executable, "-m", "venv", "venv")
    call("venv/bin/pip", "install", "--quiet", "--no-compile", f"git+{ROOT.as_uri()}")
    write_model(Network("uint8").small_mobilenet(), tmp_path / "net.tflite")
    photo = call("venv/bin/python", "-c", "from byoc import zoo; print(zoo.photo('chelsea'))").strip()
    assert Path(photo).is_relative_to(tmp_path.resolve())
    for target in ("vadd", "npu"):
        document = json.loads(
            call("venv/bin/byoc", "run", "net.tflite", photo, "--pixels=0..1", "-t", target, "--json")
        )
        assert document["verified"] and document["profile"]["cycles"] > 0
    call("venv/bin/byoc", "new", "mine")
    call("venv/bin/byoc", "sweep", "net.tflite", "-t", "mine/target.py", "-p", "lanes=4", "--out", "sweep")
    assert "<svg" in (tmp_path / "sweep" / "report.html").read_text()
