"""`outputs=` and `--output`, the names that a refusal suggests, and `--shape`."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import byoc
from byoc.errors import ModelError
from byoc.explore.sweeps.workload import pack_models
from byoc.ops import layers
from byoc.tflite import parse_model, serialize_model
from tests.support import assert_same, random_inputs
from tests.support.cli import run_cli
from tests.support.litert import edited, litert_outputs

DATA = np.float32([[-1, 2, -3, 4]])


def forked(first="left half", second="right"):
    builder = byoc.Builder()
    x = builder.input("x", (1, 4))
    left, right = layers.relu(x, name=first), layers.square(x, name=second)
    graph = builder.build(layers.tanh(layers.maximum(left, right, name="joined"), name="last"), right)
    signature = {"name": "serving_default", "inputs": {"x": 0}, "outputs": {"scores": 0, "squares": 1}}
    return serialize_model(replace(graph, metadata={"signature": signature, "labels": [None, list("abcd")]}))


def with_a_custom_join(model):
    code = model.operatorCodes[model.subgraphs[0].operators[2].opcodeIndex]
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
    code.customCode = "Join"


def suggested(message):
    return shlex.split(message.partition("before that, pass ")[2].partition(", or the same")[0])


def test_the_suggested_cut_runs(tmp_path, capsys):
    (path := tmp_path / "model.tflite").write_bytes(edited(forked(), with_a_custom_join))
    np.save(tmp_path / "x.npy", DATA)
    flags = suggested(run_cli(capsys, "run", path).err)
    assert flags == ["--output", "left half", "--output", "right"]
    result = json.loads(run_cli(capsys, "run", path, tmp_path / "x.npy", *flags, "--json").out)
    assert result["output_names"] == ["left half", "right"]
    assert result["outputs"] == [[[0, 2, 0, 4]], [[1, 4, 9, 16]]]


def test_labels_and_the_signature_follow_their_outputs():
    graph = parse_model(forked(), outputs=["squares", "left half"])
    assert [node.layer for node in graph.nodes] == ["left half", "right"]
    assert graph.signature.outputs == {"squares": 0}
    assert graph.metadata["labels"] == [list("abcd"), None]
    assert "labels" not in parse_model(forked(), outputs="joined").metadata


def test_a_repeated_name_is_told_apart_by_its_layer():
    content = forked("same", "same")
    with pytest.raises(ModelError, match=r'2 tensors are called "same"; choose one .* such as "same#0"'):
        parse_model(content, outputs=["same"])
    assert_same(byoc.interpret(parse_model(content, outputs=["same#1"]), DATA)[0], DATA * DATA)
    with pytest.raises(ModelError, match="pass --output 'same#0' --output 'same#1'"):
        parse_model(edited(content, with_a_custom_join))


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["joind"], 'no tensor called "joind"; did you mean "joined"'),
        (["last", "last"], "is given twice"),
        ([], "at least one output"),
        ([3], "given by its name"),
    ],
)
def test_bad_names_are_refused(outputs, message):
    with pytest.raises(ModelError, match=message):
        parse_model(forked(), outputs=outputs)


def test_a_sweep_takes_a_cut_as_another_model(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(forked())
    keys = {pack_models(path, (), None, outputs=each)[0].key for each in (None, ["right"], ["joined"])}
    assert len(keys) == 3


def test_a_shape_on_the_command_line(tmp_path, capsys):
    def open_width(model):
        for tensor in model.subgraphs[0].tensors:
            tensor.shape, tensor.shapeSignature = [1, 1], [1, -1]

    (path := tmp_path / "model.tflite").write_bytes(edited(forked(), open_width))
    assert "give its shape with --shape" in run_cli(capsys, "run", path).err
    assert "as in image=1,224,224,3" in run_cli(capsys, "run", path, "--shape", "1,7").err
    result = json.loads(run_cli(capsys, "run", path, "--shape", "x=1,7", "--output", "last", "--json").out)
    assert np.shape(result["outputs"]) == (1, 1, 7)


@pytest.mark.system
def test_posenet_runs_up_to_its_decoder(shared_data):
    def without_decoder(model):
        model.subgraphs[0].outputs = model.subgraphs[0].operators.pop().inputs
        model.operatorCodes = [
            each if not each.customCode else model.operatorCodes[0] for each in model.operatorCodes
        ]

    (path,) = (shared_data / "models").glob("posenet_*")
    with pytest.raises(ModelError) as refusal:
        byoc.load(path)
    graph = byoc.load(path, outputs=suggested(str(refusal.value))[1::2])
    inputs = random_inputs(graph)
    expected = litert_outputs(edited(path.read_bytes(), without_decoder), inputs)
    for got, right in zip(byoc.compile(graph).run(*inputs), expected, strict=True):
        assert_same(got, right)
