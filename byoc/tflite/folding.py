"""Operators whose results are constants once shapes are static."""

from collections.abc import Callable

import numpy as np

from byoc.frontend.limits import LONGEST_AXIS
from byoc.ir import Array
from byoc.ops.rules import require
from byoc.tflite.fields import constant_operand
from byoc.tflite.schema import FileOperator


def _shape(source: FileOperator) -> tuple[int, ...]:
    require(0 in source.inputs, "it lacks operand 0")
    return source.inputs[0].shape


def _range(source: FileOperator) -> Array:
    start, limit, step = (constant_operand(source, index).item() for index in range(3))
    require(
        step and 0 <= (limit - start) / step <= LONGEST_AXIS,
        f"cannot count from {start} to {limit} by {step}",
    )
    return np.arange(start, limit, step)


def _broadcast_shape(source: FileOperator) -> Array:
    shapes = (constant_operand(source, index).tolist() for index in range(2))
    return np.array(np.broadcast_shapes(*shapes))


def _dense_weights(source: FileOperator) -> Array:
    """A sparse tensor is made dense as it is read."""
    require(0 in source.inputs and source.inputs[0].is_constant, "its operand must be a constant")
    return source.inputs[0].array


FOLDED: dict[str, Callable[[FileOperator], Array]] = {
    "BROADCAST_ARGS": _broadcast_shape,
    "DENSIFY": _dense_weights,
    "RANGE": _range,
    "RANK": lambda source: np.array(len(_shape(source))),
    "SHAPE": lambda source: np.array(_shape(source)),
    "ZEROS_LIKE": lambda source: np.broadcast_to(
        source.outputs[0].type.quant.zero_point if source.outputs[0].type.quant else 0, _shape(source)
    ),
}
