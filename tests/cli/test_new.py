import subprocess
import sys

from tests.support.cli import run_cli


def test_the_scaffold_passes_its_check_and_its_bench_until_its_arithmetic_changes(capsys, tmp_path):
    folder = tmp_path / "my adder"
    assert run_cli(capsys, "new", folder).status == 0
    assert sorted(path.name for path in folder.iterdir()) == ["adder.sv", "target.py", "test_adder.py"]
    assert len((folder / "target.py").read_text().splitlines()) <= 40
    assert run_cli(capsys, "check", folder / "target.py").status == 0
    bench = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, capture_output=True, text=True)
    assert "1 passed" in bench.stdout

    verilog = folder / "adder.sv"
    verilog.write_text(verilog.read_text().replace("a + b;  // your arithmetic", "a - b;"))
    assert run_cli(capsys, "check", folder / "target.py").status == 1


def test_no_file_is_replaced(capsys, tmp_path):
    (tmp_path / "target.py").write_text("mine")
    done = run_cli(capsys, "new", tmp_path)
    assert (done.status, "target.py exists already" in done.err) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert run_cli(capsys, "new", tmp_path / "target.py").status == 2
