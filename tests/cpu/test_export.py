import ctypes
import subprocess

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.cpu import Cpu, export
from byoc.cpu.machine import Machine
from byoc.errors import InputError, TargetError, ToolError
from byoc.passes import apply_passes
from byoc.tflite import serialize_model
from tests.support import Network, assert_same, random_inputs
from tests.support.cli import run_cli

MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "net.h"

int main(void) {
    static INPUT input[NET_INPUT0_COUNT];
    static OUTPUT output[NET_OUTPUT0_COUNT];
    char *workspace = (char *)malloc(NET_WORKSPACE_BYTES + 1);
    if (fread(input, sizeof input, 1, stdin) != 1) return 9;
    int status = net_run(input, output, workspace + 1);
    fputs(status ? net_error(status) : NET_INPUT0_NAME, stderr);
    fwrite(output, sizeof output, 1, stdout);
    return status;
}
"""


def run_c(folder, graph, data, library="net.o", compiler=("cc",), launcher=()):
    types = [{"float32": "float"}.get(v.dtype.name, f"{v.dtype}_t") for v in (*graph.inputs, *graph.outputs)]
    (folder / "main.c").write_text(MAIN)
    flags = ["-Wall", "-Werror", "-std=c99", f"-DINPUT={types[0]}", f"-DOUTPUT={types[1]}"]
    subprocess.run([*compiler, *flags, "main.c", folder / library, "-o", "main"], cwd=folder, check=True)
    return subprocess.run([*launcher, folder / "main"], input=data.tobytes(), capture_output=True)


def assert_c_agrees(folder, graph, **options):
    (data,) = random_inputs(graph)
    (expected,) = byoc.interpret(graph, data)
    finished = run_c(folder, graph, data, **options)
    assert finished.returncode == 0, finished.stderr
    assert_same(np.frombuffer(finished.stdout, expected.dtype).reshape(expected.shape), expected)


@pytest.mark.parametrize("library", ["net.o", "net.so"])
def test_a_c_program_links_against_an_export(tmp_path, capsys, library):
    graph = Network("uint8").small_mobilenet()
    (tmp_path / "model.tflite").write_bytes(serialize_model(graph))
    assert run_cli(capsys, "export", tmp_path / "model.tflite", tmp_path / library).status == 0
    assert_c_agrees(tmp_path, graph, library=library)


def test_names_stay_text_and_failures_have_messages(tmp_path):
    name = '*/ "\\\n#error ??/ é'
    builder = ops.Builder()
    table = np.arange(12, dtype=np.float32).reshape(4, 3)
    graph = builder.build(
        ops.embedding_lookup(builder.constant(table), builder.input(name, [2], "int32"), name="rows")
    )
    export(byoc.compile(graph), tmp_path / "net.o")
    assert run_c(tmp_path, graph, np.int32([3, 0])).stderr.decode() == name
    failed = run_c(tmp_path, graph, np.int32([3, 4]))
    assert failed.returncode == 1
    assert failed.stderr.startswith(b'layer "rows": ')


def test_parameters_are_exported_as_they_are_now(tmp_path):
    builder = ops.Builder()
    program = byoc.compile(
        builder.build(builder.input("x", [3]) + builder.parameter("offset", np.zeros(3, "f4")))
    )
    program.set(offset=np.float32([1, 2, 3]))
    export(program, tmp_path / "lib2 nets.so")
    data, result, workspace = np.ones(3, "f4"), np.empty(3, "f4"), np.empty(4096, "u1")
    run = ctypes.CDLL(tmp_path / "lib2 nets.so").model_2_nets_run
    assert run(data.ctypes, result.ctypes, workspace.ctypes) == 0
    assert result.tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("file", "options", "error", "message"),
    [
        ("net.c", {}, InputError, r"ends in \.o, \.so"),
        ("net.o", {"name": "a;b"}, InputError, "C identifier"),
        ("net.o", {"cpu": "neon", "triple": "x86_64-linux-gnu"}, TargetError, "cpu must be one of .*avx2"),
        ("net.o", {"triple": "riscv64-linux-gnu"}, TargetError, "x86_64 and aarch64"),
        ("net.o", {"triple": 'x86_64-linux"'}, TargetError, "x86_64 and aarch64"),
        ("net.so", {"linker": "no-such-cc"}, ToolError, "cannot start the linker"),
        ("net.so", {"linker": "false"}, ToolError, "could not link net.so"),
        ("missing/net.o", {}, InputError, "cannot write"),
    ],
)
def test_refusals_leave_no_file(tmp_path, file, options, error, message):
    builder = ops.Builder()
    with pytest.raises(error, match=message):
        export(byoc.compile(builder.build(-builder.input("x", [3]))), tmp_path / file, **options)
    assert not list(tmp_path.iterdir())


def awkward_network(dtype):
    net = Network(dtype)
    stem = net.conv(net.data(2, 19, 23, 3), 35, 3, stride=2, activation="relu6")
    wide = net.depthwise(net.depthwise(net.conv(stem, 66), 5, dilation=2))
    block = net.add(stem, net.conv(wide, 35, 3))
    pooled = ops.layers.average_pool(net.depthwise(block, stride=2), size=3, padding="same")
    return net.build(
        net.dense(net.conv(ops.layers.max_pool(pooled, size=2), 21, groups=7), 50, keep_dims=True)
    )


@pytest.mark.system
@pytest.mark.parametrize("cpu", ["neon-dot", "neon", "portable"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "float32"])
def test_aarch64_code_under_qemu(tmp_path, cpu, dtype):
    run_on_aarch64(tmp_path, awkward_network(dtype), cpu)


@pytest.mark.system
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_views_and_folded_lanes_under_qemu(tmp_path, dtype):
    net = Network(dtype)
    data = net.conv(net.data(1, 9, 8, 16), 48)
    left = net.conv(data[..., 16:], 32, 3)
    joined = ops.layers.concatenate(left, net.depthwise(data[..., :32], output=left.type.quant), axis=3)
    graph, machine = net.build(net.conv(joined, 2)), Machine.named("neon-dot", "aarch64-linux-gnu")
    *_, last = Cpu().generate(apply_passes(graph), machine, {}).workloads.values()
    assert last.candidates[0].dot.endswith("/2")
    run_on_aarch64(tmp_path, graph, "neon-dot")


@pytest.mark.system
def test_tables_under_qemu(tmp_path):
    builder, table = ops.Builder(), np.random.default_rng(0).permutation(256).astype(np.int8)
    run_on_aarch64(tmp_path, builder.build(ops.lookup(builder.input("x", [5000], "int8"), table)), "neon")


@pytest.mark.system
@pytest.mark.parametrize("cpu", ["cortex-a76", "cortex-a53"])
@pytest.mark.parametrize("model", ["mobilenet_v1_0.25_128_quant", "pretrainedResnet_quant", "vww_96_float"])
def test_real_models_under_qemu(tmp_path, shared_data, cpu, model):
    run_on_aarch64(tmp_path, byoc.load(shared_data / "models" / f"{model}.tflite"), cpu)


def run_on_aarch64(folder, graph, cpu):
    export(byoc.compile(graph), folder / "net.o", cpu=cpu, triple="aarch64-linux-gnu")
    # A Cortex-A53 has no dot products, so that code for it cannot get away with using one.
    launcher = ["qemu-aarch64", "-cpu", "cortex-a76" if cpu in ("neon-dot", "cortex-a76") else "cortex-a53"]
    assert_c_agrees(folder, graph, compiler=["aarch64-linux-gnu-gcc", "-static"], launcher=launcher)
