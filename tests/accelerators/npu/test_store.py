import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.accelerators.npu import store
from byoc.accelerators.npu.codegen import compile_region
from byoc.compiler import plan
from tests.support import Network


def test_a_stored_schedule_is_reused_only_for_the_same_region_and_hardware(tmp_path, monkeypatch):
    monkeypatch.setenv("BYOC_CACHE_DIR", str(tmp_path))
    planned = []
    monkeypatch.setattr(store, "compile_region", lambda *given: planned.append(1) or compile_region(*given))

    def is_reused(seed=0, **parameters):
        net, npu = Network(seed=seed), byoc.target("npu", **parameters)
        tensor = net.data(1, 4, 4, 8)
        for _ in range(10):
            tensor = net.conv(tensor, 8)
        ((_, region),) = plan(net.build(tensor), [npu]).regions
        planned.clear()
        assert npu.image(region) == compile_region(npu.config, region)
        return not planned

    assert [is_reused(), is_reused()] == [False, True]
    assert not any([is_reused(seed=1), is_reused(lanes=8), is_reused(sram_kib=64), is_reused(read_latency=9)])
    for stream in tmp_path.glob("npu/*/stream.bin"):
        stream.write_bytes(b"")
    assert [is_reused(), is_reused()] == [False, True]


@pytest.mark.parametrize("layer", [ops.layers.subtract, ops.layers.squared_difference, ops.layers.prelu])
def test_a_stored_schedule_is_not_reused_for_operands_of_another_scale(tmp_path, monkeypatch, layer):
    monkeypatch.setenv("BYOC_CACHE_DIR", str(tmp_path))
    npu, streams = byoc.target("npu"), set()
    for scale in (0.05, 0.08):
        net = Network()
        tensor = net.input("data", (1, 4, 4, 8), "int8", byoc.Quantization(scale, 0))
        other = net.constant(np.arange(8, dtype=np.int8), byoc.Quantization(0.1, 0))
        tensor = layer(tensor, other, output=byoc.Quantization(0.2, 0))
        for _ in range(10):
            tensor = net.conv(tensor, 8)
        ((_, region),) = plan(net.build(tensor), [npu]).regions
        image = npu.image(region)
        assert image == compile_region(npu.config, region)
        streams.add(image.stream + image.constants)
    assert len(streams) == 2
