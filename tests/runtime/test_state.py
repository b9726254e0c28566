"""A model's state in programs, saved files, exported code, commands and sweeps. LiteRT gives the steps."""

import json
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import byoc
from byoc.cpu import export
from byoc.errors import GraphError, InputError, ModelError
from byoc.explore.sweeps.workload import pack_models
from byoc.quantize import quantize
from byoc.tflite import serialize_model
from tests.support import assert_same
from tests.support.cli import run_cli
from tests.support.litert import litert_steps
from tests.support.streaming import assert_steps_like_litert, random_steps, streaming

GRAPH = streaming()
CONTENT, STEPS = serialize_model(GRAPH), random_steps(GRAPH, 11)
EXPECTED = [output for (output,) in litert_steps(CONTENT, STEPS)]
FIXTURES = Path(__file__).with_name("fixtures")

WRONG_AT_THE_THIRD_STEP = """
from byoc import ops
from byoc.backend import Pattern, Target, op, value

class Late(Target):
    name = "late"
    patterns = (Pattern("join", op(ops.concatenate, value("past"), value("frame"))),)

    def compile(self, region):
        def kernel(inputs, meter):
            (window,) = ops.interpret(region, *inputs)
            return [window + (window.tolist() == WINDOW)]
        return kernel
"""


@pytest.fixture
def files(tmp_path):
    """The model, and a folder of steps whose names sort wrongly as text."""
    (tmp_path / "model.tflite").write_bytes(CONTENT)
    (tmp_path / "steps").mkdir()
    for at, (array,) in enumerate(STEPS):
        np.save(tmp_path / "steps" / f"step{at}.npy", array)
    return tmp_path / "model.tflite", tmp_path / "steps"


def test_state_lasts_until_reset_and_belongs_to_one_program():
    program, other = byoc.compile(GRAPH), byoc.compile(GRAPH)
    assert_steps_like_litert(program.run, CONTENT, STEPS)
    assert_steps_like_litert(other.run, CONTENT, STEPS)
    program.reset()
    assert_steps_like_litert(program.run, CONTENT, STEPS)


def test_verify_and_debug_take_one_step_and_benchmark_none(tmp_path):
    program = byoc.compile(GRAPH, ["vadd"])
    assert_same(program.verify(*STEPS[0]).outputs[0], EXPECTED[0])
    program.benchmark(*STEPS[5])
    assert_same(program.debug(tmp_path, *STEPS[1])[0], EXPECTED[1])
    assert_same(program.run(*STEPS[2])[0], EXPECTED[2])


def test_state_can_be_taken_and_put_back():
    program = byoc.compile(GRAPH)
    program.run(*STEPS[0])
    held = program.state
    program.run(*STEPS[7])
    program.state = held
    assert_same(program.run(*STEPS[1])[0], EXPECTED[1])
    with pytest.raises(InputError, match=r'state "past" takes int8 \[1, 8\], got int8 \[3\]'):
        program.state = [np.zeros(3, np.int8)]


def delay_line():
    """Its updates are an input, another state and a constant, and one of its outputs is an update too."""
    builder = byoc.Builder()
    x = builder.input("x", (2,), "int32")
    first, second, started, total = (builder.state(name, np.int32([0, 0])) for name in "abcd")
    builder.update(first, x)
    builder.update(second, first)
    builder.update(started, builder.constant(np.int32([100, 100])))
    builder.update(total, summed := total + second + started)
    return builder.build(summed)


DELAYED = [[0, 0], [100, 100], [201, 201], [303, 303]]


def test_the_callers_arrays_are_never_the_state():
    program, x = byoc.compile(delay_line()), np.int32([0, 0])
    for expected in DELAYED:
        x += 1
        (output,) = program.run(x)
        assert output.tolist() == expected
        output[:] = -1


def test_a_run_that_fails_leaves_the_state():
    builder = byoc.Builder()
    index, count = builder.input("index", (), "int32"), builder.state("count", np.int32(0))
    builder.update(count, count + 1)
    program = byoc.compile(builder.build(byoc.ops.gather(np.int32([5, 6]), index) + count))
    with pytest.raises(InputError, match="outside 0 to 1"):
        program.run(2)
    assert [program.run(0)[0] for _ in range(2)] == [5, 6]


def test_an_update_must_fit_its_state():
    builder = byoc.Builder()
    builder.update(builder.state("s", np.float32([0])), x := builder.input("x", (2,)))
    with pytest.raises(GraphError, match=r'"s" is float32 \[1\], so it cannot hold float32 \[2\]'):
        builder.build(x)


def assert_goes_on_from_the_second_step(program):
    assert_same(program.run(*STEPS[1])[0], EXPECTED[1])
    program.reset()
    assert_steps_like_litert(program.run, CONTENT, STEPS)


def test_a_saved_program_goes_on_where_it_was(tmp_path):
    program = byoc.compile(GRAPH)
    program.run(*STEPS[0])
    program.save(tmp_path / "net.byoc")
    assert_goes_on_from_the_second_step(byoc.load_program(tmp_path / "net.byoc"))


def test_a_file_of_format_2_still_opens():
    """It is `delay_line` after two steps."""
    program = byoc.load_program(FIXTURES / "format2.byoc")
    assert [program.run([step, step])[0].tolist() for step in (3, 4)] == DELAYED[2:]
    program.reset()
    assert program.run([1, 1])[0].tolist() == DELAYED[0]


MAIN = """
#include <stdio.h>
#include "net.h"

int main(void) {
    static char state[NET_STATE_BYTES + 1], workspace[NET_WORKSPACE_BYTES];
    TYPE input[NET_INPUT0_COUNT], output[NET_OUTPUT0_COUNT];
    for (int step = 0; fread(input, sizeof input, 1, stdin) == 1; step++) {
        if (step % 4 == 0) net_reset(state + 1);
        if (net_run(input, output, state + 1, workspace)) return 1;
        fwrite(output, sizeof output, 1, stdout);
    }
    return 0;
}
"""


@pytest.mark.parametrize(
    ("graph", "steps", "expected"),
    [(GRAPH, STEPS[:4], EXPECTED[:4]), (delay_line(), [[n, n] for n in range(1, 5)], DELAYED)],
)
def test_exported_code_keeps_state_in_the_callers_memory(tmp_path, graph, steps, expected):
    dtype = graph.inputs[0].dtype
    export(byoc.compile(graph), tmp_path / "net.o")
    (tmp_path / "main.c").write_text(MAIN)
    subprocess.run(
        ["cc", "-Wall", "-Werror", f"-DTYPE={dtype}_t", "main.c", "net.o"], cwd=tmp_path, check=True
    )
    printed = subprocess.check_output([tmp_path / "a.out"], input=np.array(steps * 2, dtype).tobytes())
    assert printed == np.array(expected * 2, dtype).tobytes()


@pytest.mark.parametrize("options", [[], ["--times"], ["--target=vadd"]])
def test_inputs_on_the_command_line_are_steps(files, capsys, options):
    finished = run_cli(capsys, "run", *files, "--json", *options)
    assert json.loads(finished.out)["outputs"] == [np.stack(EXPECTED).tolist()]
    assert "the 11 inputs are steps in order" in finished.err


@pytest.mark.system
@pytest.mark.parametrize("options", [[], ["--layer=scores"]])
def test_a_waveform_takes_no_step(files, capsys, tmp_path, options):
    wave = "--target=vadd", "--wave", tmp_path / "run.vcd"
    finished = run_cli(capsys, "run", *files, "--json", *wave, *options)
    assert json.loads(finished.out)["outputs"] == [np.stack(EXPECTED).tolist()]


@pytest.fixture
def late(tmp_path):
    window = np.concatenate([array for (array,) in STEPS[:3]], axis=1).tolist()
    (tmp_path / "late.py").write_text(WRONG_AT_THE_THIRD_STEP.replace("WINDOW", str(window)))
    return tmp_path / "late.py"


def test_replay_reaches_the_step_that_failed(files, late, capsys):
    failed = run_cli(capsys, "run", *files, "--target", late)
    command = shlex.split(failed.err.partition("waveform: byoc ")[2])[:-2]
    assert (failed.status, "--step=3" in command) == (1, True)
    assert run_cli(capsys, *command).status == 1
    assert run_cli(capsys, *command, "--step=2").status == 0
    assert "no step 12" in run_cli(capsys, *command, "--step=12").err


@pytest.mark.system
def test_a_sweep_runs_the_steps_in_order(files, late):
    model, folder = files
    steps = [folder / f"step{at}.npy" for at in range(3)]
    assert [point.ok for point in byoc.sweep(model, late, inputs=steps[:2], jobs=1)] == [True]
    assert [point.ok for point in byoc.sweep(model, late, inputs=steps, jobs=1)] == [False]


def test_a_sweep_tells_initial_states_apart():
    other = replace(GRAPH, state=(replace(GRAPH.state[0], initial=np.zeros((1, 8), np.int8)),))
    assert len({pack_models(graph, (), None)[0].key for graph in (GRAPH, other)}) == 2


def test_the_quantizer_refuses_state():
    graph = streaming("float32")
    with pytest.raises(ModelError, match="cannot quantize a model that keeps state"):
        quantize(graph, random_steps(graph))
