"""Element by element, with NumPy's broadcasting and its results for infinities and NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from byoc.ir import Array, TensorType, bool_, float16, float32, int32, int64
from byoc.ops.define import Op, primitive
from byoc.ops.fixed_point import round_half_away
from byoc.ops.rules import (
    ANY,
    FLOAT,
    NUMBERS,
    SIGNED,
    broadcast_shape,
    broadcasting,
    float_broadcasting,
    float_elementwise,
    limits,
    require,
    require_dtype,
)


def _number(data: TensorType) -> TensorType:
    require_dtype(data, NUMBERS)
    return TensorType(data.dtype, data.shape)


def _comparison(left: TensorType, right: TensorType) -> TensorType:
    return TensorType(bool_, broadcasting(left, right).shape)


def _unary(
    name: str,
    function: Callable[[Array], Array],
    infer: Callable[..., TensorType] = float_elementwise,
    **facts: Any,
) -> Op:
    def meaning(data: Array) -> Array:
        return function(data)

    return primitive(infer=infer, name=name, **facts)(meaning)


def _binary(function: np.ufunc, infer: Callable[..., TensorType] = broadcasting, **facts: Any) -> Op:
    def meaning(left: Array, right: Array) -> Array:
        return function(left, right)

    return primitive(infer=infer, name=function.__name__, **facts)(meaning)


negate = _unary("negate", np.negative, _number, types=(*SIGNED, int32, int64))
absolute = _unary("absolute", np.absolute, _number)
sqrt = _unary("sqrt", np.sqrt)
exp = _unary("exp", np.exp)
log = _unary("log", np.log)
tanh = _unary("tanh", np.tanh)
sigmoid = _unary("sigmoid", lambda data: 1 / (1 + np.exp(-data)))
floor = _unary("floor", np.floor, types=FLOAT)
round = _unary("round", round_half_away)

subtract = _binary(np.subtract)
multiply = _binary(np.multiply, commutative=True)
minimum = _binary(np.minimum, commutative=True)
maximum = _binary(np.maximum, commutative=True)
power = _binary(np.power, float_broadcasting, types=FLOAT)
remainder = _binary(np.remainder, float_broadcasting)
equal = _binary(np.equal, _comparison, commutative=True)
less = _binary(np.less, _comparison)
less_equal = _binary(np.less_equal, _comparison)


@primitive(infer=broadcasting)
def floor_divide(left: Array, right: Array) -> Array:
    """The quotient, rounded down. An integer over 0 is 0. For floats it is `floor(left / right)`."""
    return np.floor(left / right) if left.dtype.kind == "f" else left // right


@primitive(infer=float_broadcasting)
def floor_divide_in_float64(left: Array, right: Array) -> Array:
    """The quotient of floats, rounded down. float32 could round it up to a whole number first."""
    return np.floor(left.astype(np.float64) / right).astype(float32)


def _where_type(condition: TensorType, chosen: TensorType, other: TensorType) -> TensorType:
    require_dtype(condition, [bool_], "conditions")
    require(chosen.dtype == other.dtype, f"chooses within one type, not {chosen.dtype} and {other.dtype}")
    return TensorType(chosen.dtype, broadcast_shape(condition, chosen, other))


@primitive(infer=_where_type)
def where(condition: Array, chosen: Array, other: Array) -> Array:
    """`chosen` where the condition holds, else `other`."""
    return np.where(condition, chosen, other)


@primitive(infer=lambda data, dtype: TensorType(dtype, data.shape), types=(*ANY, float16))
def cast(data: Array, *, dtype: np.dtype) -> Array:
    """Integers wrap. Floats become integers toward zero, saturating, with NaN as 0."""
    data = data.astype(float32) if dtype == float16 else data
    if data.dtype.kind != "f" or dtype.kind not in "iu":
        return data.astype(dtype)
    low, high = limits(dtype)
    wide: Any = np.nan_to_num(data.astype(np.float64))
    return np.where(wide >= high, high, np.clip(wide, low, high).astype(dtype)).astype(dtype)
