"""Every primitive and many random convolutions, in each x86-64 instruction set.

Each runs in the Bochs emulator, and also on this processor if it has the set.
"""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import byoc
from byoc.backend import Meter
from byoc.compiler import plan
from byoc.cpu import Cpu
from byoc.cpu.machine import Machine, runs_here
from byoc.cpu.running.kernel import load_kernel
from byoc.errors import GraphError
from tests.cpu.support import scales_subnormals
from tests.cpu.test_convolution import CHANNELS, DTYPES, IMAGES, SEEDS, WINDOWS
from tests.cpu.test_export import awkward_network
from tests.cpu.test_views import branches
from tests.support import Network, assert_same, random_inputs
from tests.support.bochs import assemble, run_in_bochs
from tests.support.primitives import every_primitive

pytestmark = pytest.mark.system


def random_convolutions():
    graphs = []

    @settings(max_examples=45)
    @given(
        DTYPES, st.sampled_from(["conv", "depthwise", "dense"]), IMAGES, CHANNELS, CHANNELS, WINDOWS, SEEDS
    )
    def collect(dtype, kind, image, inputs, outputs, window, seed):
        net = Network(dtype, seed, ties=seed % 3 == 0)
        groups = 3 if kind == "conv" and seed % 4 == 1 else 1
        data = net.data(*image, inputs * groups)
        layers = {
            "conv": lambda: net.conv(data, outputs * groups, groups=groups, **window),
            "depthwise": lambda: net.depthwise(data, **window),
            "dense": lambda: net.dense(data, outputs),
        }
        try:
            graphs.append(net.build(layers[kind]()))
        except GraphError:
            assume(False)

    collect()
    return graphs


def tables_on_whole_vectors():
    net = Network("int8")
    return net.build(
        byoc.ops.layers.tanh(net.conv(net.data(1, 9, 9, 8), 72), output=byoc.Quantization(1 / 128, 0))
    )


METHODS = {
    7: "winograd 4x4",
    9: "winograd words",
    10: "bytes.*/2",
    11: "/4",
    12: "stride 2",
    13: "winograd",
    14: "/4",
    15: "stride 2",
}
"""What to run, whatever the cost model prefers, on an image of 17 rows and so many columns."""


def one_convolution_for_each_method():
    for columns, method in METHODS.items():
        net = Network("float32" if columns > 12 else ["int8", "uint8"][columns % 2], columns)
        yield net.build(net.conv(net.data(1, 17, columns, 20), 19, 3, stride=2 if "stride" in method else 1))


def schedules_for_each_method(machine):
    schedules = {}
    for graph, method in zip(one_convolution_for_each_method(), METHODS.values(), strict=True):
        ((name, workload),) = Cpu().generate(plan(graph, []).graph, machine, {}).workloads.items()
        schedules[name] = [next(each for each in workload.candidates if re.search(method, each.dot))]
    return schedules


def unsigned_values_and_both_float_scalings():
    """The layers are large enough to be scaled in floats. Small factors take two multiply-adds."""
    net, rng = Network("int8"), np.random.default_rng(0)
    hidden = net.depthwise(net.conv(net.data(1, 8, 8, 16), 32, activation="relu6"))
    sums = byoc.ops.cast(net.input("sums", (64, 64), "int16"), dtype="int32") * np.int32(61)
    multipliers, shifts = rng.integers(2**30, 2**31, 64, np.int32), np.full(64, -13, np.int32)
    return net.build(net.conv(hidden, 24), byoc.ops.requantize(sums, multipliers, shifts, dtype="int8"))


@pytest.fixture(scope="module")
def everything():
    """All the cases side by side in one graph, its inputs, and the interpreter's outputs."""
    graphs = [
        *random_convolutions(),
        *map(awkward_network, ["int8", "float32"]),
        tables_on_whole_vectors(),
        *one_convolution_for_each_method(),
        unsigned_values_and_both_float_scalings(),
        branches(Network("int8"), 3),
    ]
    cases = [*every_primitive(largest=True), *((graph, random_inputs(graph)) for graph in graphs)]
    inputs, nodes, outputs, arrays, expected = [], [], [], [], []
    for number, (graph, given_arrays) in enumerate(cases):
        planned = plan(graph, []).graph
        inputs += planned.stateless().inputs
        arrays += [*given_arrays, *(each.initial for each in graph.state)]
        nodes += [replace(node, layer=f"case {number}, {node.layer}") for node in planned.nodes]
        outputs += planned.outputs
        expected += byoc.interpret(graph, *given_arrays)
    return byoc.Graph(tuple(inputs), tuple(nodes), tuple(outputs)), arrays, expected


@pytest.mark.parametrize(
    ("cpu", "model", "instruction"),
    [
        ("avx2", "corei7_haswell_4770", "vpmaddwd"),
        ("avx512", "corei7_skylake_x", "zmm"),
        ("avx512-vnni", "tigerlake", "vpdpbusd"),
        ("tigerlake", "tigerlake", "vperm[it]2b"),
        ("znver5", "tigerlake", "vpdpbusd"),
        ("avx-vnni", "tigerlake", r"\{vex\}"),
    ],
)
def test_code_agrees_with_the_interpreter(tmp_path, everything, cpu, model, instruction):
    (graph, inputs, expected), machine = everything, Machine.named(cpu, "x86_64-linux-gnu")
    schedules = schedules_for_each_method(machine)
    generated = Cpu().generate(graph, machine, schedules)
    assert schedules.keys() <= generated.workloads.keys()
    assembly = machine.assembly(generated.source)
    assert re.search(instruction, assembly)
    assert scales_subnormals(generated.source) == (cpu == "znver5")

    def require_expected(results, where):
        for value, got, right in zip(graph.outputs, results, expected, strict=True):
            assert_same(got, right, f"{graph.producer(value)} {where}")

    if runs_here(machine.isa):
        kernel = load_kernel(graph, assemble(tmp_path, "native", assembly).read_bytes(), generated.image, 2)
        require_expected(kernel([array.copy() for array in inputs], Meter()), "on this processor")
    require_expected(
        run_in_bochs(tmp_path, model, assembly, generated.image, inputs, graph.outputs), "in Bochs"
    )
