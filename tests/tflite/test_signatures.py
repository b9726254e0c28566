"""Which subgraph runs, and the names that a model's author gave."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from typer.main import get_command

import byoc
from byoc.cli import build_app
from byoc.errors import InputError, ModelError
from byoc.inputs import read_samples
from byoc.ops import layers
from byoc.quantize import quantize
from byoc.tflite import parse_model, serialize_model
from tests.support import Network, assert_same
from tests.support.cli import run_cli
from tests.support.litert import edited

KERAS = Path(__file__).with_name("keras") / "classifier_float32.tflite"
LEFT, RIGHT = np.float32([[5, 7]]), np.float32([[2, 3]])


def with_signatures(*names):
    """A file whose first signature subtracts "right" from "left", and whose second divides."""
    net = Network("float32")
    left, right = net.data(1, 2), net.data(1, 2)
    graph = net.build(layers.subtract(left, right), layers.divide(left, right))

    def entries(**indices):
        return [schema.TensorMapT(name=name, tensorIndex=index) for name, index in indices.items()]

    def split(model):
        (whole,) = model.subgraphs
        model.subgraphs = [
            schema.SubGraphT(whole.tensors, whole.inputs, each.outputs, [each]) for each in whole.operators
        ]
        model.signatureDefs = [
            schema.SignatureDefT(
                entries(right=whole.inputs[1], left=whole.inputs[0]),
                entries(result=whole.outputs[at]),
                name,
                at,
            )
            for at, name in enumerate(names)
        ]

    return edited(serialize_model(graph), split)


def litert_result(content, signature):
    litert = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    return litert.get_signature_runner(signature)(left=LEFT, right=RIGHT)["result"]


@pytest.mark.parametrize(
    ("names", "asked", "runs"),
    [
        (("decode", "serving_default"), None, "serving_default"),
        (("decode", "serving_default"), "decode", "decode"),
        (("decode", "encode"), "encode", "encode"),
        (("decode",), None, "decode"),
    ],
)
def test_the_chosen_signature_runs_and_is_written_back(tmp_path, names, asked, runs):
    (path := tmp_path / "model.tflite").write_bytes(content := with_signatures(*names))
    graph, expected = byoc.load(path, signature=asked), litert_result(content, runs)
    assert (graph.signature.name, graph.signature.outputs) == (runs, {"result": 0})
    assert_same(byoc.compile(graph).run(right=RIGHT, left=LEFT)[0], expected)
    assert_same(litert_result(serialize_model(graph), runs), expected)


@pytest.mark.parametrize(
    ("names", "asked", "message"),
    [
        (("decode", "encode"), None, 'no signature "serving_default"; it has "decode", "encode"; choose one'),
        (("decode",), "encode", 'no signature "encode"; it has "decode"$'),
        ((), "encode", 'no signature "encode"; it has none'),
        (("a", "b", "serving_default"), None, "there is no subgraph 2"),
    ],
)
def test_a_signature_that_is_not_there_is_named(names, asked, message):
    def add_third(model):
        model.signatureDefs.append(schema.SignatureDefT([], [], names[2], 2))

    content = with_signatures(*names[:2])
    with pytest.raises(ModelError, match=message):
        parse_model(edited(content, add_third) if names[2:] else content, signature=asked)


def test_either_name_of_an_input_will_do_but_only_once(tmp_path):
    byoc.compile(parse_model(with_signatures("subtract"))).save(tmp_path / "saved")
    program = byoc.load_program(tmp_path / "saved")
    for named in ({"right": RIGHT, "input0": LEFT}, {"input1": RIGHT, "input0": LEFT}):
        assert_same(program.run(**named)[0], LEFT - RIGHT)
    with pytest.raises(InputError, match=r'"left" was given twice; .* are "input0" or "left" \(float32'):
        program.run(input0=LEFT, left=LEFT)


def test_files_take_the_signatures_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = parse_model(with_signatures("subtract"))
    np.savez("both.npz", right=RIGHT, left=LEFT)
    np.savez("twice.npz", right=RIGHT, left=LEFT, input0=RIGHT)
    np.save("left.npy", LEFT)
    np.save("right.npy", RIGHT)
    for arguments in (["both.npz"], ["right=right.npy", "left.npy"]):
        np.testing.assert_array_equal(read_samples(graph, arguments)[0].arrays, [LEFT, RIGHT])
    with pytest.raises(InputError, match='holds one input twice, as "left" and "input0"'):
        read_samples(graph, ["twice.npz"])[0]


def test_keras_names_set_shapes_and_survive_quantizing():
    shape = (2, *byoc.load(KERAS).inputs[0].shape[1:])
    graph = byoc.load(KERAS, shapes={"keras_tensor": shape})
    assert graph.inputs[0].shape == shape
    content = serialize_model(quantize(graph, [[np.ones(shape, np.float32)]]))
    assert (
        Interpreter(model_content=content).get_signature_list()
        == Interpreter(str(KERAS)).get_signature_list()
    )


def test_a_graph_that_has_lost_its_inputs_names_none():
    graph = parse_model(with_signatures("subtract"))
    assert replace(graph, inputs=graph.inputs[:1]).signature.inputs == {"left": 0}


def test_run_takes_a_signature_and_shows_its_names(tmp_path, capsys):
    (path := tmp_path / "model.tflite").write_bytes(with_signatures("subtract", "serving_default"))
    np.savez(inputs := tmp_path / "both.npz", right=RIGHT, left=LEFT)
    assert "float32 [1, 2], called result" in run_cli(capsys, "run", path, inputs).out
    for options, expected in (((), LEFT / RIGHT), (("--signature", "subtract"), LEFT - RIGHT)):
        document = json.loads(run_cli(capsys, "run", path, inputs, "--json", *options).out)
        assert (document["outputs"], document["signature"]["outputs"]) == ([expected.tolist()], {"result": 0})


def test_every_command_that_reads_a_model_looks_for_the_signature(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.tflite").write_bytes(with_signatures("subtract"))
    arguments = {
        "check": "vadd --model model.tflite",
        "explain": "model.tflite -t vadd",
        "export": "model.tflite net.o",
        "quantize": "model.tflite .",
        "replay": "model.tflite -t vadd",
        "run": "model.tflite",
        "sweep": "model.tflite -t vadd",
        "tune": "model.tflite records.jsonl",
    }
    commands = get_command(build_app()).commands
    assert arguments.keys() == {
        name for name in commands if any(each.name == "model" for each in commands[name].params)
    }
    for name, rest in arguments.items():
        done = run_cli(capsys, name, *rest.split(), "--signature", "absent")
        assert (done.status, 'it has no signature "absent"' in done.err) == (2, True), name


def test_a_sweep_keeps_the_points_of_two_signatures_apart(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(with_signatures("subtract", "serving_default"))
    inputs = {"right": RIGHT, "left": LEFT}
    first, second = (
        byoc.sweep(path, "vadd", inputs=inputs, signature=name, jobs=1) for name in (None, "subtract")
    )
    assert first.models[0].sha256 != second.models[0].sha256
    assert [results[0].profile.layers[0].name for results in (first, second)] == ["divide_1", "subtract_0"]
