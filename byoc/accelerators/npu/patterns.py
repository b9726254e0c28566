"""What the NPU takes, and why it declines the rest. `lowering` has a method for each pattern's name."""

import math
from collections.abc import Callable

from byoc import ops
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import SOFTMAX_LANES, TABLE_BYTES, Formula
from byoc.accelerators.npu.resizing import is_exact
from byoc.accelerators.npu.scaling import pair_of
from byoc.backend import Match, Pattern, Reject, constant, either, op, optional, value
from byoc.ir import int8, uint8
from byoc.passes.tables import sole_source
from byoc.pattern import Subpattern

TENSOR_LIMIT = 2**30
AVERAGE_LIMIT = 2**21
"""Up to here, a 31-bit multiplier divides every sum exactly."""

Check = Callable[[Match], Reject | None]


def _bytes_only(match: Match) -> Reject | None:
    tensors = [match[name] for name in ("data", "other", "weights") if name in match]
    for tensor in (*tensors, match.output):
        if tensor.dtype not in (int8, uint8):
            return Reject(f"the NPU reads and writes int8 and uint8, not {tensor.dtype}")
        if not 0 < tensor.type.size <= TENSOR_LIMIT:
            return Reject(f"the NPU takes tensors of 1 byte to 1 GiB, not {tensor.type}")
    return None


def _one_scale(match: Match) -> Reject | None:
    if "multiplier" in match and (match["multiplier"].type.size > 1 or match.root.attrs["input_zero_point"]):
        return Reject("the NPU scales a result without constant weights by one factor, with no zero point")
    return None


def _pair(match: Match) -> Reject | None:
    if objection := _bytes_only(match) or _one_scale(match):
        return objection
    if "doubling" in match and (match["doubling"].type.size > 1 or match["doubling"].array != 2):
        return Reject("the NPU multiplies two tensors at a time")
    if sole_source(match.nodes) is None:
        pair = pair_of(match)
        if pair.formula in (Formula.ADD, Formula.SUBTRACT) and pair.finish.scale.left_shift:
            return Reject(
                "the NPU scales the sum of an add by less than 1, and this output's scale is too fine"
            )
    return None


def _pool(match: Match) -> Reject | None:
    average = match.find(ops.average_pool)
    if average and math.prod(average.attrs["size"]) > AVERAGE_LIMIT:
        return Reject(f"the NPU averages up to {AVERAGE_LIMIT:,} values, not {average.attrs['size']}")
    return None


def _gather(match: Match) -> Reject | None:
    indices, extent = match["indices"].array, match["data"].shape[match.root.attrs["axis"]]
    if indices.min() < 0 or indices.max() >= extent:
        return Reject(f"an index lies outside 0 to {extent - 1}")
    return None


def _bilinear(match: Match) -> Reject | None:
    if not is_exact(match.root):
        return Reject("LiteRT resizes uint8 in floats, and at these sizes integers may round differently")
    return None


def _softmax(config: Config) -> Check:
    def check(match: Match) -> Reject | None:
        # Rows come and go in two buffers each, beside a spare word.
        most = config.scratchpad_bytes // 4 - 2 * config.word_bytes
        if (classes := match["data"].shape[-1]) > most:
            return Reject(f"a softmax over {classes:,} values needs more sram_kib: {most:,} fit")
        table = match["table"].array
        if table[0] < 2**31 - 2**11 or table.min() < 0:
            return Reject("its table does not hold exponentials that start from 1")
        if config.weight_rows * config.row_bytes < SOFTMAX_LANES * TABLE_BYTES:
            return Reject("its table needs more sram_kib")
        return None

    return check


def _pattern(name: str, shape: Subpattern, check: Check = lambda _: None) -> Pattern:
    return Pattern(name, shape, lambda match: _bytes_only(match) or check(match))


_DATA, _OTHER = value("data"), value("other")
_SCALE = constant("multiplier"), constant("shift")
_PRODUCTS = op((ops.conv2d, ops.depthwise_conv2d, ops.dense), _DATA, constant("weights"))
_MULTIPLIED = optional(ops.multiply, op(ops.quantized_multiply, _DATA, _OTHER), constant("doubling"))
_WHOLE_PAIRS = ops.layers.subtract, ops.layers.squared_difference, ops.layers.prelu
_PAIRS = either(
    op(ops.requantize, either(op(ops.quantized_add, _DATA, _OTHER), _MULTIPLIED), *_SCALE),
    op((ops.maximum, ops.minimum, *_WHOLE_PAIRS), _DATA, _OTHER),
)


def patterns_for(config: Config) -> tuple[Pattern, ...]:
    return (
        _pattern(
            "weighted", op(ops.requantize, optional(ops.bias_add, _PRODUCTS, constant("bias")), *_SCALE)
        ),
        _pattern(
            "product",
            op(ops.requantize, op((ops.quantized_matmul, ops.dense), _DATA, _OTHER), *_SCALE),
            _one_scale,
        ),
        _pattern("pair", _PAIRS, _pair),
        _pattern("sum", op(ops.requantize, op(ops.reduce_sum, _DATA), *_SCALE), _one_scale),
        _pattern("extreme", op((ops.reduce_max, ops.reduce_min), _DATA)),
        _pattern("pool", optional(ops.clamp, op((ops.average_pool, ops.max_pool), _DATA)), _pool),
        _pattern("softmax", op(ops.quantized_softmax, _DATA, constant("table")), _softmax(config)),
        _pattern("requantize", op(ops.requantize, _DATA, *_SCALE)),
        _pattern("table", either(op(ops.lookup, _DATA, constant()), op(ops.clamp, _DATA))),
        _pattern("bilinear", op(ops.resize_bilinear, _DATA), _bilinear),
        _pattern("gather", op(ops.gather, _DATA, constant("indices")), _gather),
        _pattern("pad", op(ops.pad, _DATA)),
        _pattern("concatenate", op(ops.concatenate)),
        _pattern("reshape", op(ops.reshape, _DATA)),
        _pattern("transpose", op(ops.transpose, _DATA)),
        _pattern("slice", op(ops.strided_slice, _DATA)),
        _pattern("broadcast", op(ops.broadcast, _DATA)),
    )
