"""Matrix units in Verilog: the systolic example, and a custom function unit that others wrote."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import byoc
from byoc import ops, rtl
from byoc.explore.check import check
from byoc.inputs import seeded_inputs
from byoc.rtl.matmul import tiling
from tests.support import Network, placement, random_array, run_like_interpreter

ROOT = Path(__file__).parents[2]
SYSTOLIC, CFU_KWS = ROOT / "examples" / "systolic" / "target.py", ROOT / "tests" / "support" / "cfu_kws.py"


@pytest.mark.parametrize("path", [SYSTOLIC, CFU_KWS])
def test_the_target_is_short(path):
    assert len(path.read_text().splitlines()) <= 20


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_the_array_runs_a_small_network_under_stalls(dtype):
    with rtl.conditions(stalls=0.3, random_state=True, strict=True):
        program = run_like_interpreter(
            Network(dtype).small_mobilenet(), [byoc.target(SYSTOLIC, depthwise=True)]
        )
    assert program.profile.offloaded_share == 1


def test_tiles_follow_each_other_with_no_gap():
    net = Network()
    graph = net.build(net.dense(net.data(32, 100), 40))
    cycles = run_like_interpreter(graph, [byoc.target(SYSTOLIC)]).profile.cycles
    assert 0 < cycles - 4 * 5 * 100 <= 8 + 8 + 1


@pytest.mark.system
@pytest.mark.parametrize(("rows", "columns"), [(8, 8), (5, 3), (1, 2)])
def test_the_array_passes_its_check(rows, columns):
    report = check(byoc.target(SYSTOLIC, rows=rows, columns=columns, depthwise=True), cases=20)
    assert report.cases.keys() == {"convolution", "dense", "matmul"}


@pytest.mark.system
@pytest.mark.parametrize(
    "name", ["mobilenet_v1_1.0_224_quant", "tf2_mobilenet_v2_1.0_224_ptq", "deit_tiny_int8"]
)
def test_the_array_takes_every_mac_of_a_real_network(shared_data, name):
    graph = byoc.load(shared_data / "models" / f"{name}.tflite")
    program = byoc.compile(graph, [byoc.target(SYSTOLIC, depthwise=True)])
    program.verify(*seeded_inputs(graph, 0))
    assert program.profile.offloaded_share == 1
    assert program.profile.cycles >= program.profile.macs / 64


def test_a_cfu_that_others_wrote_runs_the_keyword_model(shared_data):
    graph = byoc.load(shared_data / "models" / "kws_ref_model.tflite")
    program = byoc.compile(graph, [byoc.target(CFU_KWS, depthwise=True)])
    program.verify(*seeded_inputs(graph, 0))
    assert program.profile.offloaded_share == 1
    # Each command has at most four MACs and takes two cycles.
    assert program.profile.cycles >= program.profile.macs / 2


def test_each_batch_releases_its_buffers():
    """The DMA engine only copies the data here. Each batch puts it at the same address."""

    class Copying(rtl.MatmulTarget):
        rows, columns, depth, depth_step = 4, 4, 16, None

        def design(self):
            memory = rtl.AxiMemory("m_axi")
            return rtl.Design(
                "designs/dma.sv", buses={"regs": rtl.AxiLite("s_axil"), "memory": memory, "irq": rtl.Pin()}
            )

        def multiply(self, device, data, weights):
            source, copy = (
                device.memory.map(data, address=0x1000),
                device.memory.allocate(data.shape, np.int8),
            )
            device.regs.write(0, [source.address, copy.address, 4, 0b11])
            device.irq.wait()
            return np.int32(copy.array) @ weights

    builder = byoc.Builder()
    with builder.layer("layer"):
        weights = random_array(np.random.default_rng(0), "int8", (4, 16))
        graph = builder.build(ops.dense(builder.input("data", (12, 16), np.int8), weights))
    with mock.patch.object(tiling, "BATCH_BYTES", 1):
        assert placement(run_like_interpreter(graph, [Copying()])) == {"layer": "copying"}
