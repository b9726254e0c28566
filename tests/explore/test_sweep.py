import json
import os
import pickle
import shlex
import signal
import subprocess
import sys

import numpy as np
import pytest

import byoc
from byoc import cache, ops, rtl
from byoc.accelerators.vadd import Vadd
from byoc.backend import Pattern, Target, op, value
from byoc.errors import InputError, TargetError
from byoc.explore import sweep, sweeps
from byoc.explore.sweeps import worker, workload
from byoc.tflite import write_model
from tests.support import random_inputs
from tests.support.sweeps import is_running, profile_of, small_model, wait_until
from tests.support.targets import python_target
from tests.support.toy_target import Toy


def test_each_point_has_the_profile_of_a_plain_run(project):
    other = small_model(names=["only"])
    grid = {"lanes": [2, 16], "toy.bandwidth": ["1..2"]}
    told = []
    found = sweep(
        {"file": project.model, "graph": other}, project.target, grid, jobs=2, on_progress=told.append
    )

    expected = [(model, lanes, width) for model in ("file", "graph") for lanes in (2, 16) for width in (1, 2)]
    assert [(point.model, *point.parameters.values()) for point in found] == expected
    for point, (model, lanes, width) in zip(found, expected, strict=True):
        graph = byoc.load(project.model) if model == "file" else other
        profile = profile_of(graph, Toy(lanes=lanes, bandwidth=width))
        assert point.profile == profile and point.layers == profile.layers
        assert (point.macs, point.offloaded_macs, point.verified) == (
            profile.macs,
            profile.offloaded_macs,
            True,
        )
    assert told[-1].startswith("8 of 8 done")


def test_a_failed_point_is_a_row_with_its_reason_and_is_tried_again(project):
    faults = ["wrong", "hang", "raise", "crash", "exit", "none"]
    found = dict(zip(faults, sweep(project.model, project.target, {"fault": faults}, jobs=1), strict=True))

    assert [point.status for point in found.values()] == ["failed"] * 5 + ["ok"]
    assert 'layer "narrow" (conv2d) on toy differs from the CPU' in found["wrong"].reason
    assert found["hang"].reason == "no answer\nafter 100 cycles"
    assert found["raise"].reason.startswith(f"{project.target}:") and "KeyError" in found["raise"].reason
    assert found["crash"].reason == "the process that ran it ended by SIGSEGV"
    assert "SystemExit: 3" in found["exit"].reason
    assert (found["wrong"].cycles, found["wrong"].offloaded_share, found["wrong"].verified) == (
        None,
        None,
        False,
    )

    unchecked = sweep(project.model, project.target, {"fault": ["wrong"]}, verify=False)
    assert unchecked[0].ok and not unchecked[0].verified
    again = sweep(project.model, project.target, {"fault": ["wrong", "none"]}, resume=True)
    assert (again.reused, again[0].status) == (1, "failed")


def test_a_combination_that_the_target_refuses_is_a_row(project):
    refused, fine = sweep(project.model, project.target, {"lanes": [13, 14], "bandwidth": 13})
    assert "13 lanes need another bandwidth" in refused.reason and fine.ok
    with pytest.raises(TargetError, match="13 lanes need another bandwidth"):
        sweep(project.model, project.target, {"lanes": 13, "bandwidth": 13})


def test_points_are_resumed_until_what_byoc_knows_of_them_changes(project, monkeypatch):
    def reused(lanes=(1,), **options):
        found = sweep(project.model, project.target, {"lanes": lanes}, jobs=1, **{"resume": True, **options})
        assert all(point.ok for point in found)
        return found.reused

    assert (reused(), reused(), reused([1, 2])) == (0, 1, 1)
    # From here on only the look-up matters, so nothing need run.
    monkeypatch.setattr(sweeps.Tally, "collect", lambda *_: 1 / 0)

    def is_stored(**options):
        try:
            return reused(**options) == 1
        except ZeroDivisionError:
            return False

    assert is_stored() and not is_stored(resume=False)
    assert not is_stored(inputs=random_inputs(small_model(), seed=5))
    for path, change in [
        (project.model, lambda: write_model(small_model(seed=1), project.model)),
        (project.target, lambda: project.target.write_text(project.target.read_text() + "LATENCY = 11\n")),
    ]:
        before = path.read_bytes()
        change()
        assert not is_stored()
        path.write_bytes(before)
        assert is_stored()
    monkeypatch.setattr(sweeps, "compiler_digest", lambda: "another byoc")
    assert not is_stored()


def test_the_compiler_digest_covers_python_verilog_and_the_harness(tmp_path, monkeypatch):
    files = [tmp_path / "byoc/passes/fold.py", tmp_path / "hw/adder/adder.sv", tmp_path / "sim/harness.cpp"]
    monkeypatch.setattr("byoc.files.PACKAGE", tmp_path / "byoc")
    monkeypatch.setattr(workload, "shipped", tmp_path.joinpath)
    digests = {workload.compiler_digest()}
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text("changed")
        digests.add(workload.compiler_digest())
    assert len(digests) == 4


def test_a_users_target_runs_again_unless_it_is_resumed(project, monkeypatch):
    """No list of what Python reads is ever complete, so none is kept."""
    source = project.target.read_text().replace("+ LATENCY", "+ int(os.environ['LATENCY'])")
    project.target.write_text(f"{source}\nimport os\n")

    def latency(set_to, **options):
        monkeypatch.setenv("LATENCY", str(set_to))
        found = sweep(project.model, project.target, **options)
        return (found[0].cycles - found[0].compute_cycles) // 2, "without checking" in "".join(found.remarks)

    assert [latency(5), latency(7), latency(9, resume=True)] == [(5, False), (7, False), (7, True)]


def test_only_what_byoc_knows_in_full_is_reused_unasked(tmp_path):
    class Mine(Vadd):
        pass

    own = ops.operator(infer=lambda data: data, name="own")(lambda data: data)

    def graph(step):
        builder = byoc.Builder()
        x = step(builder.input(tmp_path.as_posix(), (3, 8), np.int32))
        return builder.build(x + x)

    def reused(model, targets, **options):
        found = [sweep(model, targets, jobs=1, **options) for _ in range(2)]
        assert found[1][0].ok
        return found[1].reused

    plain, records = graph(abs), tmp_path / "records.jsonl"
    records.touch()
    assert reused(plain, "vadd") == 1
    assert reused(plain, "vadd", fresh=True) == reused(plain, Mine) == reused(graph(own), "vadd") == 0
    assert reused(plain, ["vadd", byoc.target("cpu", records=records)]) == 0


def test_a_notebooks_class_is_known_by_its_constants_even_in_hex():
    def digest(constant):
        return workload.digest_of_object(type("Mine", (), {"KEY": constant * 32}), "a class")

    assert digest("a") == digest("a") != digest("b")


def test_a_graphs_hash_changes_with_its_content_alone():
    def sha256(graph):
        return workload.pack_models(graph, (), None)[0].info.sha256

    def scaled(scale):
        builder = byoc.Builder()
        return builder.build(
            ops.layers.dequantize(builder.input("x", (2,), np.int8, byoc.Quantization(scale)))
        )

    graphs = [small_model(), small_model(seed=1), small_model(names=("a", "b")), scaled(1), scaled(1 + 2e-7)]
    assert len(set(map(sha256, graphs))) == len(graphs)
    assert (
        sha256(small_model())
        == sha256(graphs[0])
        == sha256(pickle.loads(workload.pickled_for_worker(graphs[0], "")))
    )


def test_conditions_are_honoured_and_recorded(tmp_path):
    graph = small_model()
    (calm,) = sweep(graph, "vadd")
    with rtl.conditions(stalls=0.5, seed=3):
        expected = profile_of(graph, Vadd())
        sweep(graph, "vadd", out=tmp_path)
    (stalled,) = saved = byoc.load_sweep(tmp_path)
    assert stalled.cycles == expected.cycles > calm.cycles
    assert (saved.rows()[0]["assumed_stalls"], saved.rows()[0]["assumed_seed"]) == (0.5, 3)
    with rtl.coverage(), pytest.raises(InputError, match="no waveform or coverage"):
        sweep(graph, "vadd")


def test_a_target_may_take_whole_operators(project):
    whole = python_target("whole", ops.layers.convolution)
    (point,) = sweep(small_model(), whole)
    assert {row.op for row in point.layers} == {"layers.convolution"} and point.offloaded_share == 1


def test_a_point_whose_file_changed_under_it_is_not_stored(project):
    gate = project.folder.parent / "gate"

    def edit(status):
        if status.endswith("running") and not gate.exists():
            project.target.write_text(source + "LATENCY = 500\n")
            gate.touch()

    source = project.target.read_text()
    found = sweep(project.model, project.target, {"gate": gate}, on_progress=edit)
    assert f"{project.target} changed while the sweep ran" in found.remarks[-1]
    project.target.write_text(source)
    assert sweep(project.model, project.target, {"gate": gate}, resume=True).reused == 0


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_sweep_that_was_ended_leaves_no_process_and_resumes(project, ending):
    gate = project.folder / "gate"
    grid = {"lanes": "1..4", "log": project.log, "gate": gate}
    command = [sys.executable, "-m", "byoc", "sweep", project.model, "-t", project.target, "-j", "1"]
    command += [word for name, given in grid.items() for word in ("-p", f"{name}={given}")]
    stored = cache.root() / "points"
    before = len(list(stored.glob("*/.complete")))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}

    def allow_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, text=True, preexec_fn=allow_interrupts
    ) as process:
        wait_until(lambda: len(project.runs()) == 3 and len(list(stored.glob("*/.complete"))) == before + 2)
        process.send_signal(ending)
        said = process.stderr.read()
    wait_until(lambda: not is_running(project.runs()[-1][1]))
    if ending == signal.SIGINT:
        assert (
            process.returncode == 130
            and said.endswith(f"{shlex.join(map(str, command[2:]))} --resume\n")
            and "Traceback" not in said
        )

    gate.touch()
    found = sweep(project.model, project.target, grid, jobs=1, resume=True)
    assert found.reused == 2 and all(point.ok for point in found)
    assert [lanes for lanes, _, _ in project.runs()] == [1, 2, 3, 3, 4]


def test_points_run_side_by_side(project):
    gate = project.folder / "gate"

    def open_gate_once_both_run(status):
        if status.count("running") == 2:
            gate.touch()

    grid = {"lanes": [3, 4], "gate": gate, "log": project.log}
    sweep(project.model, project.target, grid, jobs=2, on_progress=open_gate_once_both_run)
    assert len({pid for _, pid, _ in project.runs()}) == 2


def test_a_worker_process_is_replaced_after_its_share_of_points(project, monkeypatch):
    monkeypatch.setattr(worker, "_TASKS_PER_PROCESS", 2)
    found = sweep(project.model, project.target, {"lanes": range(1, 4), "log": project.log}, jobs=1)
    first, second, third = (pid for _, pid, _ in project.runs())
    assert first == second != third and all(point.ok for point in found)


def test_a_class_from_a_notebook_with_arrays_among_its_parameters(project):
    class Counting(Target):
        table: np.ndarray
        lanes: int = 1
        patterns = (Pattern("bias", op(ops.bias_add, value("a"), value("b"))),)

        def lower(self, match):
            def step(operands, meter):
                meter.charge(match.layer, cycles=self.table.sum() * self.lanes)
                return operands["a"] + operands["b"]

            return step

    table = np.zeros(5000, int)
    for middle in (3, 7):
        table[2500] = middle
        found = sweep(small_model(), Counting(table=table), {"lanes": [1, 2]}, jobs=1)
        assert [point.cycles for point in found] == [2 * middle, 4 * middle]


def test_a_parameter_of_a_class_from_the_targets_own_file(project):
    extra = "import enum\nMode = enum.Enum('Mode', 'A B')\nclass Moded(Toy):\n"
    extra += "    mode: Mode = parameter(Mode.A, choices=list(Mode))\n"
    project.target.write_text(project.target.read_text() + extra)
    target = byoc.target(project.target)
    found = sweep(project.model, target, {"mode": type(target.mode)}, jobs=1)
    assert [(point.parameters["mode"], point.reason) for point in found] == [
        ("Mode.A", None),
        ("Mode.B", None),
    ]


def test_a_script_needs_no_main_guard_and_its_own_class_resumes(project):
    script = project.folder / "study.py"
    script.write_text(
        project.target.read_text()
        + "import byoc.explore\nfound = byoc.explore.sweep('net.tflite', Toy, resume=True)\n"
        + "print(found.reused, found[0].cycles)"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    said = [subprocess.check_output([sys.executable, script], env=environment, text=True) for _ in range(2)]
    cycles = profile_of(small_model(), Toy()).cycles
    assert said == [f"0 {cycles}\n", f"1 {cycles}\n"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"lanes": [4, 0]}}, "lanes must be an integer from 1 to 1000, not 0"),
        ({"grid": {"lanes": ["8..4"]}}, "lanes must be an integer from 1 to 1000, not '8..4'"),
        ({"grid": {"lanes": []}}, "no value is given for lanes"),
        ({"grid": {"lane": [4]}}, "no target has the parameter 'lane'"),
        ({"grid": {"lanes": 1, "toy.lanes": 2}}, "given twice"),
        ({"grid": {"bandwidth": "1..999999999999"}}, "at most 100,000 points"),
        ({"grid": {"bandwidth": "1..1000", "lanes": "1..1000"}}, "at most 100,000 points"),
        ({"targets": []}, "needs a target"),
        ({"targets": 5}, "a target is a name"),
        ({"models": []}, "at least one model"),
        ({"models": "missing.tflite"}, "cannot read the model"),
        ({"inputs": [np.zeros(3)]}, "takes int8"),
        ({"inputs": {"net": (), "other": ()}}, 'inputs for "other"'),
        ({"area": True}, "target toy has no RTL"),
        ({"clock_mhz": 0}, "the clock is in MHz"),
        ({"clock_mhz": float("nan")}, "the clock is in MHz"),
        ({"cluster": ""}, "address is empty"),
        ({"fresh": True, "resume": True}, "give one of them"),
        ({"jobs": 0}, "at least 1 job"),
        ({"baseline": "nowhere"}, "cannot read the sweep"),
        ({"out": "net.tflite"}, "it is a file"),
    ],
)
def test_bad_requests_are_refused_before_anything_runs(project, arguments, message):
    with pytest.raises(byoc.ByocError, match=message):
        sweep(**{"models": project.model, "targets": Toy(log=project.log), **arguments})
    assert not project.runs()


def test_a_sweep_takes_one_sample(project):
    for name in "ab":
        np.save(f"{name}.npy", random_inputs(small_model())[0])
    with pytest.raises(InputError, match="one sample, and 2 were given"):
        sweep(project.model, Toy, inputs=["a.npy", "b.npy"])


def test_files_that_are_not_a_sweeps_are_never_replaced(project):
    (project.folder / "results.json").write_text(json.dumps({"mine": 1}))
    with pytest.raises(InputError, match=r"results\.json exists, and byoc did not write it"):
        sweep(project.model, Toy, out=".")
    assert json.loads((project.folder / "results.json").read_text()) == {"mine": 1}


def test_another_batch_of_a_file_is_another_model_to_a_baseline(project):
    usual, one, two = (workload.pack_models("net.tflite", (), None, batch=n)[0] for n in (None, 1, 2))
    assert usual.info.sha256 == one.info.sha256 != two.info.sha256
