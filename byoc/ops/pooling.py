"""Pools over NHWC windows. Padding takes no part in the result."""

from functools import reduce
from typing import Any

import numpy as np

from byoc.ir import Array, TensorType, float32
from byoc.ops.define import primitive
from byoc.ops.rules import QUANTIZED, limits, require, require_dtype
from byoc.ops.window import NO_PADDING, Padding, Pair, Window, canonical_window


def pooled_type(data: TensorType, *, size: Pair, stride: Pair, padding: Padding) -> TensorType:
    require_dtype(data, [*QUANTIZED, float32])
    sees_a_pixel = data.size and all(max(sides) < extent for sides, extent in zip(padding, size, strict=True))
    require(sees_a_pixel, f"a window of {size} on {data} would see only the padding {padding}")
    rows, columns = Window(size, stride, padding=padding).output_size(*data.shape[1:3])
    return data.with_shape((data.shape[0], rows, columns, data.shape[3]))


@primitive(infer=pooled_type, canonical=canonical_window)
def max_pool(data: Array, *, size: Pair, stride: Pair = (1, 1), padding: Padding = NO_PADDING) -> Array:
    """The greatest value in each window."""
    taps = Window(size, stride, padding=padding).taps(data, limits(data.dtype)[0])
    return reduce(np.maximum, (pixels for _, _, pixels in taps))


@primitive(infer=pooled_type, canonical=canonical_window)
def average_pool(data: Array, *, size: Pair, stride: Pair = (1, 1), padding: Padding = NO_PADDING) -> Array:
    """The mean of the stored values in each window. Integers round to nearest, ties away from zero."""
    window = Window(size, stride, padding=padding)

    def window_sums(array: Array) -> Any:
        return sum(pixels for _, _, pixels in window.taps(array, 0))

    count = window_sums(np.ones((1, *data.shape[1:3], 1), np.int64))
    if data.dtype == float32:
        return (window_sums(data.astype(np.float64)) / count).astype(float32)
    total = window_sums(data.astype(np.int64))
    return (np.sign(total) * ((abs(total) + count // 2) // count)).astype(data.dtype)
