import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import byoc
from byoc import ops
from byoc.cpu import Cpu, target, tune
from byoc.cpu.emit import registry
from byoc.cpu.emit.schedule import Schedule
from byoc.cpu.emit.tensor import Storage
from byoc.cpu.machine import Machine
from byoc.cpu.planning.arena import plan_arena
from byoc.cpu.planning.fusion import fuse
from byoc.cpu.planning.records import TuningRecord, append_records, machine_name, preferences, read_records
from byoc.errors import InputError, TargetError
from byoc.passes import apply_passes
from byoc.tflite import serialize_model
from tests.support import Network, assert_same, random_inputs, run_like_interpreter
from tests.support.cli import run_cli


def heavy_network():
    net = Network("int8")
    return net.build(net.conv(net.depthwise(net.conv(net.data(1, 40, 40, 32), 64)), 32))


def offset_by(number):
    builder = ops.Builder()
    return builder.build(builder.input("x", [5]) + np.float32([number] * 5))


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    byoc.compile(offset_by(-1))  # The driver is loaded once, from whichever cache comes first.
    monkeypatch.setenv("BYOC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "cpu"


def fused(graph, cpu="avx2"):
    chains = fuse(apply_passes(graph), Machine.named(cpu, "x86_64-linux-gnu"))
    return [[node.op.name for node in chain] for chain in chains]


def test_a_layer_and_its_residual_add_are_one_kernel():
    chains = fused(Network().small_mobilenet())
    assert ["conv2d", "bias_add", "requantize", "quantized_add", "requantize"] in chains
    assert len(chains) == 7


def test_a_value_with_several_users_fuses_if_they_all_do():
    builder = ops.Builder()
    graph = builder.build(ops.layers.gelu(builder.input("x", [3, 50])))
    assert len(fused(graph)) == 1


@pytest.mark.parametrize(("cpu", "side", "steps"), [("avx2", 16, 2), ("avx2", 4, 1), ("znver5", 16, 1)])
def test_a_large_table_has_its_own_loop_where_shuffles_are_slow(cpu, side, steps):
    net = Network("int8")
    graph = net.build(ops.layers.hard_swish(net.conv(net.data(1, side, side, 8), 32), output=net.quant()))
    assert len(fused(graph, cpu)) == steps


@settings(max_examples=15)
@given(st.randoms())
def test_tangled_elementwise_nodes_around_kernels(random):
    builder, rng = ops.Builder(), np.random.default_rng(0)
    data, weights = builder.input("data", [9, 48], "int8"), rng.integers(-9, 9, (48, 48), np.int8)
    values = [ops.dense(data, weights), ops.dense(data, -weights), builder.input("more", [9, 48], "int32")]
    narrow = [builder.input(f"narrow{shape[0]}", shape, "int32") for shape in ([9, 1], [48])]
    for _ in range(random.randint(2, 12)):
        left, right = random.choice(values[-3:]), random.choice([*values, *narrow])
        biased = ops.bias_add(left, np.arange(48, dtype=np.int32))
        values.append(random.choice([biased, ops.add(left, right), ops.subtract(right, left)]))
    run_like_interpreter(builder.build(values[-1], random.choice(values[:-1])), [Cpu(checked_memory=True)])


@given(st.lists(st.integers(0, 300), min_size=1, max_size=12), st.data())
def test_buffers_that_are_live_together_never_overlap(sizes, data):
    buffers = [Storage(size) for size in sizes]
    steps = data.draw(st.lists(st.lists(st.sampled_from(buffers), unique=True), max_size=12))
    offsets, size = plan_arena(steps)
    for now in range(len(steps)):
        live = set().union(*steps[: now + 1]) & set().union(*steps[now:])
        taken = [at for buffer in live for at in range(offsets[buffer], offsets[buffer] + buffer.size)]
        assert len(taken) == len(set(taken))
        assert max(taken, default=0) <= size


def test_a_chain_needs_room_for_two_buffers():
    buffers = [Storage(1024) for _ in range(50)]
    assert plan_arena([buffers[n : n + 2] for n in range(49)])[1] == 2048


@pytest.mark.parametrize("fault", ["load", "gather", "store"])
def test_checked_mode_catches_a_stray_access(monkeypatch, own_cache, fault):
    def stray(k, node, out, data):
        if fault == "store":
            out[40] = 1
        else:
            k.compute(out, lambda i: data[i + 1 if fault == "load" else i * 7])

    monkeypatch.setitem(registry.LOWERINGS, ops.softmax, stray)
    builder = ops.Builder()
    program = byoc.compile(
        builder.build(ops.softmax(builder.input("x", [40]), name="s")), Cpu(checked_memory=True)
    )
    with pytest.raises(InputError, match=r'layer "s": .* outside a buffer of 160 bytes, at element \d+'):
        program.run(np.zeros(40, np.float32))


def test_callers_on_several_threads_share_one_program():
    graph = heavy_network()
    program = byoc.compile(graph, threads=3)
    inputs = [random_inputs(graph, seed) for seed in range(4)]
    expected = [byoc.interpret(graph, *each)[0] for each in inputs]
    with ThreadPoolExecutor(4) as pool:
        for number, (got,) in enumerate(pool.map(lambda n: program.run(*inputs[n % 4]), range(400))):
            assert np.array_equal(got, expected[number % 4])


@pytest.mark.parametrize("threads", [1, 2, 64])
def test_a_run_names_its_first_fault_on_any_number_of_threads(threads):
    builder, data, indices = ops.Builder(), np.ones((50, 64), np.float32), np.zeros(40_000, np.int32)
    rows = ops.gather(builder.input("data", data.shape), builder.input("at", indices.shape, "int32"), axis=0)
    program = byoc.compile(builder.build(rows), threads=threads)
    for faults, first in (({39_999: 99}, 99), ({0: 77, 39_999: 99}, 77)):
        wrong = indices.copy()
        wrong[list(faults)] = list(faults.values())
        with pytest.raises(InputError, match=f"the index {first},"):
            program.run(data, wrong)
        assert program.run(data, indices)[0].all()


FORKING = """
import os, time
import byoc
from tests.cpu.test_target import heavy_network
from tests.support import random_inputs

def workers_after(program):
    before = len(os.listdir("/proc/self/task"))
    assert (program.run(*inputs)[0] == expected).all()
    return len(os.listdir("/proc/self/task")) - before

graph = heavy_network()
inputs = random_inputs(graph)
(expected,) = byoc.compile(graph, threads=1).run(*inputs)
program = byoc.compile(graph, threads=3)
assert workers_after(program) == 2
if not os.fork():
    os._exit(workers_after(program))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 2
time.sleep(0.1)
start = time.process_time()
time.sleep(0.3)
assert time.process_time() - start < 0.1, "idle workers spin"
assert workers_after(program) == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_workers_sleep_start_again_after_a_fork_and_let_the_process_end():
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORKING], cwd=root, check=True, timeout=120)


def test_python_runs_while_a_kernel_does():
    builder = ops.Builder()
    matrix = builder.input("x", (512, 512))
    program, data = (
        byoc.compile(builder.build(ops.matmul(matrix, matrix)), threads=1),
        np.ones((512, 512), "f4"),
    )
    running, stop = threading.Event(), threading.Event()

    def run():
        running.set()
        for _ in range(2000):
            if not stop.is_set():
                program.run(data)
        running.clear()

    # With so long an interval, this thread wakes early only if the kernel lets go of the GIL.
    interval, thread = sys.getswitchinterval(), threading.Thread(target=run)
    sys.setswitchinterval(100)
    try:
        thread.start()
        running.wait(60)
        assert running.is_set()
    finally:
        stop.set()
        sys.setswitchinterval(interval)
        thread.join()


def test_a_warm_compile_generates_nothing_and_other_constants_miss(own_cache, monkeypatch):
    run_like_interpreter(offset_by(1))
    run_like_interpreter(offset_by(2))
    monkeypatch.delattr(Cpu, "generate")
    run_like_interpreter(offset_by(1))


@pytest.mark.parametrize("file", ["code.bin", "constants.bin", "plan.json"])
def test_a_damaged_entry_is_made_again(own_cache, file):
    byoc.compile(offset_by(1))
    (path,) = own_cache.glob(f"*/{file}")
    whole = path.read_bytes()
    path.write_bytes(bytes(len(whole)))
    run_like_interpreter(offset_by(1))
    assert path.read_bytes() == whole


def test_a_cache_that_cannot_be_written_stops_nothing(own_cache):
    own_cache.parent.write_text("a file is in the way")
    run_like_interpreter(offset_by(1))


def test_layer_times_appear_only_when_asked_for():
    graph = Network().small_mobilenet()
    for asked in (False, True):
        rows = run_like_interpreter(graph, Cpu(layer_times=asked)).profile.to_dict()["layers"]
        assert (next(row for row in rows if row["name"] == "expand").get("seconds", 0) > 0) == asked


def test_dumps_name_each_layers_function(tmp_path):
    run_like_interpreter(Network().small_mobilenet(), Cpu(dump=tmp_path / "new"))
    ir, assembly = (path.read_text() for path in sorted((tmp_path / "new").iterdir()))
    assert '; step0: "stem"' in ir
    assert "define i32 @step0(" in ir
    assert "step0:" in assembly.partition("\n")[2]


@pytest.mark.parametrize(
    ("cpu", "message"), [("pentium", "must be one of .*portable"), ("", "must be one of")]
)
def test_an_unknown_processor_is_refused(cpu, message):
    with pytest.raises(TargetError, match=message):
        byoc.compile(offset_by(1), Cpu(cpu=cpu))


def test_tuning_logs_records_and_later_compiles_use_the_best(tmp_path, capsys):
    graph, path = heavy_network(), tmp_path / "records.jsonl"
    (tmp_path / "model.tflite").write_bytes(serialize_model(graph))
    assert "depthwise 3x3" in run_cli(capsys, "tune", tmp_path / "model.tflite", path, "--trials", 2).out
    assert len(tune(byoc.compile(graph), path, trials=1)) == 3
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert len(lines) == 3 * 2 + 3

    def code(fastest):
        records = [{**line, "seconds": float(number != fastest)} for number, line in enumerate(lines[:2])]
        path.write_text("\ufeff" + "".join(f"{json.dumps(line)}\r\n\r\n" for line in records))
        folder = tmp_path / str(fastest)
        run_like_interpreter(graph, Cpu(records=path, dump=folder))
        return next(folder.glob("*.ll")).read_text()

    assert code(0) != code(1)


@pytest.mark.parametrize(
    "dtype", ["int8", *(pytest.param(each, marks=pytest.mark.system) for each in ("uint8", "float32"))]
)
def test_every_schedule_that_tuning_tries_by_default_is_right(dtype, tmp_path):
    net, path = Network(dtype), tmp_path / "records.jsonl"
    wide = net.conv(net.conv(net.data(1, 19, 21, 24), 40, 3), 33)
    graph = net.build(net.depthwise(wide, stride=2))
    tune(byoc.compile(graph), path)
    by_workload = {}
    for line in path.read_text().splitlines():
        by_workload.setdefault(json.loads(line)["workload"], []).append(line)
    assert max(map(len, by_workload.values())) == 12
    for lines in zip_longest(*by_workload.values(), fillvalue=""):
        path.write_text("\n".join(lines))
        run_like_interpreter(graph, Cpu(records=path, checked_memory=True))


def test_a_record_of_a_schedule_that_is_gone_does_not_hide_the_others(tmp_path):
    net, machine = Network("int8"), Cpu().machine
    graph = apply_passes(net.build(net.conv(net.data(1, 9, 9, 8), 24)))
    ((name, workload),) = Cpu().generate(graph, machine, {}).workloads.items()
    gone, other = Schedule("no such step", 4, 2, 20480), workload.candidates[1]
    times = {workload.candidates[0]: 3, gone: 1, other: 2}
    append_records(
        tmp_path / "r", [TuningRecord(machine_name(machine), name, *each) for each in times.items()]
    )
    chosen, default, expected = (
        Cpu().generate(graph, machine, each).source
        for each in (Cpu(records=tmp_path / "r").schedules(machine), {}, {name: [other]})
    )
    assert chosen == expected != default


def test_records_of_format_1_open():
    records = read_records(Path(__file__).parent / "records-format-1.jsonl")
    best = preferences(records, Machine.named("znver3", "x86_64-linux-gnu"))
    assert [each[0] for each in best.values()] == [Schedule("words", 4, 2, 20480)]
    unsigned = [each._replace(workload=each.workload.replace("int8", "uint8")) for each in records]
    assert preferences(unsigned, Machine.named("znver3", "x86_64-linux-gnu")) == best
    assert not preferences(records, Machine.named("znver5", "x86_64-linux-gnu"))


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "No such file"), ("\n[1]", "line 2 .* not a record"), ('{"format": 2}', "format 2.*upgrade")],
)
def test_bad_records_are_refused_and_kept(tmp_path, text, message):
    path = tmp_path / "records"
    if text:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            tune(byoc.compile(offset_by(1)), path)
        assert path.read_text() == text
    with pytest.raises(InputError, match=message):
        byoc.compile(offset_by(1), Cpu(records=path))


@pytest.mark.parametrize("model", ["mobilenet_v1_0.25_128_quant", "kws_ref_model", "pretrainedResnet"])
def test_real_models_on_one_thread_and_on_three(shared_data, model):
    graph = byoc.load(shared_data / "models" / f"{model}.tflite")
    inputs = random_inputs(graph)
    (expected,) = run_like_interpreter(graph, inputs=inputs, threads=1).run(*inputs)
    assert_same(byoc.compile(graph, threads=3).run(*inputs)[0], expected)


@pytest.mark.parametrize(("limit", "cores"), [("max 100000", 8), ("250000 100000", 2), ("5000 100000", 1)])
def test_threads_default_to_what_a_container_allows(tmp_path, monkeypatch, limit, cores):
    (tmp_path / "cpu.max").write_text(f"{limit}\n")
    monkeypatch.setattr(target, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert target.usable_cores() == cores
