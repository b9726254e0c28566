"""Reads the arithmetic of a match: its scales, its zero points and its bounds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from byoc import ops
from byoc.accelerators.npu.isa import Formula, Scale
from byoc.accelerators.npu.operations import Centre, Finish, scale
from byoc.backend import Match
from byoc.ir import Node, Value
from byoc.ops.interpreter import expand
from byoc.ops.rules import limits


def _scale(requantize: Node, left_shift: int = 0) -> Scale:
    multiplier, shift = (int(value.array.flat[0]) for value in requantize.inputs[1:])
    return scale(multiplier, shift, requantize.attrs["rounding"], left_shift)


def _finish(requantize: Node, left_shift: int = 0) -> Finish:
    attrs, (_, multipliers, shifts) = requantize.attrs, requantize.inputs
    finish = Finish(
        _scale(requantize, left_shift),
        zero_point=attrs["zero_point"],
        bounds=(attrs["minimum"], attrs["maximum"]),
    )
    if multipliers.type.size > 1:
        finish.factors = multipliers.array, shifts.array
        finish.scale = Scale(round_once=finish.scale.round_once)
    return finish


def finish_of(match: Match) -> Finish:
    """For a match that ends in a requantization, with or without a bias before it."""
    finish = _finish(match.root)
    offset = 0 if len(match.nodes) == 1 else match.root.attrs["input_zero_point"]
    if "bias" in match or offset:
        biases = match["bias"].array if "bias" in match else np.zeros(match.output.shape[-1:], np.int32)
        finish.biases = biases - np.int32(offset)
    return finish


class PairArithmetic(NamedTuple):
    """An elementwise function of two tensors, as the lanes compute it."""

    formula: Formula
    operands: Sequence[Value]
    centres: Sequence[Centre]
    finish: Finish
    scales: tuple[Scale, ...] = ()


def _requantizations(whole: Node) -> tuple[list[Node], list[int]]:
    """The requantizations among a whole operator's parts, and the constants that its parts multiply by."""
    builder = ops.Builder()
    expand(whole, [ops.Tensor(builder, Value(value.type)) for value in whole.inputs])
    products = (node for node in builder.nodes if node.op is ops.multiply)
    factors = [int(value.array) for node in products for value in node.inputs if value.is_constant]
    return [node for node in builder.nodes if node.op is ops.requantize], factors


def pair_of(match: Match) -> PairArithmetic:
    node = match.nodes[0]
    operands = node.inputs

    def centres(zero_points: Sequence[int]) -> list[Centre]:
        return list(map(Centre.of, (value.dtype for value in operands), zero_points))

    if node.op in (ops.maximum, ops.minimum):
        is_max, bounds = node.op is ops.maximum, limits(match.output.dtype)
        start = min(bounds) if is_max else max(bounds)
        finish = Finish(zero_point=start, bounds=bounds)
        return PairArithmetic(Formula.MAX if is_max else Formula.MIN, operands, centres([start] * 2), finish)
    if node.op is ops.quantized_multiply:
        finish = _finish(match.root, left_shift="doubling" in match)
        return PairArithmetic(Formula.MULTIPLY, operands, centres(node.attrs["zero_points"]), finish)
    if node.op is ops.quantized_add:
        factors = zip(node.attrs["multipliers"], node.attrs["shifts"], strict=True)
        scales = tuple(scale(*factor, "twice", node.attrs["left_shift"]) for factor in factors)
        return PairArithmetic(
            Formula.ADD, operands, centres(node.attrs["zero_points"]), _finish(match.root), scales
        )

    own = centres([value.type.quant.zero_point for value in operands if value.type.quant])
    (*inputs, last), gains = _requantizations(node)
    if node.op is ops.layers.prelu:
        finish = _finish(last)
        finish.scale = Finish().scale
        return PairArithmetic(Formula.PRELU, operands, own, finish, (_scale(last), _scale(inputs[0])))
    scales = tuple(_scale(each, gain.bit_length() - 1) for each, gain in zip(inputs, gains, strict=True))
    formula = Formula.SUBTRACT if node.op is ops.layers.subtract else Formula.SQUARED_DIFFERENCE
    return PairArithmetic(formula, operands, own, _finish(last), scales)
