"""Pools. A window is cut to the image, so padding is never read."""

from collections.abc import Callable

from byoc import ops
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, Index, divide_toward_zero, maximum, minimum, where
from byoc.cpu.emit.registry import lowering
from byoc.cpu.emit.tensor import Tensor
from byoc.ir import Node, float32, float64, int32, int64
from byoc.ops import Window
from byoc.ops.rules import limits

_LARGEST_SMALL_WINDOW = 2**14  # Its sums of int16 fit int32.


def pool(
    k: KernelBuilder,
    window: Window,
    out: Tensor,
    data: Tensor,
    pooled: Callable[[list[Index], Callable[..., Expr]], Expr],
) -> None:
    """Store `pooled(extents, pixel)` of each window, in which `pixel(y, x)` loads a vector of channels."""
    with k.parallel(out.shape[:2]) as (batch, row), k.loop(out.shape[2]) as column:
        starts: list[Index] = []
        extents: list[Index] = []
        for axis, position in enumerate((row, column)):
            start, size = position * window.stride[axis] - window.padding[axis][0], window.size[axis]
            padded = any(window.padding[axis])
            starts.append(maximum(start, 0) if padded else start)
            extents.append(minimum(start + size, data.shape[axis + 1]) - starts[-1] if padded else size)
        with k.vectors(out.shape[3], k.lanes(data.dtype)) as channels:
            out[batch, row, column, channels] = pooled(
                extents, lambda y, x: data[batch, starts[0] + y, starts[1] + x, channels]
            )


@lowering(ops.max_pool, epilogue=True)
def max_pool(k: KernelBuilder, node: Node, out: Tensor, data: Tensor) -> None:
    least = limits(data.dtype)[0]
    pool(k, Window.of(node), out, data, lambda extents, pixel: k.reduce(extents, pixel, maximum, least))


@lowering(ops.average_pool, epilogue=True)
def average_pool(k: KernelBuilder, node: Node, out: Tensor, data: Tensor) -> None:
    window = Window.of(node)
    small = window.size[0] * window.size[1] <= _LARGEST_SMALL_WINDOW
    dtype = (float32 if small else float64) if data.dtype == float32 else (int32 if small else int64)

    def average(extents: list[Index], pixel: Callable[..., Expr]) -> Expr:
        total = k.reduce(extents, lambda y, x: pixel(y, x).cast(dtype))
        count = k.number(extents[0] * extents[1], dtype).cast(dtype)
        if dtype.kind == "f":
            return total / count
        rounded = total + where(total < 0, -(count >> 1), count >> 1)
        if k.is_scalar or (isinstance(extents[0], int) and isinstance(extents[1], int)):
            return divide_toward_zero(rounded, count)
        # No processor divides vectors of integers, and float64 does it exactly.
        return (rounded.cast(float64) / count.cast(float64)).cast(int32)

    pool(k, window, out, data, average)
