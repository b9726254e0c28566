"""examples/soc: a C program and an exported object, on a core and the NPU that share one memory."""

import subprocess
import sys

import pytest

import byoc
from byoc.ir import int8
from byoc.ops import layers
from byoc.rtl.lint import lint
from byoc.tflite import write_model
from examples.soc import run as example
from tests.support import Network, assert_same, placement, random_inputs
from tests.support.board import macros
from tests.support.litert import litert_outputs
from tests.support.npu import SMALLEST

pytestmark = pytest.mark.system
BOOT_ADDRESSES = [0, 0x40000F00]


def export(graph, folder, **options):
    return byoc.export(
        graph, folder / "net.o", SMALLEST, triple="riscv32-none-elf", rtl=folder / "rtl", **options
    )


def boot(folder, graph, data, address=0, **options):
    rom = example.link(folder, address, **options)
    return example.boot(example.soc(folder, SMALLEST, address), rom, address, data, graph.outputs[0])


def assert_boots(folder, model, is_timed=True, **options):
    """Returns the layers that were the CPU's."""
    graph = byoc.load(model)
    (data,) = random_inputs(graph)
    program = byoc.compile(graph, [SMALLEST, "riscv"], **options)
    program.run(data)
    export(graph, folder, **options)
    for address in BOOT_ADDRESSES:
        result = boot(folder, graph, data, address)
        assert result.status == 0
        assert_same(result.output, *litert_outputs(model.read_bytes(), [data]))
        print(f"{model.name}: {result.cycles:,} cycles on the SoC, {program.profile.cycles:,} counted")
        assert not is_timed or result.cycles == pytest.approx(program.profile.cycles, rel=0.05)
    return [layer for layer, target in placement(program).items() if target == "riscv"]


def test_the_keyword_model(tmp_path, shared_data):
    assert assert_boots(tmp_path, shared_data / "models" / "kws_ref_model.tflite") == []


def test_a_resnet_with_its_adds_on_the_cpu(tmp_path, shared_data):
    model = shared_data / "models" / "pretrainedResnet_quant.tflite"
    assert len(assert_boots(tmp_path, model, keep_on_cpu=["*add*/add"])) == 3


def test_a_model_that_takes_and_gives_floats(tmp_path):
    """Its cycles, most of them in soft floats, vary too much between builds. docs/firmware.md says more."""
    net = Network()
    image = layers.quantize(net.input("image", (1, 16, 16, 3), "float32"), dtype=int8, output=net.quant())
    write_model(net.build(layers.dequantize(net.mean(net.conv(image, 24, 3)))), tmp_path / "net.tflite")
    assert len(assert_boots(tmp_path, tmp_path / "net.tflite", is_timed=False)) == 2


def test_a_wait_hook_can_give_up_and_the_next_run_is_right(tmp_path):
    graph = Network().small_mobilenet()
    (data,) = random_inputs(graph)
    statuses = macros(export(graph, tmp_path))
    impatient = """
        static int give_up(void *polls) { return ++*(int *)polls > 10; }

        int main(void) {
            int polls = 0;
            byoc_device hasty = {.registers = NPU, .context = &polls, .wait = give_up};
            int first = net_run((void *)mailbox.input, (void *)mailbox.output, workspace, &hasty);
            int second = net_run((void *)mailbox.input, (void *)mailbox.output, workspace, &npu);
            mailbox.status = 100 * first + second;
            mailbox.done = 1;
        }
    """
    (tmp_path / "main.c").write_text((example.HERE / "main.c").read_text().split("int main")[0] + impatient)
    result = boot(tmp_path, graph, data, main=tmp_path / "main.c")
    assert divmod(result.status, 100) == (statuses["NPU_CANCELLED"], 0)
    assert_same(result.output, *byoc.interpret(graph, data))


def test_the_soc_and_the_exported_npu_are_clean(tmp_path):
    export(Network().small_mobilenet(), tmp_path)
    assert lint(example.soc(tmp_path, SMALLEST)) == ""


def test_the_script(tmp_path):
    write_model(Network().small_mobilenet(), tmp_path / "net.tflite")
    options = "-p", "lanes=4", "-p", "sram_kib=32", "--keep-on-cpu=softmax", "--boot-address=0x100"
    command = [sys.executable, example.HERE / "run.py", tmp_path / "net.tflite", *options]
    assert "status 0, and the same output" in subprocess.check_output(command, text=True)
