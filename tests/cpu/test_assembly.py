"""What can be known of code that the host may be unable to run."""

import re

import pytest

from byoc.cpu import Cpu
from byoc.cpu.machine import Machine
from byoc.passes import apply_passes
from tests.support import Network


def innermost_loops(cpu, triple, graph):
    machine = Machine.named(cpu, triple)
    assembly = machine.assembly(Cpu().generate(apply_passes(graph), machine, {}).source)
    labels = {found[1]: found.end() for found in re.finditer(r"^(\.LBB\w+):", assembly, re.MULTILINE)}
    jumps = [
        (labels[found[1]], found.start()) for found in re.finditer(r"(\.LBB\w+)$", assembly, re.MULTILINE)
    ]
    loops = [(start, end) for start, end in jumps if start < end]
    return [assembly[a:b] for a, b in loops if not any(a <= start and end < b for start, end in loops)]


@pytest.mark.parametrize(
    ("cpu", "triple", "dtype", "instruction", "fewest"),
    [
        ("znver5", "x86_64-linux-gnu", "int8", r"vpdpbusd.*zmm", 16),
        ("cascadelake", "x86_64-linux-gnu", "int8", r"vpdpbusd.*zmm", 16),
        ("alderlake", "x86_64-linux-gnu", "int8", r"\{vex\}\s+vpdp(busd|wssd).*ymm", 10),
        ("skylake-avx512", "x86_64-linux-gnu", "uint8", r"vpmaddwd.*zmm", 16),
        ("haswell", "x86_64-linux-gnu", "uint8", r"vpmaddwd.*ymm", 8),
        ("haswell", "x86_64-linux-gnu", "float32", r"vfmadd.*ymm", 8),
        ("znver4", "x86_64-linux-gnu", "float32", r"vfmadd.*zmm", 16),
        ("neoverse-n1", "aarch64-linux-gnu", "int8", r"sdot", 16),
        ("cortex-a72", "aarch64-linux-gnu", "int8", r"smlal", 16),
    ],
)
def test_inner_loops_use_the_instruction_set_and_hardly_spill(cpu, triple, dtype, instruction, fewest):
    net = Network(dtype)
    graph = net.build(net.conv(net.depthwise(net.conv(net.data(1, 14, 14, 128), 96)), 64, 3))
    # Requantization widens its products too, and is known by its shifts.
    loops = [
        loop
        for loop in innermost_loops(cpu, triple, graph)
        if re.search(instruction, loop) and "sshl" not in loop
    ]
    assert sum(len(re.findall(instruction, loop)) >= fewest for loop in loops) >= 2
    for loop in loops:
        # Weights may be read from the stack as well as from anywhere, so only stores count.
        spills = re.findall(r"mm\d.*\(%rsp\)|\bst\w+\s.*\b[qd]\d+, \[sp", loop)
        # A depthwise tile has no loop of products alone, and its requantization needs registers too.
        assert len(spills) <= (len(re.findall(instruction, loop)) // 8 if "vpack" in loop else 0), loop
