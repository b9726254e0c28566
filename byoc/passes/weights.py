"""Move work on constant weights to compile time."""

from collections.abc import Mapping

from byoc import ops
from byoc.ir import Graph, Operator, float32
from byoc.ops import Tensor
from byoc.passes.rewrite import Rule, rewrite
from byoc.pattern import Match, Pattern, Reject, constant, op, optional, value

_OUTPUT_CHANNELS: dict[Operator, tuple[int, int]] = {
    ops.conv2d: (0, 3),
    ops.depthwise_conv2d: (3, 3),
    ops.conv2d_nchw: (0, 1),
    ops.dense: (0, -1),
}
"""The axis of the output channels in each operator's weights, and in its result."""


def _is_float_matrix(match: Match) -> Reject | None:
    weights = match["weights"].type
    if weights.rank != 2 or weights.dtype != float32 or not (weights.size and match["data"].type.size):
        return Reject(f"{weights} is no float matrix")
    return None


def _as_dense(match: Match, tensors: Mapping[str, Tensor]) -> Tensor:
    data, weights, attrs = tensors["data"], tensors["weights"], match.root.attrs
    if attrs["transpose_left"]:
        data = ops.transpose(data, axes=(*range(data.type.rank - 2), -1, -2))
    return ops.dense(data, weights if attrs["transpose_right"] else weights.value.array.T)


def transpose_weights(graph: Graph) -> Graph:
    """A matmul by a constant matrix becomes a dense layer, with its weights transposed once."""
    shape = op(ops.matmul, value("data"), constant("weights"))
    return rewrite(graph, Rule(Pattern("constant matmul", shape, _is_float_matrix), _as_dense))


def _normalizes_output_channels(match: Match) -> Reject | None:
    axis = _OUTPUT_CHANNELS[match.node("product").op][1] % match.output.type.rank
    if match.root.attrs["axis"] != axis or ("bias" in match and axis != match.output.type.rank - 1):
        return Reject("it does not normalize the output channels")
    return None


def _with_scaled_weights(match: Match, tensors: Mapping[str, Tensor]) -> Tensor:
    product = match.node("product")
    weights_axis, result_axis = _OUTPUT_CHANNELS[product.op]
    gain = tensors["scale"] / ops.sqrt(tensors["variance"] + match.root.attrs["epsilon"])
    shift = tensors["bias"] - tensors["mean"] if "bias" in match else -tensors["mean"]
    weights = tensors["weights"] * ops.neural.per_channel(gain, tensors["weights"], weights_axis)
    (result,) = gain.builder.append(product.op, [tensors["data"].value, weights.value], product.attrs)
    bias = shift * gain + tensors["offset"]
    return (
        result + ops.neural.per_channel(bias, result, 1) if result_axis == 1 else ops.bias_add(result, bias)
    )


def fold_batch_norms(graph: Graph) -> Graph:
    """A batch norm with constant statistics becomes part of the weights and bias before it."""
    product = op(tuple(_OUTPUT_CHANNELS), value("data"), constant("weights"), name="product")
    statistics = map(constant, ("scale", "offset", "mean", "variance"))
    shape = op(ops.batch_norm, optional(ops.bias_add, product, constant("bias")), *statistics)
    return rewrite(
        graph, Rule(Pattern("batch norm", shape, _normalizes_output_channels), _with_scaled_weights)
    )


def _is_per_channel(match: Match) -> Reject | None:
    data, bias = match["data"], match["bias"]
    if bias.shape != data.shape[-1:] or bias.type.rank != 1:
        return Reject("it is not one value per channel")
    return None


def recognize_biases(graph: Graph) -> Graph:
    """`dense(x, w) + b` with a constant vector is a `bias_add`, which fuses, folds and offloads as one."""
    products = (ops.conv2d, ops.depthwise_conv2d, ops.dense)
    shape = op(ops.add, op(products, name="data"), constant("bias"))
    rule = Rule(
        Pattern("bias", shape, _is_per_channel),
        lambda _, tensors: ops.bias_add(tensors["data"], tensors["bias"]),
    )
    return rewrite(graph, rule)
