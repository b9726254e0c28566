"""Matrix products: in full width, and bit by bit for operands of 1 to 4 bits."""

from typing import Any, Literal

import numpy as np

from byoc.ir import Array, Shape, TensorType, float32, int32, int64, uint8
from byoc.ops.builder import Tensor
from byoc.ops.convolution import sum_dtype
from byoc.ops.define import builtin_composite, primitive
from byoc.ops.rules import broadcast_shape, require, require_dtype, require_rank, require_stored

Polarity = Literal["unipolar", "bipolar"]
WORD_BITS = 64


def _product_shape(
    left: TensorType, right: TensorType, *, transpose_left: bool, transpose_right: bool, **_: Any
) -> Shape:
    require(min(left.rank, right.rank) >= 2, f"cannot multiply {left} by {right}")
    rows, depth = left.shape[-2:][:: -1 if transpose_left else 1]
    other_depth, columns = right.shape[-2:][:: -1 if transpose_right else 1]
    require(depth == other_depth, f"cannot multiply {rows}x{depth} by {other_depth}x{columns}")
    batch = broadcast_shape(left.with_shape(left.shape[:-2]), right.with_shape(right.shape[:-2]))
    return (*batch, rows, columns)


def _depth(left: TensorType, _: TensorType, *, transpose_left: bool, **__: Any) -> int:
    return left.shape[-2 if transpose_left else -1]


def _matmul_type(left: TensorType, right: TensorType, **attrs: Any) -> TensorType:
    require_dtype(left, [float32, int32, int64])
    require(left.dtype == right.dtype, f"cannot multiply {left} by {right}")
    return TensorType(left.dtype, _product_shape(left, right, **attrs))


@primitive(infer=_matmul_type, macs_per_output=_depth)
def matmul(
    left: Array, right: Array, *, transpose_left: bool = False, transpose_right: bool = False
) -> Array:
    """The product over the last two axes. The axes before them broadcast."""
    return (left.mT if transpose_left else left) @ (right.mT if transpose_right else right)


def _quantized_matmul_type(left: TensorType, right: TensorType, **attrs: Any) -> TensorType:
    require_stored((left, right), attrs["zero_points"])
    return TensorType(sum_dtype(left.dtype), _product_shape(left, right, **attrs))


@primitive(infer=_quantized_matmul_type, macs_per_output=_depth)
def quantized_matmul(
    left: Array,
    right: Array,
    *,
    zero_points: tuple[int, int] = (0, 0),
    transpose_left: bool = False,
    transpose_right: bool = False,
) -> Array:
    """`matmul` of stored integers less their zero points. Sums are int32, or int64 if `left` is int16."""
    rows = (left.mT if transpose_left else left).astype(np.float64) - zero_points[0]
    columns = (right.mT if transpose_right else right).astype(np.float64) - zero_points[1]
    return (rows @ columns).astype(int64).astype(sum_dtype(left.dtype))


def _planes_type(data: TensorType, *, bits: int) -> TensorType:
    require_dtype(data, [uint8])
    require(data.rank and data.shape[-1], f"takes rows that are not empty, not {data}")
    require(bits in (1, 2, 3, 4), f"takes operands of 1 to 4 bits, not {bits}")
    return TensorType(int64, (*data.shape[:-1], bits, -(-data.shape[-1] // WORD_BITS)))


@primitive(infer=_planes_type)
def pack_bits(data: Array, *, bits: int) -> Array:
    """Rows as [bits, words]: plane b holds bit b of each element, the first in a word's lowest bit."""
    planes = data[..., None, :] >> np.arange(bits, dtype=uint8)[:, None] & 1
    filled = np.pad(planes, [*[(0, 0)] * data.ndim, (0, -data.shape[-1] % WORD_BITS)])
    return np.ascontiguousarray(np.packbits(filled, axis=-1, bitorder="little")).view(int64)


def _popcount_type(data: TensorType, weights: TensorType) -> TensorType:
    require_rank(weights, 3, "weights")
    packed = data.dtype == weights.dtype == int64 and data.rank >= 2 and data.shape[-1] == weights.shape[-1]
    require(
        packed and max(data.shape[-2], weights.shape[1]) <= 4, f"takes packed bits, not {data} and {weights}"
    )
    return TensorType(int32, (*data.shape[:-2], weights.shape[0]))


@primitive(infer=_popcount_type)
def popcount_dense(data: Array, weights: Array) -> Array:
    """The dot products of rows from `pack_bits`, by population counts of each pair of planes."""
    total: Any = 0
    for data_bit, weight_bit in np.ndindex(data.shape[-2], weights.shape[1]):
        both = data[..., None, data_bit, :] & weights[:, weight_bit]
        total += np.bitwise_count(both.view(np.uint64)).sum(-1, int32) << (data_bit + weight_bit)
    return total


@builtin_composite(macs_per_output=lambda data, weights, **_: weights.shape[1])
def bitserial_dense(
    data: Tensor,
    weights: Tensor,
    *,
    data_bits: int,
    weight_bits: int,
    data_polarity: Polarity = "unipolar",
    weight_polarity: Polarity = "unipolar",
) -> Tensor:
    """`dense` on the low bits of uint8 operands, giving int32.

    Bit b of a unipolar operand is worth 0 or 2**b, and of a bipolar one -(2**b) or 2**b.
    """
    require_rank(weights.type, 2, "weights")
    require(data.shape[-1:] == weights.shape[1:], f"weights {weights.type} do not fit data {data.type}")
    data_planes, weight_planes = pack_bits(data, bits=data_bits), pack_bits(weights, bits=weight_bits)
    ones = pack_bits(data.builder.constant(np.ones((1, weights.shape[1]), uint8)), bits=1)
    # A bipolar value is twice the unipolar one less a constant, so row sums correct the product.
    data_gain, data_offset = _as_unipolar(data_polarity, data_bits)
    weight_gain, weight_offset = _as_unipolar(weight_polarity, weight_bits)
    result = popcount_dense(data_planes, weight_planes)
    if data_offset or weight_offset:
        result = result * (data_gain * weight_gain)
    if weight_offset:
        result = result - popcount_dense(data_planes, ones) * (data_gain * weight_offset)
    if data_offset:
        weight_sums = popcount_dense(ones, weight_planes)[0] * weight_gain - weight_offset * weights.shape[1]
        result = result - weight_sums * data_offset
    return result


def _as_unipolar(polarity: Polarity, bits: int) -> tuple[int, int]:
    """The gain and offset in value = gain * stored - offset."""
    require(polarity in ("unipolar", "bipolar"), f'a polarity is "unipolar" or "bipolar", not {polarity!r}')
    return (2, 2**bits - 1) if polarity == "bipolar" else (1, 0)
