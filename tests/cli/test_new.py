import subprocess
import sys

import pytest

from tests.support.cli import run_cli


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("adder", "= a + b;", "= a - b;"),
        pytest.param("matmul", "32'(signed'(row[i]))", "32'(row[i])", marks=pytest.mark.system),
        pytest.param("cfu", "+= data * weight;", "= data * weight;", marks=pytest.mark.system),
    ],
)
def test_the_scaffold_passes_its_check_and_its_bench_until_its_arithmetic_changes(
    capsys, tmp_path, kind, right, wrong
):
    folder = tmp_path / "my design"
    assert run_cli(capsys, "new", folder, *([] if kind == "adder" else ["--kind", kind])).status == 0
    assert sorted(path.name for path in folder.iterdir()) == [f"{kind}.sv", "target.py", f"test_{kind}.py"]
    assert len((folder / "target.py").read_text().splitlines()) <= 40
    assert run_cli(capsys, "check", folder / "target.py").status == 0
    bench = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, capture_output=True, text=True)
    assert "1 passed" in bench.stdout

    verilog = folder / f"{kind}.sv"
    assert right in next(line for line in verilog.read_text().splitlines() if "your arithmetic" in line)
    verilog.write_text(verilog.read_text().replace(right, wrong))
    assert run_cli(capsys, "check", folder / "target.py").status == 1


def test_no_file_is_replaced(capsys, tmp_path):
    (tmp_path / "target.py").write_text("mine")
    done = run_cli(capsys, "new", tmp_path)
    assert (done.status, "target.py exists already" in done.err) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert run_cli(capsys, "new", tmp_path / "target.py").status == 2
