import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.explore.check import check
from tests.support import assert_same, random_array, random_inputs


def on_vadd(graph, lanes):
    return byoc.compile(graph, [byoc.target("vadd", lanes=lanes)])


@pytest.mark.parametrize("lanes", [1, 4, 7, 32, 64])
def test_it_passes_its_check(lanes):
    assert check(byoc.target("vadd", lanes=lanes), cases=30).cases == {"bias_add": 30, "add": 30}


@pytest.mark.parametrize("shape", [(1,), (3,), (2, 5), (3, 2, 1001), (0, 3)])
def test_a_tensor_is_streamed_flat_and_every_cycle_and_byte_is_charged(shape):
    builder = byoc.Builder()
    data = builder.input("x", shape, np.int32)
    biased = ops.bias_add(data, random_array(np.random.default_rng(0), "int32", shape[-1:]), name="bias")
    graph = builder.build(ops.add(biased, data, name="sum"))
    program, inputs = on_vadd(graph, 4), random_inputs(graph)
    vectors = -(-int(np.prod(shape)) // 4)
    for _ in range(2):
        assert_same(program.run(*inputs)[0], byoc.interpret(graph, *inputs)[0])
        profile = program.profile
        assert [(row.name, row.target) for row in profile.layers] == [("bias", "vadd"), ("sum", "vadd")]
        assert (profile.compute_cycles, profile.cycles) == (2 * vectors, 2 * (vectors + bool(vectors)))
        assert (profile.bytes_read, profile.bytes_written) == (64 * vectors, 32 * vectors)


def test_operands_broadcast_both_ways():
    builder = byoc.Builder()
    graph = builder.build(builder.input("a", (5, 1, 3), np.int32) + builder.input("b", (7, 1), np.int32))
    program, inputs = on_vadd(graph, 4), random_inputs(graph)
    assert_same(program.run(*inputs)[0], inputs[0] + inputs[1])
    assert program.profile.compute_cycles == 27
    assert program.profile.to_dict()["host_bytes"] > 0


def test_other_types_stay_on_the_cpu_with_a_reason():
    builder = byoc.Builder()
    (row,) = byoc.explain(builder.build(builder.input("x", (4,)) + 1), ["vadd"])
    assert row.target == "cpu"
    assert "the lanes add int32, not float32" in row.reason


@pytest.mark.parametrize(("lanes", "compute_cycles"), [(4, 1_260_923), (32, 157_616)])
def test_mobilenet_v1(shared_data, lanes, compute_cycles):
    program = on_vadd(byoc.load(shared_data / "models" / "mobilenet_v1_1.0_224_quant.tflite"), lanes)
    for _ in range(2):
        (scores,) = program.run(shared_data / "images" / "elephant-299.jpg")
        assert scores.argmax() == 387
        assert [row.op for row in program.profile.layers if row.target == "vadd"] == ["bias_add"] * 28
        assert program.profile.compute_cycles == compute_cycles
