"""Scalar, 32-bit code. tests/accelerators/test_riscv.py runs every primitive's on a core."""

import subprocess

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
from tests.support import Network, assert_same, random_inputs, systems

MAIN = """
#include "net.h"
#include "systems.h"

int main(void) {
    static ELEMENT input[NET_INPUT0_COUNT], output[NET_OUTPUT0_COUNT];
    static char workspace[NET_WORKSPACE_BYTES];
    receive(input, sizeof input);
    int status = net_run(input, output, workspace);
    send(output, sizeof output);
    return status;
}
"""


@pytest.mark.system
@pytest.mark.parametrize("triple", systems.MICROCONTROLLERS)
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_exported_code_needs_no_c_library(tmp_path, triple, dtype):
    graph = awkward_network(dtype)
    export(byoc.compile(graph), tmp_path / "net.o", triple=triple)
    (tmp_path / "main.c").write_text(MAIN)
    element = "float" if dtype == "float32" else f"{dtype}_t"
    command = systems.build(tmp_path, tmp_path / "main.c", triple, ELEMENT=element)
    (data,) = random_inputs(graph)
    (expected,) = byoc.interpret(graph, data)
    got = subprocess.run(command, input=data.tobytes(), capture_output=True, check=True)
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
