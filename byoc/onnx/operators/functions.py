"""Functions of one element."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from onnx import TensorProto

from byoc import ops
from byoc.ir import float16, float32
from byoc.onnx.binding import Translation
from byoc.onnx.building import Unsupported, builder_of, cast, constant_like, floats, widened
from byoc.onnx.container import computed_dtype
from byoc.onnx.operators.arithmetic import magnitude
from byoc.ops import Tensor, layers

_Unary = Callable[[Tensor], Tensor]

_PI_IN_PARTS = (3.140625, 9.67502593994140625e-4, 1.509957990978376432e-7)
"""They sum to pi. The first two have so few bits that their multiples are exact."""


def _of_floats(function: _Unary) -> Translation:
    def translation(data: Tensor) -> Tensor:
        return function(floats(data))

    return translation


def _of_numbers(function: _Unary) -> Translation:
    def translation(data: Tensor) -> Tensor:
        return cast(function(widened(data)), data.dtype)

    return translation


def _rectified(data: Tensor) -> Tensor:
    return layers.relu(data) if data.dtype == float32 else layers.maximum(data, 0)


def _sign(data: Tensor) -> Tensor:
    unless_positive = layers.select(layers.is_less(data, 0), constant_like(data, -1), data)
    return layers.select(layers.is_greater(data, 0), constant_like(data, 1), unless_positive)


def _with_series(data: Tensor, plain: Tensor, square: float, cube: float) -> Tensor:
    """Near 0 the plain formula loses its digits, so x + square * x**2 + cube * x**3 takes its place."""
    series = layers.add(layers.multiply(layers.add(layers.multiply(data, cube), square), data), 1)
    return layers.select(layers.is_less(layers.absolute(data), 0.01), layers.multiply(series, data), plain)


def _log_of_one_plus(data: Tensor) -> Tensor:
    plain = layers.select(layers.is_equal(data, np.inf), data, layers.log(layers.add(data, 1)))
    return _with_series(data, plain, -1 / 2, 1 / 3)


def _exp_less_one(data: Tensor) -> Tensor:
    power = layers.exp(data)
    plain = layers.select(layers.is_equal(power, np.inf), power, layers.subtract(power, 1))
    return _with_series(data, plain, 1 / 2, 1 / 6)


def _softplus(data: Tensor) -> Tensor:
    small = layers.exp(ops.negate(layers.absolute(data)))
    return layers.add(layers.relu(data), layers.log(layers.add(small, 1)))


def _mish(data: Tensor) -> Tensor:
    return layers.multiply(data, layers.tanh(_softplus(data)))


def _error_function(data: Tensor) -> Tensor:
    """TFLite has no erf, but gelu(y) / y is the normal distribution at y. Past 10 that is 0 or 1."""
    wide = layers.minimum(layers.maximum(layers.multiply(data, math.sqrt(2)), -10), 10)
    safe = layers.select(layers.is_less(layers.absolute(wide), 1e-12), 1e-12, wide)
    result = layers.subtract(layers.multiply(layers.divide(layers.gelu(safe), safe), 2), 1)
    builder_of(data).error_functions[result.value] = data
    return result


def _sine(data: Tensor, phase: float) -> Tensor:
    """sin(x + phase * pi), as a power series within a quarter turn of the nearest zero."""
    if data.value.is_constant:
        return constant_like(data, (np.cos if phase else np.sin)(data.value.array))
    half_turns = layers.round_to_even(layers.add(layers.multiply(data, 1 / math.pi), phase))
    multiple = layers.subtract(half_turns, phase)
    for part in _PI_IN_PARTS:
        data = layers.subtract(data, layers.multiply(multiple, part))
    square, series = layers.multiply(data, data), constant_like(data, 1 / math.factorial(11))
    for degree in (9, 7, 5, 3, 1):
        series = layers.subtract(1 / math.factorial(degree), layers.multiply(series, square))
    sign = layers.subtract(1, layers.multiply(layers.floor_mod(half_turns, 2), 2))
    return layers.multiply(layers.multiply(series, data), sign)


def logical_not(data: Tensor) -> Tensor:
    return layers.logical_not(data)


def is_infinite(data: Tensor, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    # Nothing equals NaN.
    ends = -np.inf if detect_negative else np.nan, np.inf if detect_positive else np.nan
    return layers.logical_or(*(layers.is_equal(floats(data), end) for end in ends))


def leaky_relu(data: Tensor, *, alpha: float = 0.01) -> Tensor:
    return layers.leaky_relu(floats(data), alpha=alpha)


def elu(data: Tensor, *, alpha: float = 1.0) -> Tensor:
    plain = layers.elu(floats(data))
    return plain if alpha == 1 else layers.leaky_relu(plain, alpha=alpha)


def shrink(data: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    moved = layers.subtract(floats(data), layers.multiply(_sign(data), bias))
    return layers.select(layers.is_greater(layers.absolute(data), lambd), moved, 0)


def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    if not math.isclose(alpha, 1 / 6, rel_tol=1e-6):
        data = layers.multiply(floats(data), 6 * alpha)
    return layers.multiply(layers.add(floats(data), 6 * beta, activation="relu6"), 1 / 6)


def gelu(data: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return layers.gelu(floats(data), approximate=approximate == "tanh")


def _biased_gelu(approximate: Literal["none", "tanh"]) -> Translation:
    def translation(data: Tensor, bias: Tensor | None = None) -> Tensor:
        return gelu(data if bias is None else layers.add(floats(data), bias), approximate=approximate)

    return translation


def quick_gelu(data: Tensor, *, alpha: float = 1.702) -> Tensor:
    return layers.multiply(
        floats(data), layers.logistic(data if alpha == 1 else layers.multiply(data, alpha))
    )


def convert(data: Tensor, *, to: int, saturate: bool = True, round_mode: str = "up") -> Tensor:
    if to == TensorProto.FLOAT16:
        data = ops.cast(cast(data, float32), dtype=float16)
    return cast(data, computed_dtype(to))


def convert_like(data: Tensor, like: Tensor, *, saturate: bool = True, round_mode: str = "up") -> Tensor:
    return cast(data, like.dtype)


def identity(data: Tensor | list[Tensor]) -> Tensor | list[Tensor]:
    return data


def dropout(
    data: Tensor, ratio: Tensor | float | None = None, training_mode: bool = False, *, seed: int = 0
) -> tuple[Tensor, np.ndarray]:
    if training_mode:
        raise Unsupported("in training mode")
    return data, np.broadcast_to(True, data.shape)


TRANSLATIONS: dict[str, Translation] = {
    "Abs": _of_numbers(magnitude),
    "Cast": convert,
    "CastLike": convert_like,
    "Ceil": _of_floats(layers.ceil),
    "Cos": _of_floats(lambda data: _sine(data, 0.5)),
    "Dropout": dropout,
    "Elu": elu,
    "Erf": _of_floats(_error_function),
    "Exp": _of_floats(layers.exp),
    "Expm1": _of_floats(_exp_less_one),
    "Floor": _of_floats(ops.floor),
    "Gelu": gelu,
    "HardSigmoid": hard_sigmoid,
    "HardSwish": _of_floats(layers.hard_swish),
    "Identity": identity,
    "IsInf": is_infinite,
    "IsNaN": _of_floats(lambda data: layers.is_not_equal(data, data)),
    "LeakyRelu": leaky_relu,
    "Log": _of_floats(layers.log),
    "Log1p": _of_floats(_log_of_one_plus),
    "Mish": _of_floats(_mish),
    "Neg": _of_numbers(ops.negate),
    "Not": logical_not,
    "Reciprocal": _of_floats(lambda data: layers.divide(1, data)),
    "Relu": _of_numbers(_rectified),
    "Round": _of_floats(layers.round_to_even),
    "Shrink": shrink,
    "Sigmoid": _of_floats(layers.logistic),
    "Sign": _of_numbers(_sign),
    "Sin": _of_floats(lambda data: _sine(data, 0)),
    "Softplus": _of_floats(_softplus),
    "Sqrt": _of_floats(layers.sqrt),
    "Tanh": _of_floats(layers.tanh),
    "com.microsoft.BiasGelu": _biased_gelu("none"),
    "com.microsoft.FastGelu": _biased_gelu("tanh"),
    "com.microsoft.Gelu": _of_floats(layers.gelu),
    "com.microsoft.QuickGelu": quick_gelu,
}
