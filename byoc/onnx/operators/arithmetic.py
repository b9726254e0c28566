"""Functions of two or more elements, with broadcasting."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from byoc import ops
from byoc.ir import bool_, float32, int32, int64
from byoc.onnx import idioms
from byoc.onnx.binding import Translation
from byoc.onnx.building import (
    Unsupported,
    builder_of,
    cast,
    check_shape,
    constant_like,
    floats,
    number_in,
    widened,
)
from byoc.ops import Op, Tensor, layers
from byoc.ops.rules import broadcast_shape, require, require_one_dtype

Combine = Callable[[Tensor, Tensor], Tensor]


def _alike(first: Tensor, *others: Tensor) -> list[Tensor]:
    """Operands of one type, in a type that TFLite does plain arithmetic on."""
    for other in others:
        require_one_dtype(first.type, other.type)
    return list(map(widened, (first, *others)))


def _arithmetic(combine: Combine) -> Translation:
    def translation(left: Tensor, right: Tensor) -> Tensor:
        return cast(combine(*_alike(left, right)), left.dtype)

    return translation


def _of_many(combine: Combine) -> Translation:
    def translation(first: Tensor, *others: Tensor) -> Tensor:
        return cast(reduce(combine, _alike(first, *others)), first.dtype)

    return translation


def _comparison(layer: Op) -> Translation:
    def translation(left: Tensor, right: Tensor) -> Tensor:
        return layer(*_alike(left, right))

    return translation


def _logical(layer: Op) -> Translation:
    def translation(left: Tensor, right: Tensor) -> Tensor:
        return layer(left, right)

    return translation


def _sum(left: Tensor, right: Tensor) -> Tensor:
    """TFLite's ADD makes -inf finite. Models test for a row that is all masked, so a mask's -inf is kept."""
    result = layers.add(left, right)
    for mask in (each for each in (left, right) if builder_of(each).is_mask(each.value)):
        result = layers.select(layers.is_equal(mask, -np.inf), -np.inf, result)
    return result


def _product(left: Tensor, right: Tensor) -> Tensor:
    if left.dtype != float32:
        return layers.multiply(left, right)
    return (
        idioms.squared(left)
        if left.value is right.value
        else idioms.as_activation(layers.multiply(left, right))
    )


def magnitude(data: Tensor) -> Tensor:
    return layers.maximum(data, ops.negate(data)) if data.dtype == int64 else layers.absolute(data)


def _truncated_remainder(left: Tensor, right: Tensor) -> Tensor:
    size = layers.floor_mod(magnitude(left), magnitude(right))
    return layers.select(layers.is_less(left, 0), ops.negate(size), size)


def _quotient(left: Tensor, right: Tensor) -> Tensor:
    if left.dtype == float32:
        return idioms.quotient(left, right)
    if left.dtype == int32 or (left.value.is_constant and right.value.is_constant):
        return layers.divide(left, right)
    # TFLite cannot divide int64. Each float32 quotient of what is left gives over 21 more bits.
    exact, divisor = layers.subtract(left, _truncated_remainder(left, right)), cast(right, float32)
    result = constant_like(left, 0)
    for _ in range(3):
        rest = cast(layers.subtract(exact, layers.multiply(result, right)), float32)
        result = layers.add(result, cast(layers.round_to_even(layers.divide(rest, divisor)), int64))
    return result


def floor_quotient(left: Tensor, right: Tensor) -> Tensor:
    """The quotient of integers, rounded down."""
    return _quotient(layers.subtract(left, layers.floor_mod(left, right)), right)


def modulo(left: Tensor, right: Tensor, *, fmod: bool = False) -> Tensor:
    return _arithmetic(_truncated_remainder if fmod else layers.floor_mod)(left, right)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    number = number_in(exponent, base.type.rank) if base.type.rank >= exponent.type.rank else None
    if base.dtype != float32:
        if base.value.is_constant and exponent.value.is_constant:
            check_shape(*broadcast_shape(base.type, exponent.type))
            return constant_like(base, np.power(base.value.array, exponent.value.array))
        if number != 2:
            raise Unsupported(f"on {base.dtype}")
    if number in (2, 3):
        square = _arithmetic(_product)(base, base)
        return square if number == 2 else layers.multiply(square, base)
    return ops.power(base, cast(exponent, float32))


def mean(first: Tensor, *others: Tensor) -> Tensor:
    return layers.multiply(_of_many(layers.add)(first, *others), 1 / (1 + len(others)))


def where(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return layers.select(condition, *(builder_of(each).relabelled(each, None) for each in (chosen, other)))


def prelu(data: Tensor, slope: Tensor) -> Tensor:
    if data.dtype == float32 and (alpha := number_in(slope, data.type.rank)) is not None:
        return layers.leaky_relu(data, alpha=alpha)
    return layers.prelu(floats(data), slope)


_RECTIFIERS = {
    (0, np.inf): layers.relu,
    (0, 6): layers.relu6,
    (0, 1): layers.relu_0_to_1,
    (-1, 1): layers.relu_n1_to_1,
}


def clip(data: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    bounds = -np.inf if min is None else number_in(min), np.inf if max is None else number_in(max)
    if data.dtype == float32 and bounds in _RECTIFIERS:
        return _RECTIFIERS[bounds](data)  # type: ignore[index]
    for bound, layer in ((min, layers.maximum), (max, layers.minimum)):
        data = data if bound is None else _arithmetic(layer)(data, bound)
    return data


def _exclusive_or(left: Tensor, right: Tensor) -> Tensor:
    require(left.dtype == bool_, f"takes bool, not {left.dtype}")
    return layers.is_not_equal(*_alike(left, right))


TRANSLATIONS: dict[str, Translation] = {
    "Add": _arithmetic(_sum),
    "And": _logical(layers.logical_and),
    "Clip": clip,
    "Div": _arithmetic(_quotient),
    "Equal": _comparison(layers.is_equal),
    "Greater": _comparison(layers.is_greater),
    "GreaterOrEqual": _comparison(layers.is_greater_equal),
    "Less": _comparison(layers.is_less),
    "LessOrEqual": _comparison(layers.is_less_equal),
    "Max": _of_many(layers.maximum),
    "Mean": mean,
    "Min": _of_many(layers.minimum),
    "Mod": modulo,
    "Mul": _arithmetic(_product),
    "Or": _logical(layers.logical_or),
    "PRelu": prelu,
    "Pow": power,
    "Sub": _arithmetic(layers.subtract),
    "Sum": _of_many(layers.add),
    "Where": where,
    "Xor": _exclusive_or,
}
