import threading

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.backend import Pattern, Target, constant, op, value
from byoc.cpu import Cpu
from tests.support import Network, assert_same, random_inputs
from tests.support.targets import python_target

GRAPH = Network().small_mobilenet()
INPUTS = random_inputs(GRAPH)
EVERYTHING = (
    ops.conv2d,
    ops.depthwise_conv2d,
    ops.dense,
    ops.bias_add,
    ops.requantize,
    ops.quantized_add,
    ops.reduce_sum,
)


def test_right_hardware_passes_and_leaves_its_profile():
    program = byoc.compile(GRAPH, [python_target("toy", *EVERYTHING)()])
    verified = program.verify(*INPUTS)
    assert_same(verified.outputs[0], byoc.interpret(GRAPH, *INPUTS)[0])
    assert verified.deviations == ()
    cycles = program.profile.cycles
    program.run(*INPUTS)
    assert cycles == program.profile.cycles > 0


@pytest.mark.parametrize("layer", ["stem", "depthwise", "residual", "logits"])
def test_the_first_wrong_layer_is_found_inside_a_region(layer):
    def spoil(match, result):
        if match.layer in (layer, "logits") and match.root.op is ops.requantize:
            result.flat[3:] ^= 0x40
        return result

    program = byoc.compile(GRAPH, [python_target("toy", *EVERYTHING, spoil=spoil)()])
    assert len(program.stages) == 2
    with pytest.raises(byoc.MismatchError) as raised:
        program.verify(*INPUTS)
    error = raised.value
    assert (error.layer, error.index[-1], error.count) == (layer, 3, error.expected.size - 3)
    assert str(error) == (
        f'layer "{layer}" (requantize) on toy differs from the CPU in {error.count:,} of '
        f"{error.got.size:,} elements; the first is {list(error.index)}: "
        f"toy gave {error.expected.flat[3] ^ 0x40}, expected {error.expected.flat[3]}"
    )


class EvenAdder(Target):
    """Drops the lowest bit of each sum, and says so."""

    also_wrong: bool = False
    patterns = (Pattern("bias_add", op(ops.bias_add, value("data"), constant("bias"))),)

    def reference(self, match, operands):
        return (operands["data"] + operands["bias"]) & ~np.int32(1)

    def lower(self, match):
        return lambda operands, meter: self.reference(match, operands) + np.int32(self.also_wrong)


def test_a_targets_own_arithmetic_is_held_to_its_reference_and_measured_against_tflite():
    deviations = byoc.compile(GRAPH, [EvenAdder()]).verify(*INPUTS).deviations
    assert [each.layer for each in deviations] == ["stem", "expand", "depthwise", "project", "logits"]
    assert all(each.greatest == 1 and 0 < each.differing < each.elements for each in deviations)
    with pytest.raises(
        byoc.MismatchError, match=r'layer "stem" .* differs from its own reference in 288 of 288'
    ):
        byoc.compile(GRAPH, [EvenAdder(also_wrong=True)]).verify(*INPUTS)


def test_the_cpus_code_is_made_once_and_while_the_target_runs():
    compiled, is_made = [], threading.Event()

    class Watched(Cpu):
        name = "cpu"

        def compile(self, region):
            compiled.append(region)
            is_made.set()
            return super().compile(region)

    def wait_for_the_cpu(match, result):
        assert is_made.wait(60)
        return result

    builder = ops.Builder()
    graph = builder.build(ops.negate(builder.input("x", [3], "int32")))
    program = byoc.compile(graph, [python_target("toy", ops.negate, spoil=wait_for_the_cpu)(), Watched()])
    assert not compiled
    for _ in range(2):
        assert program.verify(np.int32([1, 2, 3])).outputs[0].tolist() == [-1, -2, -3]
    assert len(compiled) == 1
