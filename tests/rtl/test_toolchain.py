import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from byoc.errors import DownloadError, ToolError
from byoc.rtl.building import toolchain
from tests.support.cli import run_cli


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with an empty cache, and on PATH only the programs that a test puts there."""
    for name in ("BYOC_VERILATOR", "BYOC_CXX", "BYOC_YOSYS", "BYOC_IVERILOG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("BYOC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))

    def program(name, says):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{says}'\n")
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    return program


@pytest.mark.parametrize(
    ("verilator", "compiler", "found"),
    [("5.040", "12", True), ("5.006", "12", False), ("5.040", "7.5.0", False), ("5.040", None, False)],
)
def test_path_is_used_only_if_both_tools_are_new_enough(bare, verilator, compiler, found):
    bare("verilator", f"Verilator {verilator} 2025-01-01 rev v{verilator}")
    if compiler:
        bare("g++", compiler)
    assert (toolchain.find_toolchain() is not None) == found


def test_a_user_s_own_verilator_is_used_or_refused_but_never_passed_over(bare, monkeypatch):
    bare("verilator", "Verilator 5.040")
    bare("g++", "12")
    monkeypatch.setenv("BYOC_VERILATOR", str(bare("mine", "Verilator 5.044")))
    assert toolchain.toolchain().verilator.version == "5.044"
    monkeypatch.setenv("BYOC_VERILATOR", str(bare("old", "Verilator 4.228")))
    with pytest.raises(ToolError, match=r"BYOC_VERILATOR names .*old, which is version 4\.228; byoc needs 5"):
        toolchain.toolchain()
    monkeypatch.setenv("BYOC_VERILATOR", "absent")
    with pytest.raises(ToolError, match="names absent, which is no program"):
        toolchain.toolchain()


def test_an_install_that_fails_says_what_to_do(bare, tmp_path, monkeypatch, capsys):
    (tmp_path / "channel").mkdir()
    monkeypatch.setenv("BYOC_CONDA_CHANNEL", (tmp_path / "channel").as_uri())
    with pytest.raises(DownloadError, match=r"cannot install verilator .* run `byoc doctor --fetch`"):
        toolchain.toolchain()
    assert "installing it from conda-forge" in capsys.readouterr().err
    assert toolchain.find_toolchain() is None


def test_doctor_shows_what_is_in_use_and_what_is_missing(bare, capsys):
    path = bare("iverilog", "Icarus Verilog version 12.0 (stable)")
    done = run_cli(capsys, "doctor")
    rows = {line.split()[0]: line for line in done.out.splitlines()}
    assert done.status == 0
    assert f"{path} (PATH)" in rows["Icarus"]
    assert "missing" in rows["Verilator"]


def test_fetch_installs_each_tool_and_goes_on_past_a_model_that_is_out_of_reach(bare, capsys, monkeypatch):
    def model_path(name):
        if name == "mobilenet-v1":
            raise DownloadError("mobilenet-v1 is out of reach")
        return Path("the cache")

    asked = []
    monkeypatch.setattr("byoc.rtl.tool", asked.append)
    monkeypatch.setattr("byoc.api.model_path", model_path)
    done = run_cli(capsys, "doctor", "--fetch")
    assert asked == ["verilator", "iverilog", "yosys"]
    assert done.err == "not fetched: mobilenet-v1 is out of reach\nmobilenet-v2 is in the cache\n"


VADD = """
import numpy as np
from byoc.accelerators.vadd import Vadd
with Vadd().design().build().simulate() as device:
    device.a.send(np.int32([1, 2]))
    device.b.send(np.int32([30, 40]))
    print(device.sum.receive(2, np.int32))
"""


def add_on_vadd(**environment):
    command, root = [sys.executable, "-c", VADD], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, text=True)
    assert done.stdout == "[31 42]\n", done.stderr
    return done


@pytest.mark.system
def test_it_installs_and_builds_with_a_space_in_the_cache_s_path(tmp_path):
    with tempfile.TemporaryDirectory() as temporary:
        done = add_on_vadd(BYOC_CACHE_DIR=str(tmp_path / "my cache"), TMPDIR=temporary, PATH=os.defpath)
    assert shutil.which("verilator", path=os.defpath) or "installing it from conda-forge" in done.stderr


@pytest.mark.system
def test_a_named_verilator_builds_with_the_system_s_compiler():
    add_on_vadd(BYOC_VERILATOR=str(toolchain.tool("verilator")))
