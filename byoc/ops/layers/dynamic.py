"""Dynamic-range layers: float data meets 8-bit weights by being quantized, row by row, as it arrives."""

from collections.abc import Callable

from byoc.ir import Array, float32, int8
from byoc.ops import elementwise
from byoc.ops.arithmetic import clamp
from byoc.ops.builder import Tensor
from byoc.ops.elementwise import cast, maximum, minimum, where
from byoc.ops.reduction import reduce_max, reduce_min


def dynamic_products(
    product: Callable[[Tensor, Tensor], Tensor],
    data: Tensor,
    weights: Tensor,
    weight_scales: Array,
    axes: tuple[int, ...],
    symmetric: bool,
) -> Tensor:
    """The real sums of `product(data, weights)`. Each row of data, which spans `axes`, gets its own scale."""
    # Old converters declared these signed weights as uint8.
    signed = weights if weights.dtype == int8 else cast(weights, dtype=int8)
    if symmetric:
        reach = reduce_max(abs(data), axes=axes, keepdims=True)
        reach = where(reach > 0, reach, 127)
        steps, scale = clamp(elementwise.round(data * (127 / reach)), minimum=-127, maximum=127), reach / 127
        sums = cast(product(cast(steps, dtype=int8), signed), dtype=float32)
    else:
        low = minimum(reduce_min(data, axes=axes, keepdims=True), 0)
        span = maximum(reduce_max(data, axes=axes, keepdims=True), 0) - low
        scale = where(span > 0, span, 255) / 255
        zero_point = clamp(elementwise.round(-128 - low / scale), minimum=-128, maximum=127)
        steps = clamp(elementwise.round(zero_point + data * (1 / scale)), minimum=-128, maximum=127)
        # A zero point that is known only now cannot be an attribute, so the integers go in as floats.
        sums = product(steps - zero_point, cast(signed, dtype=float32))
    return sums * (scale * weight_scales.astype(float32))
