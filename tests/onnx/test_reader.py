"""Shapes, cuts, external data, refusals and damage."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import byoc
from byoc.errors import ModelError
from byoc.explore.sweeps.workload import pack_models
from byoc.onnx import parse_model
from tests.onnx.networks import Sketch, mobilenet, resnet, runtime_outputs, sample
from tests.support.cli import run_cli
from tests.support.compare import assert_same


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(model, **options):
    onnx.save(model, "net.onnx")
    return byoc.load("net.onnx", **options)


def assert_refused(model, message, **options):
    with pytest.raises(ModelError, match=message):
        loaded(model, **options)


def with_open_axes():
    net = Sketch()
    words, mask = (net.input(name, ["batch", "length", 4]) for name in ("words", "mask"))
    return net.model(net.Mul(words, mask))


def test_open_axes_with_one_name_share_an_extent():
    assert [value.shape for value in loaded(with_open_axes(), shapes={"mask": (2, 7, 4)}).inputs] == [
        (2, 7, 4)
    ] * 2


def test_open_axes_need_a_shape_that_fits():
    assert_refused(with_open_axes(), r'input "words" is \[-1, -1, 4\].*--shape')
    assert_refused(with_open_axes(), r"cannot be \[1, 7, 5\]", shapes={"words": (1, 7, 5)})
    assert_refused(with_open_axes(), 'no input "word"', shapes={"word": (1, 7, 4)})


@pytest.mark.parametrize("is_open", [False, True])
def test_a_batch_gives_each_sample_its_own_result(is_open):
    model = resnet()
    samples = [sample(model, seed) for seed in range(3)]
    expected = np.concatenate([runtime_outputs(model, each)[0] for each in samples])
    if is_open:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    (got,) = byoc.interpret(loaded(model, batch=3), np.concatenate([each["image"] for each in samples]))
    assert_same(got, expected)


def test_a_cut_keeps_the_files_layout_and_layers_keep_its_names():
    model = resnet()
    graph = loaded(model, outputs=["maxpool2"])
    model.graph.output.add().name = "maxpool2"
    assert_same(byoc.interpret(graph, *sample(model).values())[0], runtime_outputs(model, sample(model))[1])
    assert graph.output_names == ("maxpool2",) and graph.operator_names["maxpool2"] == "MaxPool"
    assert_refused(model, 'no tensor called "maxpool".*did you mean "maxpool2"', outputs=["maxpool"])


def test_a_layer_with_a_fused_activation_is_called_by_its_own_operator():
    graph = loaded(resnet())
    assert [graph.operator_names[node.layer] for node in graph.nodes if node.macs] == ["Conv"] * 3 + ["Gemm"]


def test_all_that_is_unsupported_is_listed_at_once_with_a_way_round():
    net = Sketch()
    features = net.Relu(net.input("x", [2, 3]), name="features")
    x = net.Pow(net.Cast(net.Tan(net.Tan(features)), to=TensorProto.INT32), 3)
    branch = helper.make_graph(
        [helper.make_node("Det", ["x"], ["d"])], "branch", [], [onnx.ValueInfoProto(name="d")]
    )
    chosen = net.If(net.Cast(x, to=TensorProto.BOOL), then_branch=branch, else_branch=branch)
    model = net.model(net.Strange(net.NonZero(x), domain="org.example"), chosen)
    assert_refused(
        model,
        "unsupported operators: If with a condition known only at run time around Det, "
        r"NonZero with data known only at run time, Pow on int32, Tan \(2 times\), org.example.Strange; "
        ".*pass --output features,",
    )
    assert loaded(model, outputs=["features"]).output_names == ("features",)


def test_a_detector_runs_up_to_its_non_max_suppression_with_the_options_that_its_refusal_gives(capsys):
    net = Sketch()
    x = net.Reshape(net.conv(net.input("image", [1, 3, 8, 8]), 3, 6), [1, 6, 64])
    boxes = net.Transpose(net.Slice(x, [0], [4], [1]), perm=[0, 2, 1], name="/head/all boxes")
    kept = net.NonMaxSuppression(boxes, net.Sigmoid(net.Slice(x, [4], [6], [1]), name="scores"), [10], [0.5])
    onnx.save(net.model(net.Gather(boxes, net.Gather(kept, 2, axis=1), axis=1)), "net.onnx")
    refusal = run_cli(capsys, "explain", "net.onnx")
    options = "--output '/head/all boxes' --output scores"
    assert refusal.status == 2 and "NonMaxSuppression" in refusal.err and options in refusal.err
    assert run_cli(capsys, "explain", "net.onnx", *shlex.split(options)).status == 0


def test_a_models_own_functions_are_inlined():
    text = """
        <ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        net (float[2, 3] x) => (float[2, 3] y) {
            top = Constant <value_float = 0.5> ()
            a = local.Leak <slope = 0.3> (x, top)
            y = local.Leak (a)
        }
        <domain: "local", opset_import: ["" : 18]>
        Leak <slope: float = 0.1> (data, most) => (result) {
            leaked = LeakyRelu <alpha: float = @slope> (data)
            result = Clip (leaked, "", most)
        }
    """
    x = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)
    (got,) = byoc.interpret(loaded(onnx.parser.parse_model(text)), x)
    assert_same(got, np.where(x < 0, x * np.float32(0.03), np.minimum(x, 0.5)))


def test_nodes_may_come_in_any_order():
    model, shuffled = resnet(), resnet()
    shuffled.graph.node.reverse()
    assert_same(*(byoc.interpret(loaded(each), *sample(model).values())[0] for each in (model, shuffled)))


def damaged(edit):
    model = resnet()
    edit(model, model.graph)
    return model


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model, _: setattr(model.opset_import[0], "version", 9), "opset 9, .*version_converter"),
        (lambda model, _: setattr(model.opset_import[0], "version", 999), "opset 999, .*upgrade"),
        (lambda _, graph: graph.node[0].input.__setitem__(0, "relu1"), "there is a cycle"),
        (lambda _, graph: graph.node[0].input.__setitem__(0, "lost"), '"lost" is no input'),
        (lambda _, graph: graph.node[1].output.__setitem__(0, "conv0"), '"conv0" is defined twice'),
        (
            lambda _, graph: graph.initializer[0].dims.__setitem__(0, 9),
            'data of tensor "constant0" does not fit',
        ),
        (lambda _, graph: graph.initializer[0].dims.__setitem__(0, 2**40), "past the limit"),
        (
            lambda _, graph: graph.node[0].attribute[2].ints.__setitem__(0, 0),
            r'"conv0" \(Conv\): its strides',
        ),
        (lambda _, graph: setattr(graph.input[0].type.tensor_type, "elem_type", 11), '"image" is float64'),
        (
            lambda _, graph: setattr(graph.output[0].type.tensor_type, "elem_type", 7),
            "but the file says int64",
        ),
    ],
)
def test_damage_is_named(edit, message):
    assert_refused(damaged(edit), message)


@pytest.mark.parametrize("scale", [0.0, -1.0, np.inf, np.nan])
def test_a_scale_must_be_positive_and_finite(scale):
    net = Sketch()
    assert_refused(
        net.model(net.QuantizeLinear(net.input("x", [4]), scale)), "a scale must be positive and finite"
    )


def test_a_huge_constant_is_refused_before_it_is_made():
    net = Sketch()
    assert_refused(net.model(net.ConstantOfShape([2**20, 2**20])), "past the limit")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not an ONNX model: it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is not an ONNX model: it is a Git LFS pointer"),
        (b"some text", "does not begin as .onnx files do"),
        (resnet().SerializeToString()[:-40], "damaged or cut short"),
        (resnet().SerializeToString()[:-6], "damaged or cut short"),
    ],
    ids=range(5),
)
def test_other_files_are_named_for_what_they_are(content, message):
    Path("net.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        byoc.load("net.onnx")


def test_the_format_is_told_by_the_content():
    onnx.save(resnet(), "blob")
    assert byoc.load("blob").inputs[0].name == "image"


def save_with_external_data(path="model/net.onnx", location="weights.csv"):
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(resnet(), path, save_as_external_data=True, location=location, size_threshold=0)


def assert_is_resnet(path):
    inputs = sample(resnet())
    assert_same(byoc.interpret(byoc.load(path), *inputs.values())[0], runtime_outputs(resnet(), inputs)[0])


def test_external_data_is_found_beside_the_model_or_through_a_download_caches_links():
    save_with_external_data()
    assert_is_resnet("model/net.onnx")
    Path("snapshot").mkdir()
    for name in ("net.onnx", "weights.csv"):
        Path("model", name).rename(f"model/blob of {name}")
        Path("snapshot", name).symlink_to(f"../model/blob of {name}")
    assert_is_resnet("snapshot/net.onnx")


@pytest.mark.parametrize("location", ["../secret", "link", "{folder}/secret"])
def test_external_data_outside_the_folder_is_refused(location, tmp_path):
    save_with_external_data()
    Path("model/weights.csv").rename("secret")
    Path("model/link").symlink_to("../secret")
    model = onnx.load("model/net.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(folder=tmp_path)
    Path("model/net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="lies outside the model's folder"):
        byoc.load("model/net.onnx")


def test_external_data_that_is_short_or_missing_is_named():
    save_with_external_data()
    with pytest.raises(ModelError, match="only if the model is loaded from its file"):
        parse_model(Path("model/net.onnx").read_bytes())
    os.truncate("model/weights.csv", 100)
    with pytest.raises(ModelError, match=r'"weights\.csv" is cut short'):
        byoc.load("model/net.onnx")
    Path("model/weights.csv").unlink()
    with pytest.raises(ModelError, match=r'"weights\.csv" is missing'):
        byoc.load("model/net.onnx")


def test_no_command_writes_over_external_data(capsys):
    save_with_external_data(location="weights.npz")
    before = Path("model/weights.npz").read_bytes()
    finished = run_cli(capsys, "run", "model/net.onnx", "--save", "model/weights.npz")
    assert finished.status == 2 and "also reads or writes that file" in finished.err
    assert Path("model/weights.npz").read_bytes() == before


def test_a_sweep_sees_a_change_in_external_data():
    save_with_external_data()
    (before,) = pack_models("model/net.onnx", (), None)
    with Path("model/weights.csv").open("r+b") as file:
        file.write(b"\1")
    (after,) = pack_models("model/net.onnx", (), None)
    assert before.key != after.key and before.info.name == "net"


def test_a_float_model_is_quantized_from_the_command_line(capsys):
    onnx.save(mobilenet(), "net.onnx")
    np.save("image.npy", sample(mobilenet())["image"])
    assert run_cli(capsys, "quantize", "net.onnx", "image.npy").status == 0
    assert byoc.load("net_int8.tflite").inputs[0].shape == (1, 3, 16, 16)


def test_onnx_is_imported_only_for_an_onnx_model():
    code = (
        "import sys, byoc, byoc.api, byoc.cli, byoc.explore.sweeps, byoc.tflite; print('onnx' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_the_manuals_line_saves_a_tflite_file_after_only_importing_byoc():
    onnx.save(resnet(), "net.onnx")
    code = 'import byoc; byoc.tflite.write_model(byoc.load("net.onnx"), "net.tflite")'
    subprocess.run([sys.executable, "-c", code], check=True)
    assert byoc.load("net.tflite").inputs[0].name == "image"
