"""Sparse and 4-bit weights, against LiteRT on the same file."""

import copy

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from byoc.errors import ModelError
from byoc.ir import Quantization
from byoc.ops import layers
from byoc.tflite import parse_model, serialize_model
from tests.support import Network, assert_same, random_array, random_inputs
from tests.support.litert import assert_runs_like_litert, edited

VECTORS = {"int32": schema.Int32VectorT, "uint16": schema.Uint16VectorT, "uint8": schema.Uint8VectorT}


def one_layer(kind, dtype, weights):
    net = Network(dtype)
    axis = 3 if kind == "depthwise" else 0
    scales = Quantization(net.scale(0.02, weights.shape[axis]), axis=axis)
    constant = net.constant(weights, scales if weights.dtype == np.int8 else None, name="weights")
    if kind == "dense":
        return net.build(layers.fully_connected(net.data(3, weights.shape[1]), constant, output=net.quant()))
    if kind == "embedding":
        return net.build(layers.embedding(constant, net.input("at", (1,), "int32"), dtype="float32"))
    layer = layers.depthwise if kind == "depthwise" else layers.convolution
    return net.build(layer(net.data(1, 5, 5, weights.shape[3]), constant, output=net.quant()))


def weights_of(model):
    return next(each for each in model.subgraphs[0].tensors if each.name == b"weights")


@pytest.mark.parametrize(
    ("kind", "dtype", "shape"),
    [
        ("dense", "int8", (5, 7)),
        ("dense", "int16", (5, 7)),
        ("dense", "float32", (5, 7)),
        ("conv", "int8", (3, 3, 3, 5)),
        ("depthwise", "int8", (1, 3, 3, 5)),
        ("embedding", "float32", (3, 6)),
    ],
)
def test_four_bit_weights(kind, dtype, shape):
    weights = np.random.default_rng(0).integers(-8, 8, shape, np.int8)

    def pack(model):
        halves = np.append(weights.ravel(), [0] * (weights.size % 2)).astype(np.uint8) & 15
        weights_of(model).type = schema.TensorType.INT4
        model.buffers[weights_of(model).buffer].data = halves[::2] | halves[1::2] << 4

    graph = one_layer(kind, dtype, weights)
    inputs = [np.int32([2])] if kind == "embedding" else random_inputs(graph)
    assert_runs_like_litert(edited(serialize_model(graph), pack), inputs)


def sparse_form(weights, order, blocks, listed, index_type):
    """The stored values and their description. `listed` are the levels that list their indices."""
    blocked = [
        (extent // blocks.get(axis, 1), blocks.get(axis, 1)) for axis, extent in enumerate(weights.shape)
    ]
    inner = [2 * axis + 1 for axis in blocks]
    rest = [2 * axis + 1 for axis in range(weights.ndim) if axis not in blocks]
    tree = weights.reshape(np.ravel(blocked)).transpose([2 * axis for axis in order] + inner + rest)
    entries, levels = [tree.reshape(tree.shape[: weights.ndim + len(blocks)])], []
    for level, extent in enumerate(entries[0].shape):
        kept = [[at for at in range(extent) if level not in listed or each[at].any()] for each in entries]
        entries = [each[at] for each, indices in zip(entries, kept, strict=True) for at in indices]
        levels.append(schema.DimensionMetadataT(denseSize=extent))
        if level in listed:
            kind = getattr(schema.SparseIndexVector, VECTORS[index_type].__name__[:-1])
            segments, indices = np.cumsum([0, *map(len, kept)]), np.concatenate(kept)
            vectors = (VECTORS[index_type](each.astype(index_type)) for each in (segments, indices))
            levels[-1] = schema.DimensionMetadataT(1, 0, kind, next(vectors), kind, next(vectors))
    traversal = [*order, *range(weights.ndim, len(levels))]
    return np.array(entries), schema.SparsityParametersT(traversal, list(blocks), levels)


def sparse_model(dtype, shape, order, blocks, listed, index_type="int32", densify=True):
    rng = np.random.default_rng(0)
    weights = random_array(rng, dtype, shape) * (rng.random(shape) < 0.15)
    graph = one_layer("dense" if len(shape) == 2 else "conv", dtype, weights)

    def compress(model):
        tensors, tensor = model.subgraphs[0].tensors, weights_of(model)
        if densify:
            place = tensors.index(tensor)
            tensors[place] = copy.copy(tensor)
            tensors[place].buffer, tensors[place].name = 0, "dense"
            tensors.append(tensor)
            model.operatorCodes.append(schema.OperatorCodeT(124, builtinCode=schema.BuiltinOperator.DENSIFY))
            model.subgraphs[0].operators.insert(0, schema.OperatorT(1, [len(tensors) - 1], [place]))
        values, tensor.sparsity = sparse_form(weights, order, blocks, listed, index_type)
        model.buffers[tensor.buffer].data = values.view(np.uint8)

    return edited(serialize_model(graph), compress), weights


@pytest.mark.parametrize(
    "form",
    [
        ("float32", (8, 12), (0, 1), {}, {1}),
        ("float32", (8, 12), (1, 0), {}, {0, 1}, "uint16"),
        ("int8", (8, 12), (0, 1), {1: 4}, {1}, "uint8"),
        ("float32", (8, 12), (0, 1), {0: 2, 1: 3}, {1}),
        ("int8", (8, 3, 3, 4), (0, 1, 2, 3), {0: 4}, {3}),
        ("float32", (8, 12), (0, 1), {1: 4}, {1}, "int32", False),
    ],
)
def test_sparse_weights(form):
    content, weights = sparse_model(*form)
    graph = parse_model(content)
    assert_same(graph.nodes[0].inputs[1].array, weights)
    assert_runs_like_litert(content, random_inputs(graph))


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("arrayIndices", lambda values: values + 12),
        ("arraySegments", lambda values: values[::-1]),
        ("arraySegments", lambda values: values[1:]),
    ],
)
def test_damaged_indices_are_refused(member, change):
    def damage(model):
        vector = getattr(weights_of(model).sparsity.dimMetadata[1], member)
        vector.values = change(vector.values)

    with pytest.raises(ModelError, match='tensor "weights": its sparse indices are out of range'):
        parse_model(edited(sparse_model("float32", (8, 12), (0, 1), {}, {1})[0], damage))
