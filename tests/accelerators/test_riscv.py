"""The host as RTL. All tests share one build of VexRiscv, and the system tests one of PicoRV32."""

import importlib.util
import json
import re

import numpy as np
import pytest

import byoc
from byoc import ops, rtl
from byoc.accelerators.riscv import Riscv
from byoc.backend import Meter
from byoc.cpu.machine import Machine
from byoc.errors import HardwareError, InputError, TargetError, ToolError
from byoc.rtl.running import native
from byoc.runtime import MismatchError
from byoc.tflite import serialize_model
from tests.support import Network, assert_same, placement, random_inputs, run_like_interpreter
from tests.support.cli import run_cli
from tests.support.litert import litert_outputs
from tests.support.numpy_statement import graph_of
from tests.support.primitives import every_primitive
from tests.support.targets import python_target
from tests.test_docs import ROOT, blocks


def small_model(dtype="int8"):
    net = Network(dtype)
    stem = net.conv(net.data(1, 6, 7, 3), 5, 3, activation="relu6", name="stem")
    block = net.add(stem, net.conv(net.depthwise(stem, name="spatial"), 5, name="mix"), name="sum")
    flat = ops.reshape(block, shape=(1, 210), name="flat")
    return net.build(net.softmax(net.dense(flat, 4, name="head"), name="scores"))


def cycles_by_layer(program):
    return {row.name: row.cycles for row in program.profile.layers}


def test_each_layer_is_charged_its_own_cycles_and_a_second_run_the_same():
    program = run_like_interpreter(small_model(), ["riscv"])
    profile, cycles = program.profile, cycles_by_layer(program)
    assert set(placement(program).values()) == {"riscv"}
    assert profile.is_whole and profile.host_cycles == profile.cycles == sum(cycles.values())
    assert cycles.pop("flat") == 0 and min(cycles.values()) > 500
    # A product takes two instructions, and the core runs at most one a cycle.
    assert all(row.cycles > 2 * row.macs for row in profile.layers if row.macs)
    program.run(*random_inputs(program.graph))
    assert program.profile == profile


def test_the_cycles_are_the_clocks(monkeypatch):
    clocks, close = [], native.Simulation.close
    monkeypatch.setattr(native.Simulation, "close", lambda self: (clocks.append(self.cycles), close(self)))
    program = run_like_interpreter(small_model(), ["riscv"])
    assert 0 <= clocks[-1] - program.profile.cycles <= 16  # A design is watched for a while after its work.


def test_a_slower_memory_costs_cycles_and_is_stated():
    fast, slow = (run_like_interpreter(small_model(), [Riscv(memory_latency=n)]).profile for n in (1, 20))
    assert slow.cycles > 1.1 * fast.cycles
    assert slow.targets[0].assumptions["memory.latency"] == 20


def test_the_command_splits_the_cycles_between_host_and_accelerator(tmp_path, capsys):
    (model := tmp_path / "net.tflite").write_bytes(serialize_model(small_model()))
    command = ["run", model, "-t", "vadd", "-t", "riscv"]
    finished = run_cli(capsys, *command, "--clock", "50")
    summary = (
        r"([\d,]+) cycles, or .* at 50 MHz, for the whole inference: ([\d,]+) on the host .* and ([\d,]+) on"
    )
    total, host, accelerator = (int(n.replace(",", "")) for n in re.search(summary, finished.out).groups())
    assert total == host + accelerator and host and accelerator
    assert "memory_latency=1" in finished.out and "equals the CPU's" in finished.out
    kept = json.loads(run_cli(capsys, *command, "--keep-on-cpu", "*", "--json").out)["profile"]
    assert kept["accelerator_cycles"] == 0 and kept["host_cycles"] == kept["cycles"]


def test_a_saved_program_keeps_its_host_unless_given_another(tmp_path):
    program = run_like_interpreter(small_model(), [Riscv(memory_latency=3)])
    program.save(tmp_path / "net.byoc")
    loaded = byoc.load_program(tmp_path / "net.byoc", threads=1)
    loaded.run(*random_inputs(loaded.graph))
    assert loaded.profile == program.profile
    assert byoc.load_program(tmp_path / "net.byoc", ["cpu"]).host.name == "cpu"
    with pytest.raises(TargetError, match=r"saved with riscv\(memory_latency=3\)"):
        byoc.load_program(tmp_path / "net.byoc", ["riscv"])


def test_verify_checks_the_host_against_the_cpu():
    class Faulty(Riscv):
        def compile(self, region):
            kernel = super().compile(region)
            return lambda inputs, meter: [each ^ 1 for each in kernel(inputs, meter)]

    builder = ops.Builder()
    graph = builder.build(ops.negate(builder.input("x", [3], "int32"), name="minus"))
    with pytest.raises(MismatchError, match=r'layer "minus" .* on faulty differs from the CPU'):
        byoc.compile(graph, [Faulty()]).verify(np.int32([1, 2, 3]))


def test_verify_does_not_blame_the_host_for_how_a_float_rounds():
    """The core has no fused multiply-add, so some exponentials differ in their last bit."""
    builder, data = ops.Builder(), np.linspace(0, 1, 40, dtype=np.float32)
    exponential = ops.exp(builder.input("x", [40]), name="exp")
    graph = builder.build(ops.cast(ops.multiply(exponential, np.float32(2**24), name="up"), dtype="int32"))
    (got,), (cpu,) = byoc.compile(graph, ["riscv"]).verify(data).outputs, byoc.compile(graph).run(data)
    np.testing.assert_allclose(got, cpu, rtol=1e-6)
    assert (got != cpu).any() or Machine.named().isa.name == "portable"


def test_a_failure_in_the_firmware_names_its_layer_and_value():
    data, good, bad = np.int32([5, 6, 7]), np.int32([2]), np.int32([41])
    graph = graph_of(lambda x, i, j: ops.gather(x, j, name="second") + ops.gather(x, i), data, good, bad)
    with pytest.raises(InputError, match=r'layer "second": .*41'):
        byoc.compile(graph, ["riscv"]).run(data, good, bad)


def test_a_python_operator_is_refused_since_its_cycles_cannot_be_counted():
    @ops.operator(infer=lambda data: data)
    def twice(data):
        return 2 * data

    with pytest.raises(TargetError, match="target riscv cannot run twice"):
        byoc.compile(graph_of(twice, np.int32([1])), ["riscv"])


def test_a_long_run_tells_the_time_left(monkeypatch):
    monkeypatch.setattr(native, "_SLICE_MS", 1)
    seconds = iter(range(10**9))
    monkeypatch.setattr("byoc.accelerators.riscv.driver.monotonic", lambda: next(seconds))
    net, lines = Network(), []
    program = byoc.compile(net.build(net.conv(net.conv(net.data(1, 12, 12, 8), 8), 16, 3)), ["riscv"])
    program.execute(random_inputs(program.graph), Meter(on_progress=lines.append))
    assert any(re.match(r"riscv: \d+% of the region, about \d+ s left, layer", line) for line in lines)
    assert not any(": 0%" in line and "left" in line for line in lines)


@pytest.mark.parametrize("package", ["ziglang", "pythondata_cpu_vexriscv"])
def test_without_the_extra_the_error_gives_the_command(monkeypatch, package):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == package else find(name))
    with pytest.raises(ToolError, match=r"pip install 'byoc-rtl\[riscv\]'"):
        byoc.compile(small_model(), ["riscv"])


@pytest.mark.system
def test_a_core_that_traps_gives_no_result():
    class Compressed(Riscv):
        instruction_set = "rv32imc"

    with pytest.raises(HardwareError, match="is it a core for rv32imc"):
        run_like_interpreter(small_model(), [Compressed()])


@pytest.mark.system
def test_stalls_another_reset_address_and_no_multiplier():
    class High(Riscv):
        instruction_set = "rv32i"
        reset_address = 0x4000_0000

    with rtl.conditions(stalls=0.3, strict=True):
        run_like_interpreter(small_model(), [High()])


@pytest.mark.system
def test_the_manuals_own_core(tmp_path, shared_data):
    (tmp_path / "picorv32.v").symlink_to(shared_data.parent / "rtl" / "picorv32" / "picorv32.v")
    source = next(each for each in blocks(ROOT / "docs" / "riscv.md", "python") if "picorv32" in each)
    (tmp_path / "pico.py").write_text(source)
    for dtype in ("int8", "float32"):
        pico, vex = (run_like_interpreter(small_model(dtype), [t]) for t in (tmp_path / "pico.py", "riscv"))
        assert pico.profile.is_whole and pico.profile.host == "pico"
        # It takes three cycles or more for each instruction.
        assert pico.profile.cycles > 2 * vex.profile.cycles


@pytest.mark.system
def test_a_real_model_beside_the_npu_gives_litert_s_outputs(shared_data):
    path = shared_data / "models" / "kws_ref_model.tflite"
    graph = byoc.load(path)
    inputs, totals = random_inputs(graph), []
    for targets in (["npu", "riscv"], ["riscv"]):
        program = byoc.compile(graph, targets)
        assert_same(program.run(*inputs)[0], litert_outputs(path.read_bytes(), inputs)[0])
        totals.append(program.profile.cycles)
    assert 10 * totals[0] < totals[1] < 5 * program.profile.macs


def test_any_accelerator_may_stand_before_it():
    program = run_like_interpreter(small_model(), [python_target("toy", ops.dense)(), "riscv"])
    assert placement(program)["head"] == "toy+riscv"
    assert program.profile.is_whole and program.profile.accelerator_cycles == 4


@pytest.mark.system
def test_every_primitive_agrees_with_the_interpreter():
    for graph, arrays in every_primitive():
        run_like_interpreter(graph, ["riscv"], arrays)
