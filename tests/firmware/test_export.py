"""`byoc export` with targets: its files, its symbols and its refusals. Nothing here is simulated."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import byoc
from byoc import ops, rtl
from byoc.accelerators.npu import Npu
from byoc.accelerators.npu.isa import Register
from byoc.backend import Bits, Block
from byoc.errors import ModelError, TargetError
from byoc.files import shipped
from byoc.tflite import write_model
from tests.support import Network
from tests.support.cli import run_cli
from tests.support.npu import SMALLEST
from tests.support.primitives import every_primitive
from tests.support.streaming import streaming

MOBILENET = Network().small_mobilenet()
TRIPLES = ["riscv32-none-elf", "thumbv6m-none-eabi", "thumbv8.1m.main-none-eabihf", "aarch64-none-elf"]
COMMAND = "export net.tflite net.o -t npu -p lanes=4 -p sram_kib=32 --triple riscv32-none-elf --rtl rtl"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(MOBILENET, "net.tflite")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def symbols(*options):
    return set(subprocess.check_output(["nm", "-j", *options, "net.o"], text=True).split())


def test_the_command_builds_no_rtl_and_says_what_runs_where(capsys, monkeypatch):
    monkeypatch.delattr(rtl.Design, "build")
    finished = run_cli(capsys, *COMMAND.split(), "--keep-on-cpu", "soft*")
    assert finished.status == 0 and "in 1 region, with 1 layer left on the CPU" in finished.out
    assert "const byoc_device *to_npu);" in Path("net.h").read_text()


def test_the_rtl_has_its_parameters_its_list_and_its_registers():
    byoc.export(MOBILENET, "net.o", SMALLEST, rtl="out/rtl")
    listed = rtl.Design("npu.f", root=Path("out/rtl").resolve()).files
    assert [file.name for file in listed] == [file.name for file in SMALLEST.design().files]
    assert {file.parent for file in listed} == {Path("out/rtl").resolve()}
    for name, number in SMALLEST.config.parameters.items():
        assert f"parameter int {name} = {number}" in Path("out/rtl/npu.sv").read_text()
    facts = ["NPU_LANES == 4", f"NPU_REGISTER_STOP == {Register.STOP:d}", "NPU_STATUS_FAULT(0x42) == 4"]
    Path("facts.c").write_text(
        '#include "out/rtl/npu_registers.h"\n' + "".join(f'_Static_assert({each}, "");' for each in facts)
    )
    subprocess.run(["cc", "-Wall", "-Werror", "-c", "facts.c"], check=True)


def test_two_models_link_into_one_program():
    for name, graph in {"first": MOBILENET, "second": streaming()}.items():
        byoc.export(graph, f"{name}.o", SMALLEST, keep_on_cpu=graph.nodes[-1].layer)
    Path("main.c").write_text('#include "first.h"\n#include "second.h"\nint main(void) { return 0; }')
    subprocess.run(["cc", "-Wall", "-Werror", "-std=c99", "main.c", "first.o", "second.o"], check=True)


def test_a_target_with_no_layers_adds_no_argument():
    builder = ops.Builder()
    header = byoc.export(builder.build(-builder.input("x", [3])), "net.o", ["vadd", SMALLEST])
    assert "byoc_device" not in header.read_text()


@pytest.mark.parametrize("triple", TRIPLES)
def test_an_offloaded_model_needs_no_symbol_and_no_writable_data(triple):
    byoc.export(streaming(), "net.o", SMALLEST, triple=triple)
    assert symbols("--undefined-only") == set()
    assert symbols("--extern-only") == {"net_run", "net_reset"}
    assert subprocess.check_output(["size", "net.o"], text=True).splitlines()[1].split()[1:3] == ["0", "0"]


@pytest.mark.system
@pytest.mark.parametrize("triple", TRIPLES[:2])
def test_the_cpus_layers_call_only_what_the_manual_lists(triple):
    called = set()
    for graph, _ in every_primitive():
        byoc.export(graph, "net.o", triple=triple)
        called |= symbols("--undefined-only")
    arithmetic = {
        name for name in called if name.startswith("__") and "mem" not in name and "atomic" not in name
    }
    assert called - arithmetic == {"floorf", "roundf", "sqrtf", "floor"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-t vadd", 'target vadd takes layer "stem", but its driver is Python'),
        ("-t npu -t vadd --rtl rtl", "target vadd has no RTL to write"),
        ("--rtl rtl", "no RTL to write without an accelerator"),
        ("-t npu -t riscv", "give its triple"),
        ("-t npu -p lanes=5", "lanes"),
        ("-t npu --keep-on-cpu nothing", "nothing"),
        ("-t npu --rtl net.tflite", "cannot make the folder net.tflite: it is a file"),
        (f"-t npu --rtl {shipped('hw', 'npu')}", "also reads or writes that file"),
        ("-t cpu --records r.jsonl", "-p records=FILE"),
    ],
)
def test_refusals_write_nothing(capsys, arguments, message):
    before = contents()
    finished = run_cli(capsys, "export", "net.tflite", "net.o", *arguments.split())
    assert finished.status == 2 and message in finished.err
    assert contents() == before


@pytest.mark.parametrize("file", ["rtl/npu.sv", "rtl/npu.f", "rtl/npu_registers.h"])
def test_the_rtl_replaces_only_byocs_own_files(capsys, file):
    assert [run_cli(capsys, *COMMAND.split()).status for _ in range(2)] == [0, 0]
    Path(file).write_text("mine")
    before = contents()
    finished = run_cli(capsys, *COMMAND.replace("lanes=4", "lanes=8").split())
    assert finished.status == 2 and "byoc did not write it" in finished.err
    assert contents() == before


def test_a_program_is_not_taken_for_a_graph():
    builder = ops.Builder()
    with pytest.raises(ModelError, match=r"byoc\.cpu\.export takes a compiled program"):
        byoc.export(byoc.compile(builder.build(builder.input("x", [3]))), "net.o")


def starting_with(*writes):
    return lambda launch, region: [replace(launch, start=[*writes, *launch.start])]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda launch, region: [], "no launch writes"),
        (lambda launch, region: [replace(launch, done=Bits(2, 1, 1))], "multiple of 4 bytes, not at 0x2"),
        (
            lambda launch, region: [replace(launch, start=[(0, Block(inputs={region.outputs[0]: 0}))])],
            "which no launch before it has written",
        ),
        (starting_with((0, 2**32)), "too few for 0x100000000"),
        (starting_with((0, Block(data=b"a", scratch_bytes=1))), "just one of"),
        (starting_with((0, Block(data=b"a", alignment=24))), "power of two"),
        (starting_with((0, Block(scratch_bytes=1, alignment=128))), "only a block of data"),
    ],
)
def test_a_wrong_launch_is_explained(spoil, message):
    class Spoilt(Npu):
        def export(self, region):
            return spoil(*Npu.export(self, region), region)

    with pytest.raises(TargetError, match=f"target spoilt cannot be exported: .*{message}"):
        byoc.export(streaming(), "net.o", Spoilt(**SMALLEST.parameters))
