import math
import os
import sys
from types import SimpleNamespace

import pytest

import byoc
from byoc.errors import ModelError, TargetError
from byoc.files import is_installed
from byoc.plugins.source_files import source_files

SOURCE = """
from byoc.backend import Target

class Base(Target):
    lanes: int = {lanes}

class Mine(Base):
    patterns = []
"""


def test_a_target_comes_from_a_file_or_its_folder_as_it_is_now(tmp_path):
    file = tmp_path / "my design" / "target.py"
    file.parent.mkdir()
    for lanes in (1, 2):
        file.write_text(SOURCE.format(lanes=lanes))
        assert str(byoc.target(file)) == str(byoc.target(str(file.parent))) == f"mine(lanes={lanes})"
    assert str(byoc.target(f"{file}:Base", lanes=7)) == "base(lanes=7)"


def test_an_installed_package_adds_a_target(tmp_path, monkeypatch):
    (tmp_path / "acme_target.py").write_text(SOURCE.format(lanes=3))
    metadata = tmp_path / "acme-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[byoc.targets]\nacme = acme_target:Mine\nlost = acme_target:Gone\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert byoc.target("acme").lanes == 3
    with pytest.raises(
        TargetError, match="target lost is installed as acme_target:Gone, which fails to load"
    ):
        byoc.target("lost")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\n", "defines no subclass of Target"),
        ("x = 1\ndef f(:\n", r"target\.py:2: invalid syntax"),
        ("x = 1\n\nundefined\n", r"target\.py:3: NameError"),
        (
            SOURCE.format(lanes=1) + "class Other(Target): pass\n",
            r"defines Base, Mine, Other; name one as in",
        ),
    ],
)
def test_a_broken_file_is_explained(tmp_path, source, message):
    (tmp_path / "target.py").write_text(source)
    with pytest.raises(TargetError, match=message):
        byoc.target(tmp_path / "target.py")


def test_unknown_names_list_the_known_ones():
    with pytest.raises(TargetError, match=r'no target "vad"; give .*vadd.* or a Python file'):
        byoc.target("vad")
    with pytest.raises(TargetError, match=r"cannot read the target missing\.py: No such file"):
        byoc.target("missing.py")
    with pytest.raises(ModelError, match=r'no file or zoo model "mobilenet"; the zoo has mobilenet-v1'):
        byoc.load("mobilenet")


@pytest.mark.parametrize(
    ("file", "statement"),
    [
        ("helper.py", "from helper import LANES"),
        ("helper.py", "import importlib; LANES = importlib.import_module('helper').LANES"),
        ("pack/deep/helper.py", "import pack.deep.helper; LANES = pack.deep.helper.LANES"),
        ("pack/helper.py", "from pack import LANES"),
        (
            "../lib/helper.py",
            "import sys; sys.path.append(__file__[:-9] + '../lib'); from helper import LANES",
        ),
    ],
)
def test_each_target_has_its_own_modules_from_todays_source(tmp_path, monkeypatch, file, statement):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def lanes(project, number):
        folder = tmp_path / project / "design"
        (folder / "pack" / "deep").mkdir(parents=True, exist_ok=True)
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / "pack" / "__init__.py").write_text("from .helper import LANES" * (file == "pack/helper.py"))
        (folder / "target.py").write_text(statement + SOURCE.format(lanes="LANES"))
        (folder / file).write_text(f"LANES = {number}")
        os.utime(folder / file, (1, 1))  # As after an edit within a second.
        return byoc.target(folder).lanes

    path = list(sys.path)
    assert [lanes("a", 1), lanes("b", 2), lanes("a", 3)] == [1, 2, 3]
    assert sys.path == path and not {"helper", "pack"} & sys.modules.keys()


def test_an_import_inside_a_function_finds_the_targets_own_module(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "helper", SimpleNamespace(NAME="the script's"))
    late = "    def ask(self):\n        import helper, numpy\n        return helper.NAME, numpy.pi\n"
    for name in "ab":
        (tmp_path / name / "numpy").mkdir(parents=True)  # A folder of data is no package.
        (tmp_path / name / "target.py").write_text(SOURCE.format(lanes=1) + late)
        (tmp_path / name / "helper.py").write_text(f"NAME = {name!r}")
    first, second = (byoc.target(tmp_path / name) for name in "ab")
    assert [first.ask(), second.ask()] == [("a", math.pi), ("b", math.pi)]
    assert sys.modules["helper"].NAME == "the script's"


def test_import_module_finds_the_same_modules_as_import_at_any_time(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "helper", SimpleNamespace(NAME="the script's"))
    head = "import importlib.util, sys\nsys.path.append(__file__[:-9] + 'lib')\nimport helper\n"
    late = """
    def ask(self):
        from importlib import import_module, util
        assert importlib.import_module("helper") is helper and util is importlib.util
        return import_module("late").NAME, import_module("math").pi
"""
    for name in "ab":
        (tmp_path / name / "lib").mkdir(parents=True)
        (tmp_path / name / "target.py").write_text(head + SOURCE.format(lanes=1) + late)
        (tmp_path / name / "helper.py").touch()
        (tmp_path / name / "lib/late.py").write_text(f"NAME = {name!r}")
    first, second = (byoc.target(tmp_path / name) for name in "ab")
    assert [first.ask(), second.ask()] == [("a", math.pi), ("b", math.pi)]


def test_source_files_are_those_that_the_target_names_and_no_others(tmp_path, monkeypatch):
    head = """
import secrets, sys
from pathlib import Path
HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))
import shared.costs
FOLDER, CAPTURES = "data", ["weights", "here", "there"]
FILES = HERE / FOLDER / "k.txt", HERE / "script", HERE.parent / "common" / "t.hex", "gen.py", "in_cwd.npy"
if __name__ == "__main__":
    print("report.html")
def later():
    from pack.deep import late
"""
    named = ["shared/costs.py", "common/t.hex", "cwd/in_cwd.npy", "t/data/k.txt", "t/script", "t/gen.py"]
    named += ["t/target.py", "t/pack/__init__.py", "t/pack/deep/late.py", "t/pack/other.py", "t/seed.txt"]
    others = ["cwd/secrets.py", "cwd/secrets", "cwd/weights", "t/report.html", "t/data/more.txt", "t/late.py"]
    contents = {
        "t/target.py": head + SOURCE.format(lanes=1),
        "t/pack/deep/late.py": "from .. import other",
        "t/gen.py": "if __name__ == '__main__': open('seed.txt')",
    }
    for name in named + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(contents.get(name, ""))
    for link in ("here", "there"):  # Each would double the paths at every level.
        (tmp_path / "t" / link).symlink_to(".")
    monkeypatch.chdir(tmp_path / "cwd")
    found = {file for file in source_files(byoc.target("../t")) if not is_installed(file)}
    assert found == {tmp_path / name for name in named}
