import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.errors import HardwareError, TargetError
from byoc.explore.check import check
from byoc.rtl.building.toolchain import toolchain
from tests.support import assert_same, random_inputs
from tests.support.tvm import tvm_adder


@pytest.fixture
def adder(shared_data):
    return tvm_adder(shared_data, 4)


def build(folder, source, *libraries):
    """A library with the functions in `source`. Any others are those of `libraries`."""
    headers = "".join(f"#include <{name}.h>\n" for name in ("signal", "stdio", "stdlib", "unistd"))
    (folder / "changed.c").write_text(headers + source)
    done = toolchain().compiler.run(
        *("-shared", "-fPIC", "-xc", "changed.c", "-xnone", "-Wl,--no-as-needed,--allow-shlib-undefined"),
        *(*libraries, "-o", "changed.so"),
        cwd=folder,
    )
    assert not done.returncode, done.stdout
    return folder / "changed.so"


def target(library, lanes=4):
    return byoc.target("tvm-verilator", library=library, lanes=lanes)


def additions(shape):
    builder = byoc.Builder()
    data = builder.input("x", shape, np.int32)
    biased = ops.bias_add(data, np.arange(shape[-1], dtype=np.int32), name="bias")
    return builder.build(ops.add(biased, data, name="sum"))


def cycles_of_a_right_run(program, graph):
    inputs = random_inputs(graph)
    assert_same(program.run(*inputs)[0], byoc.interpret(graph, *inputs)[0])
    rows = program.profile.to_dict()["layers"]
    assert {row["target"] for row in rows} == {"tvm-verilator"}
    return [row["cycles"] for row in rows]


@pytest.mark.parametrize(("shape", "cycles"), [((1, 3, 3, 5), [18, 12]), ((30_001, 3), [30_001, 22_501])])
def test_tails_are_kept_and_each_run_counts_only_its_own_cycles(adder, shape, cycles):
    graph = additions(shape)
    program = byoc.compile(graph, [target(adder)])
    assert cycles_of_a_right_run(program, graph) == cycles_of_a_right_run(program, graph) == cycles
    assert program.profile.bytes_read is None


def test_a_counter_that_wraps(adder, tmp_path):
    reset = """void VerilatorWrite(void*, int, int, int);
        void VerilatorReset(void* device, int cycles) { VerilatorWrite(device, 0, 0, -5); }"""
    graph = additions((1, 3, 3, 5))
    program = byoc.compile(graph, [target(build(tmp_path, reset, adder))])
    assert cycles_of_a_right_run(program, graph) == [18, 12]


def test_programs_in_several_threads_share_a_library(adder):
    def cycles(rows):
        graph = additions((rows, 4))
        return cycles_of_a_right_run(byoc.compile(graph, [target(adder)]), graph)

    sizes = range(20_000, 20_004)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(cycles, sizes)) == [[rows, rows] for rows in sizes]


def test_it_passes_its_check(adder):
    assert check(target(adder), cases=30).cases == {"bias_add": 30, "add": 30}


def test_the_wrong_number_of_lanes_is_refused_even_after_a_rebuild(adder, shared_data, tmp_path):
    graph, library = additions((5,)), shutil.copy(adder, tmp_path)
    before = byoc.compile(graph, [target(library)])
    shutil.move(shutil.copy(tvm_adder(shared_data, 32), tmp_path / "new.so"), library)
    with pytest.raises(TargetError, match="adds 32 lanes at a time, not 4; give lanes=32"):
        byoc.compile(graph, [target(library)])
    assert cycles_of_a_right_run(before, graph) == [2, 2]


def test_a_file_that_is_no_such_library(tmp_path):
    (tmp_path / "text.so").write_text("hello")
    for library, message in [
        (tmp_path / "none.so", "there is no library"),
        (tmp_path / "text.so", "cannot load"),
        (build(tmp_path, "int other;"), "has no function VerilatorAlloc"),
    ]:
        with pytest.raises(TargetError, match=message):
            byoc.compile(additions((5,)), [target(library)])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__attribute__((constructor)) void start() { abort(); }", r"while it loads \(Aborted\)$"),
        ("void VerilatorAlloc() { raise(SIGSEGV); }", r"in VerilatorAlloc while it loads \(Segmentation"),
        ("void VerilatorRun() { exit(0); }", r"in verilator_add while its lanes are counted \(exit status 0"),
        (
            'void verilator_bias_add() { printf("no room"); abort(); }',
            r"in verilator_bias_add for layer .bias. \(Aborted\)\nno room$",
        ),
    ],
)
def test_a_library_that_ends_its_process_raises(adder, tmp_path, source, message):
    with pytest.raises(HardwareError, match=f"changed.so ended its process {message}"):
        byoc.compile(additions((5,)), [target(build(tmp_path, source, adder))]).run(np.zeros(5, np.int32))


def test_ctrl_c_stops_a_library_that_hangs_and_the_next_run_works(adder, tmp_path, capsys):
    hang = tmp_path / "hang"
    source = f"""void VerilatorReset() {{ puts("reset"); while (!access("{hang}", F_OK)) sleep(1); }}"""
    graph = additions((5,))
    program = byoc.compile(graph, [target(build(tmp_path, source, adder))])
    hang.touch()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        program.run(np.zeros(5, np.int32))
    hang.unlink()
    assert cycles_of_a_right_run(program, graph) == [2, 2]
    printed = capsys.readouterr()
    assert (printed.out, set(printed.err.split())) == ("", {"reset"})


@pytest.mark.parametrize(("lanes", "cycles"), [(4, 1_260_923), (32, 157_616)])
def test_mobilenet_v1(shared_data, lanes, cycles):
    graph = byoc.load(shared_data / "models" / "mobilenet_v1_1.0_224_quant.tflite")
    program = byoc.compile(graph, [target(tvm_adder(shared_data, lanes), lanes)])
    assert program.run(shared_data / "images" / "elephant-299.jpg")[0].argmax() == 387
    assert program.profile.compute_cycles == cycles
