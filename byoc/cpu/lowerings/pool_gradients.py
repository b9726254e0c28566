"""Gradients of pools. Each input pixel collects from the windows that hold it, so no two tasks collide."""

from collections.abc import Callable

from byoc import ops
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, maximum, minimum, where
from byoc.cpu.emit.registry import lowering
from byoc.cpu.emit.tensor import Tensor
from byoc.ir import Node, float32, int32
from byoc.ops import Window


def _collect(
    k: KernelBuilder, window: Window, out: Tensor, grad: Tensor, share: Callable[[list[Expr], Expr], Expr]
) -> None:
    """Sum `share(index of a window, number of the pixel)` over each pixel's windows."""

    def total(batch: Expr, y: Expr, x: Expr, channel: Expr) -> Expr:
        firsts, counts = [], []
        for axis, position in enumerate((y, x)):
            padded, stride = position + window.padding[axis][0], window.stride[axis]
            firsts.append(maximum(padded - window.size[axis] + stride, 0) // stride)
            counts.append(minimum(padded // stride + 1, grad.shape[axis + 1]) - firsts[-1])
        pixel = (y * out.shape[2] + x).cast(int32)
        return k.reduce(
            counts, lambda row, column: share([batch, firsts[0] + row, firsts[1] + column, channel], pixel)
        )

    _over_pixels(k, out, total)


def _over_pixels(k: KernelBuilder, out: Tensor, element: Callable[..., Expr]) -> None:
    """`k.compute` with vectors along the channels alone, since windows differ from pixel to pixel."""
    k.compute(out, element, lanes=1 if out.shape[3] == 1 else None)


@lowering(ops.sum_pool_grad, epilogue=True)
def sum_pool_grad(k: KernelBuilder, node: Node, out: Tensor, grad: Tensor) -> None:
    _collect(k, Window.of(node), out, grad, lambda index, _: grad[index])


@lowering(ops.max_pool_grad, epilogue=True)
def max_pool_grad(k: KernelBuilder, node: Node, out: Tensor, grad: Tensor, data: Tensor) -> None:
    window, winners = Window.of(node), k.scratch(grad.shape, int32)

    def winner(batch: Expr, row: Expr, column: Expr, channel: Expr) -> Expr:
        best = k.variable(k.number(-float("inf"), float32).spread(channel.lanes))
        pixel = k.variable(k.number(-1, int32).spread(channel.lanes))
        top, left = (
            at * window.stride[axis] - window.padding[axis][0] for axis, at in enumerate((row, column))
        )
        with (
            k.loop(maximum(top, 0), minimum(top + window.size[0], data.shape[1])) as y,
            k.loop(maximum(left, 0), minimum(left + window.size[1], data.shape[2])) as x,
        ):
            seen = data[batch, y, x, channel]
            wins = (seen > best.value) | ((seen == best.value) & (pixel.value < 0))
            best.value = where(wins, seen, best.value)
            pixel.value = where(wins, (y * data.shape[2] + x).cast(int32), pixel.value)
        return pixel.value

    _over_pixels(k, winners, winner)
    _collect(k, window, out, grad, lambda index, pixel: where(winners[index] == pixel, grad[index], 0.0))
