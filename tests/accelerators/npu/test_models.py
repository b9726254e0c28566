"""Real networks at the default configuration, against LiteRT's reference kernels."""

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.backend import Meter
from byoc.compiler import plan
from tests.support import assert_same, random_inputs
from tests.support.litert import litert_tensors
from tests.support.npu import DEFAULT

MOST_CYCLES = {
    "mobilenet_v1_1.0_224_quant": 2_470_000,
    "mobilenet_v2_1.0_224_quant": 1_590_000,
    "tf2_mobilenet_v2_1.0_224_ptq": 1_650_000,
    # Ethos-U65's, as Vela estimates them, by a share that makes the geometric mean over 2.2.
    "vww_96_int8": 152_904 / 3.2,
    "kws_ref_model": 55_411 / 3.3,
    "pretrainedResnet_quant": 104_235 / 1.55,
    "ad01_int8": 43_118 / 1.5,
}


@pytest.mark.parametrize("name", MOST_CYCLES)
def test_input_to_logits_is_one_exact_region_within_its_cycles(shared_data, name):
    path = shared_data / "models" / f"{name}.tflite"
    graph = byoc.load(path)
    planned = plan(graph, [DEFAULT])
    target, region = planned.regions[0]
    after = [node.op for node in planned.graph.nodes if node not in region.nodes]
    assert target is DEFAULT
    assert after in ([], [ops.quantized_softmax], [ops.quantized_softmax, ops.requantize])

    inputs, meter = random_inputs(graph), Meter()
    (logits,) = DEFAULT.compile(region)(inputs, meter)
    assert_same(logits, dict(litert_tensors(path.read_bytes(), inputs))[region.outputs[0].name])
    assert len(np.unique(logits)) > 1
    assert sum(counters["cycles"] for counters in meter.charges.values()) <= MOST_CYCLES[name]
