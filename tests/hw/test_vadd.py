from pathlib import Path

import pytest

from byoc import HardwareError, rtl
from byoc.accelerators.vadd import Vadd
from byoc.rtl.lint import lint

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("simulator", "lanes"),
    [("verilator", 1), ("verilator", 4), ("verilator", 64), ("icarus", 3), ("icarus", 32)],
)
def test_bench(simulator, lanes):
    assert len(rtl.run_bench(Vadd(lanes=lanes).design(), HERE / "bench_vadd.py", simulator=simulator)) == 4


@pytest.mark.parametrize("simulator", ["verilator", "icarus"])
def test_the_handshake_assertion_fires(simulator):
    with pytest.raises(HardwareError, match="an operand was withdrawn before it was taken"):
        rtl.run_bench(Vadd().design(), HERE / "bench_vadd_misuse.py", simulator=simulator)


def test_a_bench_that_runs_no_test_does_not_pass():
    with pytest.raises(HardwareError, match="vadd finished no test of bench_vadd"):
        rtl.run_bench(Vadd().design(), HERE / "bench_vadd.py", tests="no such test")


@pytest.mark.parametrize("lanes", [1, 64])
def test_lint(lanes):
    assert lint(Vadd(lanes=lanes).design()) == ""
