from pathlib import Path

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.errors import TargetError
from byoc.explore.check import check
from byoc.rtl.building.toolchain import toolchain
from tests.support import assert_same, random_inputs


def build(folder, lanes, *flags):
    source, library = Path(__file__).with_name("tvm_library.c"), folder / "lib adder.so"
    done = toolchain().compiler.run(
        "-xc", "-O2", "-shared", "-fPIC", f"-DLANES={lanes}", *flags, source, "-o", library
    )
    assert not done.returncode, done.stdout
    return library


def target(library, lanes):
    return byoc.target("tvm-verilator", library=library, lanes=lanes, cycle_counter_id=7, reset_cycles=3)


def additions(shape):
    builder = byoc.Builder()
    data = builder.input("x", shape, np.int32)
    biased = ops.bias_add(data, np.arange(shape[-1], dtype=np.int32), name="bias")
    return builder.build(ops.add(biased, data, name="sum"))


@pytest.mark.parametrize(("shape", "cycles"), [((1, 3, 3, 5), [18, 12]), ((30_001, 3), [30_001, 22_501])])
def test_tails_are_kept_and_each_run_counts_only_its_own_cycles(tmp_path, shape, cycles):
    graph = additions(shape)
    program, inputs = byoc.compile(graph, [target(build(tmp_path, 4), 4)]), random_inputs(graph)
    for _ in range(2):
        assert_same(program.run(*inputs)[0], byoc.interpret(graph, *inputs)[0])
        rows = program.profile.to_dict()["layers"]
        assert [(row["target"], row["cycles"]) for row in rows] == [
            ("tvm-verilator", each) for each in cycles
        ]
        assert program.profile.bytes_read is None


def test_it_passes_its_check(tmp_path):
    assert check(target(build(tmp_path, 8), 8), cases=30).cases == {"bias_add": 30, "add": 30}


def test_the_wrong_number_of_lanes_is_refused_even_after_a_rebuild(tmp_path):
    byoc.compile(additions((5,)), [target(build(tmp_path, 2), 2)])
    with pytest.raises(TargetError, match="adds 16 lanes at a time, not 2; give lanes=16"):
        byoc.compile(additions((5,)), [target(build(tmp_path, 16), 2)])


def test_a_file_that_is_no_such_library(tmp_path):
    (tmp_path / "text.so").write_text("hello")
    for library, message in [
        (tmp_path / "none.so", "there is no library"),
        (tmp_path / "text.so", "cannot load"),
        (build(tmp_path, 1, "-DVerilatorAlloc=Other"), "has no function VerilatorAlloc"),
    ]:
        with pytest.raises(TargetError, match=message):
            byoc.compile(additions((5,)), [target(library, 1)])


def test_mobilenet_v1(shared_data, tmp_path):
    graph = byoc.load(shared_data / "models" / "mobilenet_v1_1.0_224_quant.tflite")
    program = byoc.compile(graph, [target(build(tmp_path, 32), 32)])
    assert program.run(shared_data / "images" / "elephant-299.jpg")[0].argmax() == 387
    assert program.profile.compute_cycles == 157_616
