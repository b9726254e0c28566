"""Convolutions."""

from byoc import ops
from byoc.cpu.conv import Convolution, convolve, convolve_depthwise
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.registry import lowering
from byoc.cpu.emit.tensor import Tensor
from byoc.cpu.lowerings.subnormal_scaling import scale_as_subnormals
from byoc.ir import Node
from byoc.ops import Window

_WIDEST_DEPTHWISE = 32  # The depthwise method unrolls a window's row.


def _problem(k: KernelBuilder, node: Node, out: Tensor, data: Tensor, weights: Tensor) -> Convolution:
    zero_points = node.attrs["data_zero_point"], node.attrs["weight_zero_point"]
    conv = Convolution(k, out, data, weights, Window.of(node), *zero_points)
    scale_as_subnormals(conv)
    return conv


@lowering(ops.conv2d, epilogue=True)
def conv2d(k: KernelBuilder, node: Node, out: Tensor, data: Tensor, weights: Tensor) -> None:
    convolve(_problem(k, node, out, data, weights))


@lowering(ops.depthwise_conv2d, epilogue=True)
def depthwise_conv2d(k: KernelBuilder, node: Node, out: Tensor, data: Tensor, weights: Tensor) -> None:
    filters, multiplier = weights.view(lambda a: a.transpose(3, 1, 2, 0)), out.shape[3] // data.shape[3]
    if weights.values is None or data.shape[3] == 1 or weights.shape[2] > _WIDEST_DEPTHWISE:
        convolve(_problem(k, node, out, data, filters))
        return
    if multiplier > 1:
        repeated = k.scratch((*data.shape[:3], out.shape[3]), data.dtype)
        k.copy(repeated.reshape(*data.shape, multiplier), data.reshape(*data.shape, 1))
        data = repeated
    convolve_depthwise(_problem(k, node, out, data, filters))
