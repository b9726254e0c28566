"""Requantization by a float64 factor, for sums too wide for a 31-bit multiplier to stand in for it."""

from typing import Any

import numpy as np

from byoc.ir import Array, TensorType, float64, int64
from byoc.ops.define import primitive
from byoc.ops.fixed_point import round_half_away
from byoc.ops.rules import QUANTIZED, require, require_dtype, require_fits


def _scaled_type(data: TensorType, factor: TensorType, **attrs: Any) -> TensorType:
    result = TensorType(attrs["dtype"], data.shape)
    require_dtype(data, [int64])
    require_dtype(result, QUANTIZED, "results")
    fits = factor.dtype == float64 and factor.shape in ((), data.shape[-1:])
    require(fits, f"takes float64 factors, scalar or per channel of {data}, not {factor}")
    for role in ("zero_point", "minimum", "maximum"):
        require_fits(attrs[role], result.dtype, role.replace("_", " "))
    require(attrs["minimum"] <= attrs["maximum"], "its minimum is above its maximum")
    return result


@primitive(infer=_scaled_type)
def requantize_in_float(
    data: Array, factor: Array, *, dtype: np.dtype, zero_point: int, minimum: int, maximum: int
) -> Array:
    """clamp(round(data * factor) + zero_point), with ties away from zero."""
    return np.clip(round_half_away(data * factor) + zero_point, minimum, maximum).astype(dtype)
