"""The TFLite operators that byoc knows: one row serves the importer and the writer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import tflite

from byoc import ops
from byoc.ir import Node, Operator, float32, int8, int16, uint8
from byoc.ops import Op, layers
from byoc.tflite.fields import Choice, Field, NewShape, Operand, Option, Padding, Result


@dataclass(frozen=True)
class Row:
    op: Op
    options: str | None = None
    """The name of its options table."""
    fields: Mapping[str, Field] = field(default_factory=dict)
    operands: slice = field(default_factory=lambda: slice(1))
    """Which of the file's operands are the node's inputs."""
    derived: Mapping[str, Callable[[Node], int]] = field(default_factory=dict)
    """Options that repeat what the shapes say: written, never read."""
    types: tuple[np.dtype, ...] = (float32, uint8, int8, int16)
    keeps_scale: bool = False


_SCALED: dict[str, Field] = {"output": Result("quant")}
_ACTIVATED = {"activation": Choice("FusedActivationFunction", tflite.ActivationFunctionType), **_SCALED}
_WINDOWED = {"stride": Option("StrideH", "StrideW"), "padding": Padding(), **_ACTIVATED}
_CONVOLVED = {"dilation": Option("DilationHFactor", "DilationWFactor"), **_WINDOWED}
_POOLED = {"size": Option("FilterHeight", "FilterWidth"), **_WINDOWED}

ROWS: dict[str, Row] = {
    "ADD": Row(layers.add, "AddOptions", _ACTIVATED, slice(2)),
    "AVERAGE_POOL_2D": Row(layers.average_pool, "Pool2DOptions", _POOLED, keeps_scale=True),
    "CONV_2D": Row(layers.convolution, "Conv2DOptions", _CONVOLVED, slice(3)),
    "DEPTHWISE_CONV_2D": Row(
        layers.depthwise,
        "DepthwiseConv2DOptions",
        _CONVOLVED,
        slice(3),
        {"DepthMultiplier": lambda node: node.output.shape[3] // node.inputs[0].shape[3]},
    ),
    "DEQUANTIZE": Row(layers.dequantize),
    "FULLY_CONNECTED": Row(
        layers.fully_connected,
        "FullyConnectedOptions",
        {"keep_dims": Option("KeepNumDims"), **_ACTIVATED},
        slice(3),
    ),
    "MAX_POOL_2D": Row(layers.max_pool, "Pool2DOptions", _POOLED, keeps_scale=True),
    "MEAN": Row(
        layers.mean, "ReducerOptions", {"axes": Operand(1), "keepdims": Option("KeepDims"), **_SCALED}
    ),
    "PAD": Row(layers.pad, None, {"widths": Operand(1), **_SCALED}, keeps_scale=True),
    "QUANTIZE": Row(layers.quantize, None, {"dtype": Result("dtype"), **_SCALED}),
    "RESHAPE": Row(ops.reshape, None, {"shape": NewShape(1)}, keeps_scale=True),
    "SOFTMAX": Row(layers.softmax, "SoftmaxOptions", {"beta": Option("Beta"), **_SCALED}),
}


def row_of(op: Operator) -> Row | None:
    return next((row for row in ROWS.values() if row.op is op), None)
