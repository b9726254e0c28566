"""Small ONNX networks in the forms that PyTorch's exporters give, and ONNX Runtime as their oracle."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization


class Sketch:
    """Calling a method named after an operator adds that node. Arrays and numbers become constants."""

    def __init__(self, opset=17):
        self.opset, self.random = opset, np.random.default_rng(0)
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        )
        return name

    def constant(self, data):
        array = np.asarray(data)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, operator):
        def add(*operands, results=1, name=None, **attributes):
            inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
            first = name or f"{operator.lower()}{len(self.nodes)}"
            outputs = [first, *(f"{first}_{at}" for at in range(1, results))]
            self.nodes.append(helper.make_node(operator, inputs, outputs, first, **attributes))
            return outputs if results > 1 else first

        return add

    def weights(self, *shape, fan_in=16):
        return self.random.normal(0, (2 / fan_in) ** 0.5, shape)

    def conv(self, data, inputs, outputs, size=1, stride=1, group=1, rank=2):
        weights = self.weights(outputs, inputs // group, *[size] * rank, fan_in=inputs // group * size**rank)
        geometry = {"pads": [size // 2] * 2 * rank, "strides": [stride] * rank, "group": group}
        return self.Conv(data, weights, self.weights(outputs), **geometry)

    def linear(self, data, inputs, outputs):
        return self.Add(
            self.weights(outputs), self.MatMul(data, self.weights(inputs, outputs, fan_in=inputs))
        )

    def model(self, *outputs):
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "sketch", self.inputs, declared, self.constants)
        domains = {"": self.opset, **{node.domain: 1 for node in self.nodes if node.domain}}
        opsets = [helper.make_opsetid(*each) for each in domains.items()]
        return onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=opsets, ir_version=10)
        )


def resnet():
    net = Sketch()
    x = net.Relu(net.conv(net.input("image", [1, 3, 24, 24]), 3, 8, 7, 2))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.Relu(net.Add(net.conv(net.Relu(net.conv(x, 8, 8, 3, group=2)), 8, 8, 3), x))
    x = net.Flatten(net.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]))
    return net.model(net.Softmax(net.Gemm(x, net.weights(10, 72, fan_in=720), net.weights(10), transB=1)))


def mobilenet():
    net = Sketch()
    x = net.HardSwish(net.conv(net.input("image", [1, 3, 16, 16]), 3, 8, 3, 2))
    y = net.Clip(net.conv(x, 8, 16, 5, group=8), 0.0, 6.0)
    gate = net.conv(net.Relu(net.conv(net.GlobalAveragePool(y), 16, 4)), 4, 16)
    x = net.Add(x, net.conv(net.Mul(y, net.HardSigmoid(gate, alpha=1 / 6)), 16, 8))
    x = net.ReduceMean(x, axes=[2, 3], keepdims=0)
    return net.model(net.Gemm(x, net.weights(10, 8), net.weights(10), transB=1))


def detector():
    net = Sketch()

    def silu(x):
        return net.Mul(x, net.Sigmoid(x))

    fine = silu(net.conv(net.input("image", [1, 3, 16, 16]), 3, 8, 3, 2))
    left, right = net.Split(fine, [4, 4], axis=1, results=2)
    x = net.Concat(left, right, net.Add(right, silu(net.conv(right, 4, 4, 3))), axis=1)
    coarse = net.LeakyRelu(net.conv(x, 12, 8, 3, 2), alpha=0.1)
    coarse = net.Concat(coarse, net.MaxPool(coarse, kernel_shape=[3, 3], pads=[1] * 4), axis=1)
    doubled = net.Resize(
        coarse, "", [1.0, 1, 2, 2], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    heads = net.conv(net.Concat(doubled, fine, axis=1), 24, 18), net.conv(coarse, 16, 18)
    x = net.Concat(*(net.Reshape(head, [1, 18, -1]) for head in heads), axis=2)
    bins = net.Softmax(
        net.Transpose(net.Reshape(net.Slice(x, [0], [16], [1]), [1, 4, 4, 80]), perm=[0, 2, 1, 3]), axis=1
    )
    boxes = net.Reshape(net.Conv(bins, np.arange(4.0).reshape(1, 4, 1, 1)), [1, 4, 80])
    return net.model(net.Sub(net.weights(1, 4, 80), boxes), net.Sigmoid(net.Slice(x, [16], [18], [1])))


def segmenter():
    net = Sketch()
    x = net.conv(net.Pad(net.input("image", [1, 3, 10, 10]), [0, 0, 1, 1] * 2, mode="reflect"), 3, 8, 3, 2)
    statistics = net.weights(8) + 1, net.weights(8), net.weights(8), abs(net.weights(8)) + 0.5
    x = net.PRelu(net.BatchNormalization(x, *statistics), net.weights(8, 1, 1))
    shuffled = net.Transpose(net.Reshape(x, [1, 2, 4, 6, 6]), perm=[0, 2, 1, 3, 4])
    x = net.Conv(net.Reshape(shuffled, [1, 8, 6, 6]), net.weights(8, 8, 3, 3), dilations=[2, 2], pads=[2] * 4)
    x = net.Relu(
        net.ConvTranspose(net.Tanh(x), net.weights(8, 8, 4, 4), net.weights(8), strides=[2, 2], pads=[1] * 4)
    )
    x = net.DepthToSpace(net.conv(x, 8, 12), blocksize=2, mode="CRD")
    return net.model(net.Resize(x, "", "", [1, 3, 37, 41], mode="linear"))


def listener():
    net = Sketch()
    x = net.Relu(net.conv(net.input("sound", [1, 4, 20]), 4, 8, 3, 2, rank=1))
    x = net.MaxPool(
        net.Relu(net.conv(x, 8, 8, 5, group=8, rank=1)), kernel_shape=[3], strides=[2], ceil_mode=1
    )
    return net.model(net.linear(net.Transpose(net.conv(x, 8, 8, rank=1), perm=[0, 2, 1]), 8, 5))


def encoder():
    net = Sketch()
    x = net.Conv(net.input("image", [1, 3, 8, 8]), net.weights(16, 3, 4, 4, fan_in=48), strides=[4, 4])
    x = net.Concat(net.weights(1, 1, 16), net.Transpose(net.Reshape(x, [1, 16, 4]), perm=[0, 2, 1]), axis=1)
    normal = net.LayerNormalization(x, net.weights(16) + 1, net.weights(16))
    heads = net.Concat(net.Slice(net.Shape(normal), [0], [2]), [3, 2, 8], axis=0)
    packed = net.Transpose(net.Reshape(net.linear(normal, 16, 48), heads), perm=[2, 0, 3, 1, 4])
    query, key, value = (net.Gather(packed, at, axis=0) for at in range(3))
    scores = net.Softmax(net.Div(net.MatMul(query, net.Transpose(key, perm=[0, 1, 3, 2])), 8**0.5))
    x = net.Add(x, net.Reshape(net.Transpose(net.MatMul(scores, value), perm=[0, 2, 1, 3]), [1, 5, 16]))
    wide = net.linear(x, 16, 32)
    wide = net.Mul(net.Mul(wide, net.Add(net.Erf(net.Div(wide, 2**0.5)), 1.0)), 0.5)
    return net.model(net.Gather(net.linear(wide, 32, 16), 0, axis=1))


NETWORKS = {each.__name__: each for each in (resnet, mobilenet, detector, segmenter, listener, encoder)}


def sample(model, seed=0):
    """Seeded float inputs, by name."""
    random = np.random.default_rng(seed)
    shapes = {
        each.name: [axis.dim_value for axis in each.type.tensor_type.shape.dim] for each in model.graph.input
    }
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


# Which of a product's inputs are its weights and their zero point. The data's zero point is always input 2.
_WEIGHTS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (3, 5)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (1, 3)),
}


def _with_unsigned_weights(model):
    """The same products, with 128 added to int8 weights that meet uint8 data, and to their zero points.

    On x86 without VNNI, ONNX Runtime saturates those products. Its own remedy needs its optimizer.
    """
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph = model.graph
    signed = {each.name: each for each in graph.initializer if each.data_type == onnx.TensorProto.INT8}
    unsigned = {each.name for each in graph.initializer if each.data_type == onnx.TensorProto.UINT8}
    unsigned |= {node.output[2] for node in graph.node if node.op_type == "DynamicQuantizeLinear"}
    for number, node in enumerate(graph.node):
        places, names = _WEIGHTS.get(node.op_type, ()), dict(enumerate(node.input))
        if names.get(2) in unsigned and all(names.get(place) in signed for place in places):
            for place in places:
                moved = numpy_helper.to_array(signed[names[place]]).astype(int) + 128
                node.input[place] = f"unsigned {number} {place}"
                graph.initializer.append(numpy_helper.from_array(np.asarray(moved, "u1"), node.input[place]))
    return model


def runtime_outputs(model, inputs):
    """What ONNX Runtime makes of each node as the file has it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = _with_unsigned_weights(model).SerializeToString()
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, model):
        self._samples = (sample(model, seed) for seed in range(1, 9))

    def get_next(self):
        return next(self._samples, None)


def quantized(model, form, data="int8", weights="int8", per_channel=False):
    """The model as ONNX Runtime quantizes it. `form` is "QDQ", "QOperator" or "dynamic"."""
    types = {"int8": quantization.QuantType.QInt8, "uint8": quantization.QuantType.QUInt8}
    options = {"weight_type": types[weights], "per_channel": per_channel}
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(model, source)
        try:
            if form == "dynamic":
                quantization.quantize_dynamic(source, result, **options)
            else:
                options.update(quant_format=quantization.QuantFormat[form], activation_type=types[data])
                quantization.quantize_static(source, result, _Calibration(model), **options)
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(result)


def layer_by_layer(model, inputs):
    """A model that computes each 8-bit tensor from ONNX Runtime's values of the 8-bit tensors before it.

    Gives that model, its inputs, and what ONNX Runtime has for its outputs.
    """
    apart = onnx.ModelProto.FromString(model.SerializeToString())
    graph = apart.graph
    known = {each.name for each in graph.output}
    graph.output.extend(
        onnx.ValueInfoProto(name=name) for node in graph.node for name in node.output if name not in known
    )
    values = dict(zip((each.name for each in graph.output), runtime_outputs(apart, inputs), strict=True))
    stored = {name: array for name, array in values.items() if array.dtype in (np.int8, np.uint8)}
    del graph.output[:], graph.value_info[:]
    for name, array in stored.items():
        graph.output.add().name = name
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(helper.make_tensor_value_info(f"given {name}", kind, array.shape))
    for node in graph.node:
        node.input[:] = [f"given {name}" if name in stored else name for name in node.input]
    return apart, [*inputs.values(), *stored.values()], stored
