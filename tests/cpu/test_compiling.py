"""What keeps a compile short: shared functions, and LLVM on several threads."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import byoc
from byoc.cpu import Cpu
from byoc.cpu.machine import Machine
from byoc.cpu.running import compiling
from byoc.cpu.running.compiling import BackgroundCompiler
from byoc.ir import Quantization, collecting_rarely
from byoc.passes import apply_passes
from tests.cpu.support import AnyCpu, check
from tests.support import Network, assert_same, random_inputs


@pytest.mark.parametrize("cpu", ["native", "avx2", "portable"])
def test_layers_that_differ_only_in_zero_points_share_a_function(cpu):
    def network(zero_point):
        net = Network("int8")
        data = net.input("data", (1, 6, 6, 16), "int8", Quantization(0.1, zero_point))
        mixed = net.conv(data, 16, 3, output=Quantization(0.7, zero_point + 1), activation="relu")
        return net.build(net.depthwise(mixed, output=Quantization(0.9, zero_point + 2)))

    graphs, target = [network(-50), network(31)], AnyCpu(cpu=cpu)
    first, second = (target.generate(apply_passes(graph), target.machine, {}) for graph in graphs)
    assert first.source == second.source
    for graph in graphs:
        check(graph, cpu=cpu)


def test_regions_of_several_modules_compile_on_several_threads_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("BYOC_CACHE_DIR", str(tmp_path))
    graphs = [Network(dtype).small_mobilenet() for dtype in ("uint8", "int8")]
    assert len(Cpu().build(apply_passes(graphs[0]), Cpu().machine, {})[0]) > 1
    with ThreadPoolExecutor(2) as pool:
        programs = list(pool.map(byoc.compile, graphs))
    for graph, program in zip(graphs, programs, strict=True):
        inputs = random_inputs(graph)
        assert_same(program.run(*inputs)[0], byoc.interpret(graph, *inputs)[0])


def test_regions_with_the_same_code_for_the_same_machine_go_through_llvm_once(tmp_path, monkeypatch):
    monkeypatch.setenv("BYOC_CACHE_DIR", str(tmp_path))
    jobs, job = [], compiling._Job
    monkeypatch.setattr(compiling, "_Job", lambda module: jobs.append(module) or job(module))
    compiling._recent_module.cache_clear()

    def jobs_for(seed, cpu):
        net = Network("float32", seed)
        graph = net.build(net.conv(net.data(1, 3, 3, 4), 4))
        jobs.clear()
        check(graph, cpu=cpu)
        return len(jobs)

    assert [jobs_for(0, "native"), jobs_for(1, "native"), jobs_for(1, "portable")] == [1, 0, 1]


def test_a_failed_compile_leaves_no_thread_and_is_safe_to_collect():
    with (
        pytest.raises(RuntimeError, match="parsing error"),
        BackgroundCompiler(Machine.named(), 2) as compiler,
    ):
        compiler.add("define void @fine() { ret void }")
        compiler.add("define nonsense")
    assert not [each for each in threading.enumerate() if each.name.startswith("byoc-llvm")]
    compiler.cycle = compiler  # As a traceback makes one.
    del compiler
    gc.collect()


def test_the_garbage_collector_is_left_as_it_was_when_compiles_overlap():
    before, first, second = gc.get_threshold(), collecting_rarely(), collecting_rarely()
    first.__enter__(), second.__enter__()
    assert gc.get_threshold() > before
    first.__exit__(None, None, None), second.__exit__(None, None, None)
    assert gc.get_threshold() == before
