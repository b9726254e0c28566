import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from byoc import cache
from byoc.errors import DownloadError, ToolError
from byoc.rtl.building import toolchain, trial
from byoc.rtl.building.cxx import identity
from tests.support.cli import run_cli


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with an empty cache, and on PATH only the programs that a test puts there."""
    for name in ("BYOC_VERILATOR", "BYOC_CXX", "BYOC_YOSYS", "BYOC_IVERILOG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("BYOC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(trial, "_build", lambda pair: "")  # The programs only say their versions.

    def program(name, says):
        return script(tmp_path / name, f"echo '{says}'")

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


def test_fetch_goes_on_past_a_tool_or_model_that_is_out_of_reach(bare, capsys, monkeypatch):
    def tool(name):
        asked.append(name)
        if name != "yosys":
            raise (ToolError if name == "verilator" else DownloadError)(f"no {name} here")

    def model_path(name):
        if name == "mobilenet-v1":
            raise DownloadError("mobilenet-v1 is out of reach")
        return Path("the cache")

    asked = []
    monkeypatch.setattr("byoc.rtl.tool", tool)
    monkeypatch.setattr("byoc.api.model_path", model_path)
    done = run_cli(capsys, "doctor", "--fetch")
    assert asked == ["verilator", "iverilog", "yosys"]
    assert done.err.splitlines() == [
        "not fetched: no verilator here",
        "not fetched: no iverilog here",
        "not fetched: mobilenet-v1 is out of reach",
        "mobilenet-v2 is in the cache",
    ]


def test_a_locale_that_is_not_installed(monkeypatch, tmp_path):
    real = toolchain.toolchain()
    monkeypatch.setenv("BYOC_VERILATOR", str(script(tmp_path / "mine", f'exec "{real.verilator.path}" "$@"')))
    monkeypatch.setenv("BYOC_CXX", str(real.compiler.path))
    monkeypatch.setenv("LC_ALL", "xx_YY.UTF-8")
    found = toolchain.toolchain()
    assert (found.verilator.version, found.root.resolve()) == (real.verilator.version, real.root.resolve())
    assert found.verilator.run("--version").stdout.startswith("Verilator")


def test_a_named_compiler_is_used_with_whichever_verilator(monkeypatch, tmp_path):
    mine = script(tmp_path / "mine", "echo 12")
    monkeypatch.setenv("BYOC_CXX", str(mine))
    assert toolchain.toolchain().compiler.path == mine


def test_the_installed_compiler_builds_for_an_old_c_library():
    (features,) = toolchain._install("verilator").glob("*/sysroot/usr/include/features.h")
    assert re.search(r"define\s+__GLIBC_MINOR__\s+17\b", features.read_text())


@pytest.fixture
def own_pair(tmp_path, monkeypatch):
    """Puts on PATH the real Verilator, and a g++ that runs some shell before the real compiler."""
    real = toolchain.toolchain()
    toolchain._install("verilator")
    script(tmp_path / "verilator", f'exec "{real.verilator.path}" "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for name in ("BYOC_VERILATOR", "BYOC_CXX"):
        monkeypatch.delenv(name, raising=False)
    script(tmp_path / "clang++", "exit 1")
    yield lambda shell: script(tmp_path / "g++", f'{shell}\nexec "{real.compiler.path}" "$@"')
    cache.forget("trials", identity(toolchain.toolchain()))


def test_a_pair_that_cannot_build_is_passed_over_until_doctor_tries_it_again(own_pair, capsys, monkeypatch):
    own_pair('[ "$1" = -dumpversion ] || { echo "cannot execute cc1plus"; exit 1; }')
    assert toolchain.toolchain().compiler.origin == "conda-forge"
    assert re.search(r"passing over .*g\+\+.*\ncannot execute cc1plus", capsys.readouterr().err)
    monkeypatch.setattr(trial, "_build", None)
    assert toolchain.toolchain().verilator.origin == "conda-forge"
    monkeypatch.setattr(trial, "_build", lambda pair: "")
    assert "g++ (PATH)" in run_cli(capsys, "doctor").out


@pytest.mark.system
def test_a_compiler_with_no_static_cxx_library_passes_its_trial(own_pair):
    own_pair('case "$*" in *-static-libstdc++*) echo "cannot find -lstdc++"; exit 1;; esac')
    # Such a compiler's libstdc++ is the system's, where this one's is beside it.
    done = add_on_vadd(LD_LIBRARY_PATH=str(toolchain._install("verilator") / "lib"))
    assert "passing over" not in done.stderr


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
