"""Starts the cocotb benches. Units run on Icarus, which sees X and needs no C++ build."""

from pathlib import Path

import pytest

from byoc import rtl
from byoc.accelerators.npu.isa import Transfer
from byoc.errors import HardwareError
from byoc.files import shipped
from tests.support.npu import SMALLEST

HERE = Path(__file__).parent
QUICK_START = {"COCOTB_REWRITE_ASSERTION_FILES": "bench_*.py"}
UNITS = {
    "ram": ("memories", {"DEPTH": 12, "ENABLES": 4}),
    "fifo": ("memories", {}),
    "weights": ("memories", {"LANES": 8, "ROWS": 21}),
    "tables": ("memories", {"LANES": 8}),
    "scratchpad": ("memories", {"BYTES": 1024}),
    "registers": ("control", {}),
    "counters": ("control", {}),
    "fetch": ("control", {}),
    "queue": ("control", {"WIDTH": Transfer.width()}),
    "bursts": ("transfers", {}),
    "reader": ("transfers", {}),
    "writer": ("transfers", {}),
    "decoder": ("transfers", {}),
    "loop": ("lanes", {}),
    "sequencer": ("lanes", {}),
    "gather": ("lanes", {}),
    "requantizer": ("lanes", {}),
    "macs": ("lanes", {}),
    "compute": ("lanes", {}),
    "reciprocal": ("softmax", {"SLOTS": 2}),
    "softmax": ("softmax", {"LANES": 8}),
}


def run_unit(unit, tests):
    bench, parameters = UNITS[unit]
    design = rtl.Design("npu.f", root=shipped("hw", "npu"), top=f"npu_{unit}", parameters=parameters)
    return rtl.run_bench(design, HERE / f"bench_{bench}.py", simulator="icarus", tests=tests, env=QUICK_START)


def test_every_unit_has_a_bench():
    modules = {path.stem for path in shipped("hw", "npu").glob("npu_*.sv") if not path.stem.endswith("_pkg")}
    assert modules == {f"npu_{unit}" for unit in UNITS}


@pytest.mark.parametrize("unit", UNITS)
def test_unit(unit):
    assert run_unit(unit, rf"\.{unit}_")


def test_assertions_fire():
    with pytest.raises(HardwareError, match="push into a full FIFO"):
        run_unit("fifo", "misuse")


@pytest.mark.parametrize("simulator", ["verilator", "icarus"])
def test_top(simulator):
    assert (
        len(rtl.run_bench(SMALLEST.design(), HERE / "bench_top.py", simulator=simulator, env=QUICK_START))
        == 2
    )
