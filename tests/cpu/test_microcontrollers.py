"""Scalar, 32-bit code. tests/accelerators/test_riscv.py runs every primitive's on a core."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import byoc
from byoc.cpu import export
from byoc.cpu.machine import Machine
from byoc.errors import TargetError
from tests.cpu.support import check
from tests.cpu.test_export import awkward_network
from tests.support import Network, assert_same, random_inputs

# A program with no C library, which reads its input and writes its output by Linux's system calls.
MAIN = """
#include "net.h"

static long system_call(long number, long file, void *data, long size) {
#ifdef __riscv
    register long n __asm__("a7") = number, a __asm__("a0") = file, c __asm__("a2") = size;
    register void *b __asm__("a1") = data;
    __asm__ volatile("ecall" : "+r"(a) : "r"(n), "r"(b), "r"(c) : "memory");
#else
    register long a __asm__("r0") = file, c __asm__("r2") = size;
    register void *b __asm__("r1") = data;
    __asm__ volatile("push {r7}; mov r7, %1; svc 0; pop {r7}"
                     : "+r"(a) : "r"(number), "r"(b), "r"(c) : "memory");
#endif
    return a;
}

void _start(void) {
    static ELEMENT input[NET_INPUT0_COUNT], output[NET_OUTPUT0_COUNT];
    static char workspace[NET_WORKSPACE_BYTES];
    system_call(READ, 0, input, sizeof input);
    int status = net_run(input, output, workspace);
    system_call(READ + 1, 1, output, sizeof output);
    system_call(EXIT, status, 0, 0);
}
"""
RISCV, ARM = ["-DREAD=63", "-DEXIT=93"], ["-DREAD=3", "-DEXIT=1"]
BOARDS = {
    "riscv32-none-elf": ("riscv32-freestanding-none", "generic_rv32+m", RISCV, ["qemu-riscv32"]),
    "thumbv6m-none-eabi": ("thumb-freestanding-eabi", "cortex_m0", ARM, ["qemu-arm", "-cpu", "cortex-m0"]),
    "thumbv7em-none-eabihf": (
        "thumb-freestanding-eabihf",
        "cortex_m4+vfp4d16sp",
        ARM,
        ["qemu-arm", "-cpu", "cortex-m4"],
    ),
}


@pytest.mark.system
@pytest.mark.parametrize("triple", BOARDS)
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_exported_code_needs_no_c_library(tmp_path, triple, dtype):
    graph, (system, processor, calls, emulator) = awkward_network(dtype), BOARDS[triple]
    export(byoc.compile(graph), tmp_path / "net.o", triple=triple)
    (tmp_path / "main.c").write_text(MAIN)
    element = f"-DELEMENT={'float' if dtype == 'float32' else f'{dtype}_t'}"
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", system, f"-mcpu={processor}", "-O1"]
    subprocess.run([*compiler, *calls, element, "main.c", "net.o", "-o", "main"], cwd=tmp_path, check=True)
    (data,) = random_inputs(graph)
    (expected,) = byoc.interpret(graph, data)
    got = subprocess.run(
        [*emulator, tmp_path / "main"], input=data.tobytes(), capture_output=True, check=True
    )
    assert_same(np.frombuffer(got.stdout, expected.dtype).reshape(expected.shape), expected)


@settings(max_examples=12)
@given(
    st.sampled_from(["uint8", "int8", "int16", "float32"]),
    st.sampled_from(["rv32im", "thumb"]),
    st.tuples(st.integers(1, 2), st.integers(1, 9), st.integers(1, 13), st.sampled_from([1, 2, 6, 7])),
    st.sampled_from([1, 2, 3, 5]),
    st.integers(1, 4),
)
def test_tiles_stay_inside_their_buffers(dtype, cpu, shape, size, stride):
    net = Network(dtype)
    data = net.data(*shape)
    results = (
        net.conv(data, 7, size, stride=stride),
        net.conv(data, 2 * shape[3], size, groups=2 - shape[3] % 2, dilation=2),
        net.depthwise(data, size, stride=stride),
    )
    check(net.build(*results), cpu=cpu)


@pytest.mark.parametrize("triple", ["thumb-none-eabi", "thumbv7a-none-eabi", "riscv32imc-none-elf"])
def test_triples_that_name_no_microcontroller_are_refused(triple):
    with pytest.raises(TargetError, match="such as riscv32-none-elf and thumbv7em-none-eabihf"):
        Machine.named("portable", triple)
