"""Exported objects drive the NPU's RTL: natively, and on other processors under qemu."""

import dataclasses

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.accelerators.npu import Npu
from byoc.backend import Region
from byoc.cpu import export
from byoc.tflite import serialize_model
from tests.support import Network, assert_same, random_inputs
from tests.support.board import board
from tests.support.litert import litert_outputs
from tests.support.npu import SMALLEST
from tests.support.random_graphs import random_graph
from tests.support.streaming import assert_steps_like_litert, random_steps, streaming
from tests.support.systems import SYSTEMS

MOBILENET = Network().small_mobilenet()


def succeeding(running):
    def run(*inputs):
        status, outputs = running.run(*inputs)
        assert status == 0
        return outputs

    return run


def assert_like_interpreter(running, graph, seeds=(0,)):
    for inputs in (random_inputs(graph, seed) for seed in seeds):
        for got, right in zip(succeeding(running)(*inputs), byoc.interpret(graph, *inputs), strict=True):
            assert_same(got, right)


@pytest.mark.parametrize(
    "triple", [pytest.param(each, marks=[pytest.mark.system] if each else []) for each in SYSTEMS]
)
def test_the_cpu_and_the_npu_take_turns(tmp_path, triple):
    """The NPU's second region has two inputs, of which it made one itself."""
    byoc.export(MOBILENET, tmp_path / "net.o", SMALLEST, keep_on_cpu=["depthwise", "softmax"], triple=triple)
    with board(tmp_path, MOBILENET, SMALLEST, triple) as running:
        for inputs in random_steps(MOBILENET, 2):
            assert_same(*succeeding(running)(*inputs), *litert_outputs(serialize_model(MOBILENET), inputs))
        assert running.launches == 4


@pytest.mark.system
@pytest.mark.parametrize("triple", ["thumbv7em-none-eabihf", "aarch64-linux-gnu"])
def test_a_streaming_model_keeps_its_state_under_qemu(tmp_path, shared_data, triple):
    model = shared_data / "models" / "okay_nabu.tflite"
    graph = byoc.load(model)
    byoc.export(graph, tmp_path / "net.o", SMALLEST, triple=triple)
    with board(tmp_path, graph, SMALLEST, triple) as running:
        assert_steps_like_litert(succeeding(running), model.read_bytes(), random_steps(graph))


@pytest.mark.parametrize("kept", [[], ["scores"], ["window"]])
def test_state_passes_through_the_npu(tmp_path, kept):
    graph = streaming()
    byoc.export(graph, tmp_path / "net.o", SMALLEST, keep_on_cpu=kept)
    with board(tmp_path, graph, SMALLEST) as running:
        assert_steps_like_litert(succeeding(running), serialize_model(graph), random_steps(graph))


class LayerByLayer(Npu):
    name = "npu"

    def export(self, region):
        return [launch for match in region.matches for launch in Npu.export(self, Region.of(region, [match]))]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.system) for n in range(2, 16))])
def test_random_graphs_cut_at_random(tmp_path, seed):
    graph, rng = random_graph(seed, SMALLEST, length=6), np.random.default_rng(seed)
    layers = [row.name for row in byoc.explain(graph)]
    kept = [layer for layer in layers[1:] if rng.random() < 0.3]
    npu = LayerByLayer(**SMALLEST.parameters) if seed % 2 else SMALLEST
    byoc.export(graph, tmp_path / "net.o", npu, keep_on_cpu=kept)
    with board(tmp_path, graph, SMALLEST) as running:
        assert_like_interpreter(running, graph)
        assert running.launches


def test_outputs_may_be_inputs_constants_repeats_and_parameters(tmp_path):
    builder = ops.Builder()
    data, floor = builder.input("data", [3, 7], "int8"), builder.parameter("floor", np.zeros((3, 7), "int8"))
    raised = ops.maximum(data, floor)
    graph = builder.build(raised, data, builder.constant(np.int16([1, 2, 3])), raised, floor)
    program, (array,) = byoc.compile(graph, SMALLEST), random_inputs(graph)
    program.set(floor=np.full((3, 7), 9, "int8"))
    export(program, tmp_path / "net.o")
    with board(tmp_path, graph, SMALLEST) as running:
        for got, right in zip(succeeding(running)(array), program.run(array), strict=True):
            assert_same(got, right)
        assert running.launches == 1


def test_each_region_of_the_cpu_has_statuses_of_its_own(tmp_path):
    builder = ops.Builder()
    first, second = (builder.input(name, [2], "int32") for name in "ab")
    rows = ops.embedding_lookup(builder.constant(np.eye(4, dtype=np.int8)), first, name="early")
    graph = builder.build(ops.embedding_lookup(ops.transpose(rows, axes=(1, 0)), second, name="late"))
    header = byoc.export(graph, tmp_path / "net.o", SMALLEST).read_text()
    with board(tmp_path, graph, SMALLEST) as running:
        for layer, indices in {"early": [[0, 4], [0, 0]], "late": [[0, 0], [0, 4]]}.items():
            status, _ = running.run(*np.int32(indices))
            assert f'case {status}: return "layer \\042{layer}\\042' in header


class Garbled(Npu):
    name = "npu"

    def image(self, region):
        image = super().image(region)
        return dataclasses.replace(image, stream=bytes(len(image.stream)))


def test_a_fault_is_a_status_and_leaves_the_npu_ready(tmp_path):
    byoc.export(MOBILENET, tmp_path / "net.o", Garbled(**SMALLEST.parameters))
    with board(tmp_path, MOBILENET, SMALLEST) as running:
        for _ in range(2):
            assert running.run(*random_inputs(MOBILENET))[0] == running.macros["NPU_COMMAND_FAULT"]


def test_an_npu_with_other_lanes_is_refused(tmp_path):
    byoc.export(MOBILENET, tmp_path / "net.o", Npu(lanes=8, sram_kib=32))
    with board(tmp_path, MOBILENET, SMALLEST) as running:
        assert running.run(*random_inputs(MOBILENET))[0] == running.macros["NPU_WRONG_LANES"]


def test_hardware_that_will_not_stop_does_not_hang_the_caller(tmp_path):
    """These registers change only in a hook, so the driver never sees its cancelling take effect."""
    byoc.export(MOBILENET, tmp_path / "net.o", SMALLEST)
    with board(tmp_path, MOBILENET, SMALLEST) as running:
        running.gives_up = True
        statuses = [running.run(*random_inputs(MOBILENET))[0] for _ in range(2)]
        assert statuses == [running.macros["NPU_STUCK"], running.macros["NPU_BUSY"]]


def test_an_address_past_32_bits_is_a_status(tmp_path):
    """A position-independent program lies that high, and this one has no address hook."""
    byoc.export(MOBILENET, tmp_path / "net.o", SMALLEST)
    with board(tmp_path, MOBILENET, SMALLEST, address_hook=False) as running:
        assert running.run(*random_inputs(MOBILENET))[0] == running.macros["NPU_UNREACHABLE"]
        assert running.launches == 0
