"""Files as converters have written them, damaged files, and files past the limits."""

import copy
import gzip
import io
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import byoc
from byoc import ops, zoo
from byoc.errors import ModelError
from byoc.frontend import limits
from byoc.ops import layers
from byoc.tflite import parse_model, serialize_model
from tests.support import Network, assert_same, random_inputs
from tests.support.litert import edited, litert_outputs

Code = schema.BuiltinOperator
GRAPH = Network("int8").small_mobilenet()
CONTENT = serialize_model(GRAPH)
INPUTS = random_inputs(GRAPH)
KERAS = Path(__file__).with_name("keras")


def tensor(model, name):
    return next(each for each in model.subgraphs[0].tensors if each.name == name.encode())


def operator(model, index=0):
    return model.subgraphs[0].operators[index]


def weights(model):
    return model.subgraphs[0].tensors[operator(model).inputs[1]]


def code(model, index=0):
    return model.operatorCodes[operator(model, index).opcodeIndex]


def setting(find, **members):
    return lambda model: vars(find(model)).update(members)


def stem(model):
    return tensor(model, "stem")


def options(model):
    return operator(model).builtinOptions


def scales(model):
    return stem(model).quantization


def assert_means(content, expected):
    assert_same(byoc.interpret(parse_model(content), *INPUTS)[0], expected)


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_opcode_field_will_do(unset):
    content = edited(CONTENT, lambda model: [setattr(each, unset, 0) for each in model.operatorCodes])
    assert_means(content, litert_outputs(CONTENT, INPUTS)[0])


@pytest.mark.parametrize("absent", [[], [-1]])
def test_an_absent_bias_is_zero(absent):
    def zero(model):
        model.buffers[model.subgraphs[0].tensors[operator(model).inputs[2]].buffer].data = np.zeros(
            32, np.uint8
        )

    def drop(model):
        operator(model).inputs = [*operator(model).inputs[:2], *absent]

    assert_means(edited(CONTENT, drop), litert_outputs(edited(CONTENT, zero), INPUTS)[0])


@pytest.mark.parametrize("start", [1 << 16, (1 << 16) + 1])
def test_buffers_may_follow_the_flatbuffer(start):
    tail = bytearray()

    def move(model):
        for buffer in (each for each in model.buffers if each.data is not None):
            buffer.offset, buffer.size = start + len(tail), len(buffer.data)
            tail.extend(buffer.data.tobytes())
            buffer.data = None

    content = edited(CONTENT, move).ljust(start, b"\0") + tail
    assert_means(content, litert_outputs(CONTENT, INPUTS)[0])
    assert all(value.array.flags.aligned for value in parse_model(content).constants)
    with pytest.raises(ModelError, match="lies past the end of the file"):
        parse_model(content[:-1])


def test_absent_options_and_shapes_take_their_defaults():
    def strip(model):
        operator(model, 4).builtinOptions, operator(model, 4).builtinOptionsType = None, 0
        tensor(model, "residual").shape = None

    assert_means(edited(CONTENT, strip), litert_outputs(CONTENT, INPUTS)[0])


def test_an_old_reshape_has_its_shape_in_its_options():
    def move(model):
        operator(model).inputs, options(model).newShape = operator(model).inputs[:1], [3, -1]
        model.subgraphs[0].tensors[operator(model).outputs[0]].shape = None

    net = Network()
    content = edited(serialize_model(net.build(ops.reshape(net.data(12), shape=(3, 4)))), move)
    assert parse_model(content).outputs[0].shape == (3, 4)


def test_a_channel_with_the_scale_zero_gives_the_zero_point():
    def prune(model):
        weights(model).quantization.scale = weights(model).quantization.scale * (np.arange(8) > 0).astype(
            "f4"
        )

    content = edited(CONTENT, prune)
    assert_means(content, litert_outputs(content, INPUTS)[0])


def test_layers_with_empty_or_repeated_names_get_their_index():
    def rename(model):
        stem(model).name, tensor(model, "expand").name = b"", b"project"

    names = [node.layer for node in parse_model(edited(CONTENT, rename)).nodes]
    assert names[:4] == ["#0", "project#1", "depthwise", "project#3"]


def test_a_pytorch_export_offloads_as_fully_as_a_keras_one():
    """Channels come first, and each strided convolution has its padding as an operator before it."""
    net, margins = Network("int8"), ((0, 0), (1, 1), (1, 1), (0, 0))
    data = ops.transpose(net.data(1, 3, 16, 16), axes=(0, 2, 3, 1), name="to_nhwc")
    data = net.conv(layers.pad(data, widths=margins), 8, 3, stride=2, padding="valid", name="conv")
    data = net.depthwise(layers.pad(data, widths=margins), stride=2, padding="valid", name="depthwise")
    rows = byoc.explain(parse_model(serialize_model(net.build(data))), "npu")
    assert {row.name: row.target for row in rows} == {"to_nhwc": "npu", "conv": "npu", "depthwise": "npu"}


def test_labels_and_pixel_scaling_travel_in_the_file():
    metadata = {"labels": [list("abcdefghié")], "pixels": [{"mean": [1.0, 2.0, 3.0], "std": [4.0]}]}
    content = serialize_model(replace(GRAPH, metadata=metadata))
    assert parse_model(content).metadata == metadata
    assert zipfile.ZipFile(io.BytesIO(content)).namelist() == ["labels.txt"]
    assert parse_model(edited(content, lambda _: None)).metadata == {"pixels": metadata["pixels"]}


def test_googles_metadata_is_read(shared_data):
    metadata = byoc.load(shared_data / "models/mobilenet_v2_1.0_224_quant.tflite").metadata
    assert metadata["pixels"] == [{"mean": [127.5], "std": [127.5]}]
    assert metadata["labels"] == [(shared_data / "imagenet_labels.txt").read_text().splitlines()]


def test_a_batch_is_held_to_the_limits():
    with pytest.raises(ModelError, match="past the limit of 134,217,728 elements"):
        byoc.load(KERAS / "classifier_int8.tflite", batch=10**6)


def test_open_sides_must_be_given():
    def open_sides(model):
        for each in model.subgraphs[0].tensors:
            if len(each.shape) == 4 and model.buffers[each.buffer].data is None:
                each.shape, each.shapeSignature = [1, 1, 1, each.shape[3]], [1, -1, -1, each.shape[3]]

    content = edited(CONTENT, open_sides)
    with pytest.raises(ModelError, match=r'"image" is \[1, -1, -1, 3\], with more open than its batch'):
        parse_model(content)
    with pytest.raises(ModelError, match=r"so it cannot be \[1, 12, 12, 4\]"):
        parse_model(content, shapes={"image": [1, 12, 12, 4]})
    graph = parse_model(content, shapes={"image": [1, 12, 12, 3]})
    assert_same(byoc.interpret(graph, *INPUTS)[0], litert_outputs(CONTENT, INPUTS)[0])


@pytest.mark.parametrize(
    ("number", "operands", "expected"),
    [
        (Code.SHAPE, ["x"], [2, 3]),
        (Code.RANK, ["x"], 2),
        (Code.ZEROS_LIKE, ["x"], [[0] * 3] * 2),
        (Code.RANGE, [9, 1, -3], [9, 6, 3]),
        (Code.BROADCAST_ARGS, [[2, 1], [3]], [2, 3]),
    ],
)
def test_shape_operators_become_constants(number, operands, expected):
    net = Network("int32")
    data = net.data(2, 3)
    terms = [data if each == "x" else net.constant(np.array(each, np.int32)) for each in operands]

    def recode(model):
        code(model).builtinCode, code(model).deprecatedBuiltinCode = number, min(number, 127)
        operator(model).inputs = operator(model).inputs[:-1]
        if number == Code.SHAPE:
            operator(model).builtinOptionsType = schema.BuiltinOptions.ShapeOptions
            operator(model).builtinOptions = schema.ShapeOptionsT(outType=schema.TensorType.INT32)
        model.subgraphs[0].tensors[operator(model).outputs[0]].shape = np.shape(expected)

    content = edited(serialize_model(net.build(layers.add_n(*terms, net.constant(np.int32(0))))), recode)
    graph = parse_model(content)
    assert (graph.nodes, graph.outputs[0].array.tolist()) == ((), expected)
    assert litert_outputs(content, random_inputs(graph))[0].tolist() == expected


def test_all_that_is_unsupported_is_listed_at_once():
    def spoil(model):
        code(model, 0).builtinCode = code(model, 0).deprecatedBuiltinCode = Code.RNN
        code(model, 4).builtinCode, code(model, 4).customCode = Code.CUSTOM, "FlexErf"
        code(model, 5).builtinCode = 999
        model.subgraphs[0].tensors[operator(model, 6).inputs[1]].type = schema.TensorType.COMPLEX64

    with pytest.raises(ModelError) as refusal:
        parse_model(edited(CONTENT, spoil))
    assert str(refusal.value) == (
        "the model: unsupported operators: FULLY_CONNECTED on complex64, "
        'RNN (3 times), custom operator "FlexErf", operator number 999; '
        "Flex operators need TensorFlow itself, so convert without SELECT_TF_OPS"
    )


def cycle(model):
    operator(model, 1).inputs = [operator(model, 3).outputs[0], *operator(model, 1).inputs[1:]]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (setting(operator, opcodeIndex=99), "there is no operator code 99"),
        (setting(operator, inputs=[0, 99, 2]), "there is no tensor 99"),
        (setting(operator, inputs=[-7, 1, 2]), "there is no tensor -7"),
        (setting(operator, inputs=[0, -1, 2]), "it lacks an operand"),
        (setting(operator, outputs=[0]), '"image" is defined twice'),
        (setting(operator, outputs=[]), r"\(CONV_2D\): it has no outputs"),
        (setting(operator, builtinOptionsType=11), "its options are AddOptions, not Conv2DOptions"),
        (cycle, '"project" is read before it is computed: there is a cycle'),
        (setting(weights, buffer=999), "there is no buffer 999"),
        (setting(weights, buffer=0), "has no data in this file"),
        (setting(weights, shape=[8, 3, 3, 4]), "is 288 bytes, but its buffer has 216"),
        (setting(weights, shape=[8, 9, 1, -3]), "a shape cannot be negative"),
        (
            setting(stem, shape=[1, 6, 6, 9]),
            r"gives int8 \[1, 6, 6, 8\], but the file says int8 \[1, 6, 6, 9\]",
        ),
        (
            setting(stem, type=schema.TensorType.INT16),
            "unsupported operators: .*CONV_2D from int8 to int16",
        ),
        (setting(stem, quantization=None), "needs a scale"),
        *((setting(scales, scale=[bad]), "positive and finite") for bad in (-1.0, np.nan, np.inf)),
        *((setting(scales, scale=[tiny]), "its scales ask for a factor") for tiny in (0.0, 1e-30)),
        (setting(scales, zeroPoint=[300]), "the zero point 300 does not fit int8"),
        (setting(lambda model: weights(model).quantization, quantizedDimension=3), "do not fit the shape"),
        (setting(options, strideH=0), "stride is one or two integers from 1 up"),
        (setting(options, dilationWFactor=-1), "dilation is one or two integers from 1 up"),
        (setting(options, padding=7), "Padding cannot be 7"),
        (
            setting(options, fusedActivationFunction=4),
            "activation must be .*'tanh'; this form .* is unsupported",
        ),
        (setting(options, dilationHFactor=10**6), "a window or stride of 2000001 is past the limit"),
        (setting(stem, shape=[1, 1 << 15, 1 << 15, 8]), "past the limit of 134,217,728 elements"),
        (setting(stem, shape=[1] * 9), "a rank of 9 is past the limit of 8"),
        (setting(operator, inputs=[0] * 2000), "past the limit of 1024"),
        (setting(lambda model: model, subgraphs=[]), "it holds no graph"),
    ],
)
def test_damage_is_named(edit, message):
    with pytest.raises(ModelError, match=message):
        parse_model(edited(CONTENT, edit))


def test_too_many_operators_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MOST_OPERATORS", 7)
    with pytest.raises(ModelError, match="8 operators are past the limit of 7"):
        parse_model(CONTENT)


def test_a_small_file_cannot_unfold_into_a_large_graph():
    def repeat(model):
        graph = model.subgraphs[0]
        graph.tensors += [copy.copy(graph.tensors[0]) for _ in range(200)]
        operator(model).inputs = list(range(len(graph.tensors) - 200, len(graph.tensors)))
        for index in operator(model).inputs:
            graph.tensors[index].buffer = graph.tensors[1].buffer

    net = Network("float32")
    content = serialize_model(net.build(layers.add_n(net.data(1 << 16), np.zeros(1 << 16, np.float32))))
    with pytest.raises(ModelError, match="past the limit of 16 times its size"):
        parse_model(edited(content, repeat))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.tflite").open("wb") as file:
        file.write(CONTENT)
        file.truncate(limits.MOST_FILE_BYTES + 1)
    with pytest.raises(ModelError, match="past the limit of 1 GiB"):
        byoc.load(tmp_path / "huge.tflite")


def test_a_file_cut_anywhere_is_refused():
    content = (KERAS / "classifier_int8.tflite").read_bytes()
    for length in range(8, len(content) - 8, 97):
        with pytest.raises(ModelError, match="cut short"):
            parse_model(content[:length])


def zipped(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"\n\n<!DOCTYPE html>\n<html>", "a web page; download the raw file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer; .*git lfs pull"),
        (b"\x89HDF\r\n\x1a\n", "a Keras HDF5 file; convert it with tf.lite"),
        (zipped("metadata.json", "config.json", "model.weights.h5"), "a Keras file; convert it with tf.lite"),
        (zipped("net/data.pkl"), "a PyTorch file"),
        (zipped("net.tflite"), "a zip archive; unpack it"),
        (zipped("program.json"), "a saved program"),
        (gzip.compress(CONTENT, mtime=0), "an archive; unpack it"),
        (tarfile.TarInfo("net.tflite").tobuf(), "an archive; unpack it"),
        (zoo.photo("rocket").read_bytes(), "a photo; give the model first"),
        (b"unsigned char m[] = {0x1c, 0x00, 0x00, 0x00, 0x54, 0x46, 0x4c, 0x33,", "a C array"),
        (b"just some text", "lacks the mark TFL3"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    (tmp_path / "net.tflite").write_bytes(content)
    with pytest.raises(ModelError, match=f"is not a TFLite model: .*{message}"):
        byoc.load(tmp_path / "net.tflite")


def test_a_saved_model_is_named(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ModelError, match="a TensorFlow SavedModel; convert it"):
        byoc.load(tmp_path)


@pytest.mark.parametrize("count", [150, pytest.param(1500, marks=pytest.mark.system)])
def test_mutated_models_run_or_are_refused(count):
    command = [sys.executable, "-m", "tests.tflite.fuzz", str(count), str(count)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert "'ran'" in done.stdout
    assert "'refused on import'" in done.stdout
