"""What the NPU takes, and why it declines the rest."""

import math

from byoc import ops
from byoc.backend import Match, Pattern, Reject, constant, op, optional, value
from byoc.ir import int8, uint8

TENSOR_LIMIT = 2**30
AVERAGE_LIMIT = 2**21
"""Up to here, a 31-bit multiplier divides every sum exactly."""


def _bytes_only(match: Match) -> Reject | None:
    for tensor in (match["data"], match.output):
        if tensor.dtype not in (int8, uint8):
            return Reject(f"the NPU reads and writes int8 and uint8, not {tensor.dtype}")
        if not 0 < tensor.type.size <= TENSOR_LIMIT:
            return Reject(f"the NPU takes tensors of 1 byte to 1 GiB, not {tensor.type}")
    return None


def _one_scale(match: Match) -> Reject | None:
    if match["multiplier"].shape or match.root.attrs["input_zero_point"]:
        return Reject("the NPU scales a sum without weights by one factor, with no zero point")
    return None


def _add(match: Match) -> Reject | None:
    left, right = match["data"].shape, match["addend"].shape
    if left != right:
        return Reject(f"the NPU adds tensors of one shape, not {list(left)} and {list(right)}")
    if (match["shift"].array > 0).any():
        return Reject("the NPU scales the sum of an add by less than 1, and this output's scale is too fine")
    return _bytes_only(match) or _one_scale(match)


def _mean(match: Match) -> Reject | None:
    axes = sorted(match.node(ops.reduce_sum).attrs["axes"])
    if not axes or axes[-1] - axes[0] >= len(axes):
        return Reject(f"the NPU sums over neighbouring axes, not {axes}")
    return _bytes_only(match) or _one_scale(match)


def _pool(match: Match) -> Reject | None:
    average = match.find(ops.average_pool)
    if average and math.prod(average.attrs["size"]) > AVERAGE_LIMIT:
        return Reject(f"the NPU averages up to {AVERAGE_LIMIT:,} values, not {average.attrs['size']}")
    return _bytes_only(match)


def _pad(match: Match) -> Reject | None:
    widths = match.root.attrs["widths"]
    if len(widths) != 4 or any(widths[0] + widths[3]):
        return Reject("the NPU pads only the height and width of NHWC tensors")
    return _bytes_only(match)


_DATA = value("data")
_SCALE = constant("multiplier"), constant("shift")
_PRODUCTS = op((ops.conv2d, ops.depthwise_conv2d, ops.dense), _DATA, constant("weights"))

PATTERNS = (
    Pattern(
        "weighted",
        op(ops.requantize, optional(ops.bias_add, _PRODUCTS, constant("bias")), *_SCALE),
        _bytes_only,
    ),
    Pattern("add", op(ops.requantize, op(ops.quantized_add, _DATA, value("addend")), *_SCALE), _add),
    Pattern("mean", op(ops.requantize, op(ops.reduce_sum, _DATA), *_SCALE), _mean),
    Pattern("pool", optional(ops.clamp, op((ops.average_pool, ops.max_pool), _DATA)), _pool),
    Pattern("requantize", op(ops.requantize, _DATA, *_SCALE), _bytes_only),
    Pattern("clamp", op(ops.clamp, _DATA), _bytes_only),
    Pattern("pad", op(ops.pad, _DATA), _pad),
    Pattern("reshape", op(ops.reshape, _DATA), _bytes_only),
)
