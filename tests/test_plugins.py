import pytest

import byoc
from byoc.errors import ModelError, TargetError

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
