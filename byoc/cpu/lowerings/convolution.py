"""Convolutions."""

from byoc import ops
from byoc.cpu.builder import Builder
from byoc.cpu.depthwise import Depthwise
from byoc.cpu.gemm import Gemm
from byoc.cpu.registry import lowering
from byoc.cpu.tensor import Tensor
from byoc.ir import Node, float32, int16
from byoc.ops import Window

_WIDEST_DEPTHWISE = 32  # The depthwise kernel unrolls a window's row.


def _zero_points(node: Node) -> dict[str, int]:
    return {name: node.attrs[name] for name in ("data_zero_point", "weight_zero_point")}


@lowering(ops.conv2d, epilogue=True)
def conv2d(k: Builder, node: Node, out: Tensor, data: Tensor, weights: Tensor) -> None:
    Gemm(k, out, data, weights, Window.of(node), **_zero_points(node)).emit()


@lowering(ops.depthwise_conv2d, epilogue=True)
def depthwise_conv2d(k: Builder, node: Node, out: Tensor, data: Tensor, weights: Tensor) -> None:
    window, values, multiplier = Window.of(node), weights.values, out.shape[3] // data.shape[3]
    if values is None or data.shape[3] == 1 or window.size[1] > _WIDEST_DEPTHWISE:
        # A group for each channel of data.
        filters = weights.view(lambda a: a.transpose(3, 1, 2, 0))
        Gemm(k, out, data, filters, window, **_zero_points(node)).emit()
        return
    if multiplier > 1:
        repeated = k.scratch((*data.shape[:3], out.shape[3]), data.dtype)
        k.copy(repeated.reshape(-1, multiplier), data.reshape(-1, 1))
        data = repeated
    centred = (
        values[0] if values.dtype == float32 else values[0].astype(int16) - node.attrs["weight_zero_point"]
    )
    Depthwise(k, out, data, centred, window, node.attrs["data_zero_point"]).emit()
