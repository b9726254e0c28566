import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.errors import ModelError, TargetError
from tests.support import Network, assert_same, random_inputs
from tests.support.targets import python_target

FIXTURES = Path(__file__).parent / "fixtures"
GRAPH = Network().small_mobilenet()


@pytest.fixture
def saved(tmp_path):
    byoc.compile(GRAPH).save(tmp_path / "net.byoc")
    return tmp_path / "net.byoc"


def edit(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    description = json.loads(members["program.json"])
    change(description)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {**members, "program.json": json.dumps(description)}.items():
            archive.writestr(name, content)


def test_another_process_gets_the_same_outputs_and_cycles(tmp_path):
    program, (image,) = byoc.compile(GRAPH, [byoc.target("vadd", lanes=4)]), random_inputs(GRAPH)
    expected = [program.run(image)[0].tolist(), program.profile.to_dict()]
    program.save(tmp_path / "net.byoc")
    np.save(tmp_path / "image.npy", image)
    script = (
        "import byoc, json, sys; program = byoc.load_program(sys.argv[1]);"
        "print(json.dumps([program.run(sys.argv[2])[0].tolist(), program.profile.to_dict()]))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "net.byoc", tmp_path / "image.npy"]
    )
    assert json.loads(printed) == expected
    assert expected[1]["cycles"] > 0


def test_a_file_of_format_1_still_opens():
    """It holds every primitive of that format, so none may be renamed or changed without a migration."""
    program, record = byoc.load_program(FIXTURES / "format1.byoc"), np.load(FIXTURES / "format1.npz")
    outputs = program.run(*(record[value.name] for value in program.graph.inputs))
    for name, got in zip(program.graph.output_names, outputs, strict=True):
        assert_same(got, record[name], name)
    assert program.targets == (byoc.target("vadd", lanes=4),)
    assert program.profile.compute_cycles == record["compute_cycles"]


def test_parameters_are_saved_as_they_are_now(tmp_path):
    builder = ops.Builder()
    gain = builder.parameter("gain", np.float32(1))
    program = byoc.compile(builder.build(scaled=ops.relu(builder.input("x", (2,)) * gain), gain=gain))
    program.set(gain=np.float32(3))
    program.save(tmp_path / "net.byoc")
    loaded = byoc.load_program(tmp_path / "net.byoc")
    assert loaded.graph.output_names == ("scaled", "gain")
    assert_same(loaded.run(np.float32([-1, 2]))[0], np.float32([0, 6]))
    loaded.set(gain=np.float32(-1))
    assert_same(loaded.run(np.float32([-1, 2]))[0], np.float32([1, 0]))


def test_the_users_own_target_and_operator_are_passed_in(tmp_path):
    @ops.operator(infer=lambda data, by: data)
    def roll(data, *, by):
        return np.roll(data, by)

    # It shares its name with an installed target, which must not be taken for it.
    mine, builder, path = python_target("vadd", ops.negate), ops.Builder(), tmp_path / "net.byoc"
    byoc.compile(builder.build(-roll(builder.input("x", (3,)), by=1)), [mine(lanes=2)]).save(path)
    with pytest.raises(ModelError, match='your own operator "roll"; pass it in operators'):
        byoc.load_program(path, [mine(lanes=2)])
    with pytest.raises(TargetError, match=r"needs vadd\(lanes=2\), which a file cannot bring"):
        byoc.load_program(path, operators=[roll])
    with pytest.raises(TargetError, match=r"saved with vadd\(lanes=2\), but you passed vadd\(lanes=1\)"):
        byoc.load_program(path, [mine()], operators=[roll])
    loaded = byoc.load_program(path, [mine(lanes=2)], operators=[roll])
    assert_same(loaded.run(np.float32([1, 2, 3]))[0], np.float32([-3, -1, -2]))
    assert loaded.profile.cycles == 2


@pytest.mark.parametrize("installed_as", ["{file}", "tvm-verilator"])
def test_a_file_cannot_name_code_to_run(saved, tmp_path, installed_as):
    file = tmp_path / "code.py"
    file.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    target = {
        "name": "t",
        "installed_as": installed_as.format(file=file),
        "parameters": {"library": str(file)},
    }
    edit(saved, lambda description: description.update(targets=[target]))
    with pytest.raises(TargetError, match="pass it in targets"):
        byoc.load_program(saved)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format=3), "has format 3, newer than 2; upgrade byoc"),
        (lambda d: d.pop("nodes"), "is damaged"),
        (lambda d: d["nodes"].reverse(), "before anything defines it"),
        (lambda d: d["nodes"][0].update(op="teleport"), 'no operator "teleport"'),
        (lambda d: d["nodes"][0]["attrs"].update(data_zero_point="0; call"), "data_zero_point must be int"),
        (lambda d: d["nodes"][0]["attrs"].update(stride=[1, 1]), r"gives int32 \[1, 11, 11, 8\], not"),
        (lambda d: d["values"][1].update(shape=[800, 3, 3, 3]), "is damaged"),
    ],
)
def test_a_newer_or_altered_file_is_refused(saved, change, message):
    edit(saved, change)
    with pytest.raises(ModelError, match=message):
        byoc.load_program(saved)


def test_damage_is_refused_or_harmless(saved):
    content, rng, inputs = saved.read_bytes(), np.random.default_rng(0), random_inputs(GRAPH)
    expected, refused = byoc.interpret(GRAPH, *inputs)[0], 0
    for attempt in range(150):
        damaged = bytearray(content[: rng.integers(len(content))] if attempt % 5 == 0 else content)
        damaged[rng.integers(len(damaged))] ^= 1 << rng.integers(8)
        saved.write_bytes(damaged)
        try:
            assert_same(byoc.load_program(saved).run(*inputs)[0], expected)
        except ModelError:
            refused += 1
    assert refused > 100


def test_a_missing_file_is_named():
    with pytest.raises(ModelError, match=r"cannot read the program missing\.byoc: No such file"):
        byoc.load_program("missing.byoc")
