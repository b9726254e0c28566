"""Real networks at the default configuration, against LiteRT's reference kernels."""

import numpy as np
import pytest

import byoc
from byoc.accelerators.npu import Npu
from byoc.compiler import plan
from tests.support import assert_same, random_inputs
from tests.support.litert import litert_tensors
from tests.support.npu import DEFAULT

MOST_CYCLES = {
    "mobilenet_v1_1.0_224_quant": 2_400_000,
    "tf2_mobilenet_v2_1.0_224_ptq": 1_450_000,
    "mobilenet_v3_small_int8": 600_000,
    "vww_96_int8": 45_600,
    "kws_ref_model": 15_600,
    "pretrainedResnet_quant": 63_000,
    "ad01_int8": 21_500,
}
MOST_CYCLES_OF_LARGER_MODELS = {
    "mobilenet_v2_1.0_224_quant": 1_570_000,
    "mobilenet_v3_large_int8": 1_550_000,
    "efficientnet_b0_int8": 2_450_000,
    "yolov8n_192_int8": 1_900_000,
    "deit_tiny_int8": 7_000_000,
}


def cycles_of(shared_data, name, npu=DEFAULT):
    """Of a run that is one exact region."""
    path = shared_data / "models" / f"{name}.tflite"
    graph = byoc.load(path)
    inputs, program = random_inputs(graph), byoc.compile(graph, [npu])
    assert [stage.target for stage in program.stages] == [npu]
    expected = dict(litert_tensors(path.read_bytes(), inputs))
    for output, got in zip(graph.outputs, program.run(*inputs), strict=True):
        assert_same(got, expected[output.name])
        assert len(np.unique(got)) > 1
    return program.profile.cycles


@pytest.mark.parametrize(
    ("name", "most"),
    [
        *MOST_CYCLES.items(),
        *(pytest.param(*each, marks=pytest.mark.system) for each in MOST_CYCLES_OF_LARGER_MODELS.items()),
    ],
)
def test_a_model_is_one_exact_region_within_its_cycles(shared_data, name, most):
    assert cycles_of(shared_data, name) <= most


def test_the_model_that_the_bus_paces_beats_ethos_on_slower_memory(shared_data):
    """The limits are Vela's estimates for an Ethos-U65, by default and as `Ethos_U65_High_End`."""
    usual = cycles_of(shared_data, "ad01_int8")
    assert usual * 1.5 < cycles_of(shared_data, "ad01_int8", Npu(read_bytes_in_flight=3072)) < 43_118
    assert cycles_of(shared_data, "ad01_int8", Npu(bytes_per_cycle=3.75)) < 58_150


@pytest.mark.parametrize("name", ["traffic_model", "movenet_single_pose_lightning_ptq"])
def test_all_before_the_post_processing_is_one_region(shared_data, name):
    planned = plan(byoc.load(shared_data / "models" / f"{name}.tflite"), [DEFAULT])
    first = next(region for target, region in planned.regions if target is DEFAULT)
    assert {node for node in planned.graph.nodes if node.macs} <= set(first.nodes)
