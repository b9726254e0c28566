"""Yosys's view of the NPU: it has the multipliers and the memory that it claims, and no more."""

import json
from collections import Counter
from functools import cache

import pytest

from byoc.accelerators.npu import Npu
from byoc.accelerators.npu.config import LANE_REGISTER_BYTES
from byoc.explore import run_yosys
from tests.support.npu import DEFAULT, SMALLEST

pytestmark = [
    pytest.mark.system,
    pytest.mark.parametrize(
        "npu", [SMALLEST, DEFAULT, Npu(lanes=8, sram_kib=1001)], ids=lambda npu: f"{npu.lanes}"
    ),
]


@cache
def cells_of(npu):
    flow = "proc; flatten; opt -nosdff; wreduce; opt_clean; memory -nomap; opt_clean; wreduce; opt_clean"
    folder = run_yosys(npu.design(), [flow, "write_json {out}/netlist.json"])
    return list(json.loads((folder / "netlist.json").read_bytes())["modules"]["npu"]["cells"].values())


def number(cell, parameter):
    return int(cell["parameters"][parameter], 2)


def bits(cell, direction):
    ports = (port for port, way in cell["port_directions"].items() if way == direction)
    return {bit for port in ports for bit in cell["connections"][port] if isinstance(bit, int)}


def test_each_lane_has_eight_small_multipliers_and_one_large(npu):
    multipliers = [cell for cell in cells_of(npu) if cell["type"] == "$mul"]
    widths = Counter(max(number(cell, "A_WIDTH"), number(cell, "B_WIDTH")) for cell in multipliers)
    assert widths == {9: npu.peak_macs_per_cycle, 32: npu.lanes}


def test_no_multiplier_feeds_another_without_a_register(npu):
    logic = [cell for cell in cells_of(npu) if "CLK" not in cell["connections"] and cell["type"] != "$mem_v2"]
    readers = {}
    for cell in logic:
        for bit in bits(cell, "input"):
            readers.setdefault(bit, []).append(cell)
    unvisited, seen = [cell for cell in logic if cell["type"] == "$mul"], set()
    while unvisited:
        for bit in bits(unvisited.pop(), "output") - seen:
            seen.add(bit)
            assert all(reader["type"] != "$mul" for reader in readers.get(bit, []))
            unvisited += readers.get(bit, [])
    assert seen


def test_memories_have_two_registered_ports_and_add_up_to_the_parameter(npu):
    memories = [cell for cell in cells_of(npu) if cell["type"] == "$mem_v2"]
    for memory in memories:
        assert [number(memory, name) for name in ("RD_PORTS", "RD_CLK_ENABLE", "WR_PORTS")] == [1, 1, 1]
    kib = sum(number(memory, "WIDTH") * number(memory, "SIZE") for memory in memories) / 8 / 1024
    kib += npu.lanes * LANE_REGISTER_BYTES / 1024
    assert npu.sram_kib - 0.5 < kib <= npu.sram_kib
