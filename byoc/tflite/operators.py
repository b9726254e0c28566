"""The TFLite operators that byoc knows: one row serves the importer, the writer and the manual."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import tflite

from byoc import ops
from byoc.ir import Operator, bool_, float16, float32, int8, int16, int32, int64, uint8
from byoc.ops import Op, layers
from byoc.ops.rules import BYTES, NUMBERS, QUANTIZED
from byoc.tflite.fields import (
    Choice,
    Derivation,
    Field,
    NewShape,
    Operand,
    Option,
    Padding,
    Result,
    ResultCount,
    ResultShape,
    StoredValue,
    Vector,
    result_type_code,
)
from byoc.tflite.limits import MOST_OPERANDS

Types = tuple[np.dtype, ...]
FLOAT: Types = (float32,)
SCALED: Types = (float32, *QUANTIZED)
SIGNED: Types = (float32, int8, int16)
ANY: Types = (*NUMBERS, bool_)
DETECTION = "TFLite_Detection_PostProcess"


@dataclass(frozen=True)
class Row:
    op: Op
    types: Types
    """Of its data, which is the node's input number `data`."""
    options: str | None = None
    """The name of its options table. A custom operator has a map in its place."""
    fields: Mapping[str, Field] = field(default_factory=dict)
    operands: Sequence[int] = (0,)
    """Where the node's inputs are among the file's operands. The last may be absent."""
    _: KW_ONLY
    data: int = 0
    derived: Mapping[str, Derivation] = field(default_factory=dict)
    """Options that repeat what the types say: written, never read."""
    keeps_scale: bool = False
    """Whether its results are its operands' stored values, so that all need one scale."""
    version: int = 1


_TWO, _THREE, _ALL = range(2), range(3), range(MOST_OPERANDS)
_OUTPUT: dict[str, Any] = {"output": Result("quant")}
_ACTIVATION: dict[str, Field] = {
    "activation": Choice("FusedActivationFunction", tflite.ActivationFunctionType)
}
_ACTIVATED: dict[str, Any] = {**_ACTIVATION, **_OUTPUT}
_SUMMED = {"by_shifts": Option("PotScaleInt16"), **_ACTIVATED}
_WINDOWED = {"stride": Option("StrideH", "StrideW"), "padding": Padding(), **_ACTIVATED}
_CONVOLVED = {"dilation": Option("DilationHFactor", "DilationWFactor"), **_WINDOWED}
_POOLED = {"size": Option("FilterHeight", "FilterWidth"), **_WINDOWED}
_REDUCED = {"axes": Operand(1), "keepdims": Option("KeepDims")}
_RESIZED = {
    "size": Operand(1),
    "align_corners": Option("AlignCorners"),
    "half_pixel_centers": Option("HalfPixelCenters"),
}
_WIDTHS: dict[str, Any] = {"widths": Operand(1, "pairs")}
_ASYMMETRIC: dict[str, Field] = {"asymmetric": Option("AsymmetricQuantizeInputs")}


def _function(op: Op, types: Types = SCALED) -> Row:
    return Row(op, types, None, _OUTPUT)


def _moving(op: Op, options: str | None = None, operands: Sequence[int] = (0,), **fields: Field) -> Row:
    return Row(op, ANY, options, fields, operands, keeps_scale=True)


def _comparison(op: Op) -> Row:
    return Row(op, NUMBERS, operands=_TWO)


def _position(op: Op, options: str) -> Row:
    fields = {"axis": Operand(1, "number"), "dtype": Result("dtype")}
    return Row(op, NUMBERS, options, fields, derived={"OutputType": result_type_code})


ROWS: dict[str, Row] = {
    # Weights
    "BATCH_MATMUL": Row(
        layers.batch_matmul,
        SIGNED,
        "BatchMatMulOptions",
        {"transpose_left": Option("AdjX"), "transpose_right": Option("AdjY"), **_ASYMMETRIC, **_OUTPUT},
        _TWO,
    ),
    "CONV_2D": Row(layers.convolution, SCALED, "Conv2DOptions", _CONVOLVED, _THREE),
    "DEPTHWISE_CONV_2D": Row(
        layers.depthwise,
        SCALED,
        "DepthwiseConv2DOptions",
        _CONVOLVED,
        _THREE,
        derived={"DepthMultiplier": lambda node: node.output.shape[3] // node.inputs[0].shape[3]},
    ),
    "FULLY_CONNECTED": Row(
        layers.fully_connected,
        SCALED,
        "FullyConnectedOptions",
        {"keep_dims": Option("KeepNumDims"), **_ASYMMETRIC, **_ACTIVATED},
        _THREE,
    ),
    "TRANSPOSE_CONV": Row(
        layers.transposed_convolution,
        SCALED,
        "TransposeConvOptions",
        {**_WINDOWED, "shape": ResultShape(0), "padding": Choice("Padding", tflite.Padding)},
        (2, 1, 3),
    ),
    # Two elements
    "ADD": Row(layers.add, NUMBERS, "AddOptions", _SUMMED, _TWO),
    "ADD_N": Row(layers.add_n, (float32, int32), operands=_ALL),
    "DIV": Row(layers.divide, (*SCALED, int32), "DivOptions", _ACTIVATED, _TWO),
    "EQUAL": _comparison(layers.is_equal),
    "FLOOR_DIV": Row(ops.floor_divide, (*SIGNED, int32), operands=_TWO),
    "FLOOR_MOD": Row(layers.floor_mod, (*SIGNED, int32, int64), operands=_TWO),
    "GREATER": _comparison(layers.is_greater),
    "GREATER_EQUAL": _comparison(layers.is_greater_equal),
    "LESS": _comparison(layers.is_less),
    "LESS_EQUAL": _comparison(layers.is_less_equal),
    "LOGICAL_AND": Row(layers.logical_and, (bool_,), operands=_TWO),
    "LOGICAL_OR": Row(layers.logical_or, (bool_,), operands=_TWO),
    "MAXIMUM": Row(layers.maximum, NUMBERS, None, _OUTPUT, _TWO, keeps_scale=True),
    "MINIMUM": Row(layers.minimum, NUMBERS, None, _OUTPUT, _TWO, keeps_scale=True),
    "MUL": Row(layers.multiply, NUMBERS, "MulOptions", _ACTIVATED, _TWO),
    "NOT_EQUAL": _comparison(layers.is_not_equal),
    "POW": Row(ops.power, FLOAT, operands=_TWO),
    "PRELU": Row(layers.prelu, SCALED, None, _OUTPUT, _TWO),
    "SELECT": Row(layers.select_rows, ANY, None, _OUTPUT, _THREE, data=1, keeps_scale=True),
    "SELECT_V2": Row(layers.select, ANY, None, _OUTPUT, _THREE, data=1, keeps_scale=True),
    "SQUARED_DIFFERENCE": Row(layers.squared_difference, (float32, int8, int32), None, _OUTPUT, _TWO),
    "SUB": Row(layers.subtract, NUMBERS, "SubOptions", _SUMMED, _TWO),
    # One element
    "ABS": _function(layers.absolute, (*SIGNED, int32)),
    "CAST": Row(ops.cast, (*ANY, float16), None, {"dtype": Result("dtype")}),
    "CEIL": Row(layers.ceil, FLOAT),
    "DEQUANTIZE": Row(layers.dequantize, (*QUANTIZED, float16)),
    "ELU": _function(layers.elu, (float32, int8)),
    "EXP": _function(layers.exp, SIGNED),
    "FLOOR": Row(ops.floor, FLOAT),
    "GELU": Row(layers.gelu, SCALED, "GeluOptions", {"approximate": Option("Approximate"), **_OUTPUT}),
    "HARD_SWISH": _function(layers.hard_swish, (float32, *BYTES)),
    "LEAKY_RELU": Row(layers.leaky_relu, SCALED, "LeakyReluOptions", {"alpha": Option("Alpha"), **_OUTPUT}),
    "LOG": _function(layers.log, SIGNED),
    "LOGICAL_NOT": Row(layers.logical_not, (bool_,)),
    "LOGISTIC": _function(layers.logistic),
    "NEG": Row(ops.negate, (*SIGNED, int32, int64)),
    "QUANTIZE": Row(layers.quantize, (*SCALED, int32), None, {"dtype": Result("dtype"), **_OUTPUT}),
    "RELU": _function(layers.relu),
    "RELU6": _function(layers.relu6),
    "RELU_0_TO_1": _function(layers.relu_0_to_1, (float32, *BYTES)),
    "RELU_N1_TO_1": _function(layers.relu_n1_to_1, (float32, *BYTES)),
    "ROUND": Row(layers.round_to_even, FLOAT),
    "RSQRT": _function(layers.rsqrt, SIGNED),
    "SQRT": _function(layers.sqrt, SIGNED),
    "SQUARE": Row(layers.square, FLOAT),
    "TANH": _function(layers.tanh),
    # Many elements
    "ARG_MAX": _position(ops.arg_max, "ArgMaxOptions"),
    "ARG_MIN": _position(ops.arg_min, "ArgMinOptions"),
    "AVERAGE_POOL_2D": Row(layers.average_pool, SCALED, "Pool2DOptions", _POOLED, keeps_scale=True),
    "L2_NORMALIZATION": Row(layers.l2_normalize, (float32, *BYTES), "L2NormOptions", _ACTIVATED),
    "LOG_SOFTMAX": Row(layers.log_softmax, FLOAT),
    "MAX_POOL_2D": Row(layers.max_pool, SCALED, "Pool2DOptions", _POOLED, keeps_scale=True),
    "MEAN": Row(layers.mean, NUMBERS, "ReducerOptions", {**_REDUCED, **_OUTPUT}),
    "REDUCE_ALL": Row(layers.all_true, (bool_,), "ReducerOptions", _REDUCED),
    "REDUCE_ANY": Row(layers.any_true, (bool_,), "ReducerOptions", _REDUCED),
    "REDUCE_MAX": Row(ops.reduce_max, NUMBERS, "ReducerOptions", _REDUCED, keeps_scale=True),
    "REDUCE_MIN": Row(ops.reduce_min, NUMBERS, "ReducerOptions", _REDUCED, keeps_scale=True),
    "REDUCE_PROD": Row(layers.product, (*SIGNED, int32, int64), "ReducerOptions", {**_REDUCED, **_OUTPUT}),
    "RESIZE_BILINEAR": Row(ops.resize_bilinear, SCALED, "ResizeBilinearOptions", _RESIZED, keeps_scale=True),
    "SOFTMAX": Row(layers.softmax, SCALED, "SoftmaxOptions", {"beta": Option("Beta"), **_OUTPUT}),
    "SUM": Row(layers.total, NUMBERS, "ReducerOptions", {**_REDUCED, **_OUTPUT}),
    "TOPK_V2": Row(layers.top_k, (*SCALED, int32), None, {"count": Operand(1, "number")}, keeps_scale=True),
    DETECTION: Row(
        layers.detection_postprocess,
        (float32, uint8),
        None,
        {
            "scales": Option("y_scale", "x_scale", "h_scale", "w_scale"),
            "classes": Option("num_classes"),
            "max_detections": Option("max_detections"),
            "score_threshold": Option("nms_score_threshold"),
            "iou_threshold": Option("nms_iou_threshold"),
            "classes_per_detection": Option("max_classes_per_detection"),
            "detections_per_class": Option("detections_per_class"),
            "per_class": Option("use_regular_nms"),
        },
        _THREE,
    ),
    # Movement
    "BATCH_TO_SPACE_ND": _moving(layers.batch_to_space, blocks=Operand(1), crops=Operand(2, "pairs")),
    "BROADCAST_TO": Row(ops.broadcast, ANY, None, {"shape": Operand(1)}, keeps_scale=True, version=2),
    "CONCATENATION": _moving(
        layers.concatenate, "ConcatenationOptions", _ALL, axis=Option("Axis"), **_ACTIVATED
    ),
    "DEPTH_TO_SPACE": _moving(layers.depth_to_space, "DepthToSpaceOptions", block=Option("BlockSize")),
    "EMBEDDING_LOOKUP": Row(layers.embedding, SCALED, None, {"dtype": Result("dtype")}, (1, 0)),
    "EXPAND_DIMS": _moving(layers.expand_dims, axis=Operand(1, "number")),
    "FILL": _moving(ops.fill, operands=(1,), shape=Operand(0)),
    "GATHER": _moving(
        layers.gather, "GatherOptions", _TWO, axis=Option("Axis"), batch_dims=Option("BatchDims")
    ),
    "GATHER_ND": _moving(layers.gather_nd, operands=_TWO),
    "MIRROR_PAD": _moving(
        layers.mirror_pad, "MirrorPadOptions", mode=Choice("Mode", tflite.MirrorPadMode), **_WIDTHS
    ),
    "PACK": Row(
        layers.pack,
        ANY,
        "PackOptions",
        {"axis": Option("Axis")},
        _ALL,
        derived={"ValuesCount": lambda node: len(node.inputs)},
        keeps_scale=True,
    ),
    "PAD": _moving(layers.pad, **_WIDTHS, **_OUTPUT),
    "PADV2": _moving(ops.pad, value=StoredValue(2), **_WIDTHS),
    "RESHAPE": _moving(ops.reshape, "ReshapeOptions", shape=NewShape(1)),
    "RESIZE_NEAREST_NEIGHBOR": Row(
        layers.resize_nearest, SCALED, "ResizeNearestNeighborOptions", _RESIZED, keeps_scale=True
    ),
    "REVERSE_V2": _moving(layers.reverse, axes=Operand(1)),
    "SLICE": _moving(layers.slice_box, starts=Operand(1), sizes=Operand(2)),
    "SPACE_TO_BATCH_ND": _moving(layers.space_to_batch, blocks=Operand(1), widths=Operand(2, "pairs")),
    "SPACE_TO_DEPTH": _moving(layers.space_to_depth, "SpaceToDepthOptions", block=Option("BlockSize")),
    "SPLIT": Row(
        layers.split,
        ANY,
        "SplitOptions",
        {"axis": Operand(0, "number"), "count": ResultCount()},
        (1,),
        derived={"NumSplits": lambda node: len(node.outputs)},
        keeps_scale=True,
    ),
    "SPLIT_V": Row(
        layers.split_sizes,
        ANY,
        "SplitVOptions",
        {"sizes": Operand(1), "axis": Operand(2, "number")},
        derived={"NumSplits": lambda node: len(node.outputs)},
        keeps_scale=True,
    ),
    "SQUEEZE": _moving(layers.squeeze, "SqueezeOptions", axes=Vector("SqueezeDims")),
    "STRIDED_SLICE": _moving(
        layers.strided_slice,
        "StridedSliceOptions",
        begin=Operand(1),
        end=Operand(2),
        strides=Operand(3),
        begin_mask=Option("BeginMask"),
        end_mask=Option("EndMask"),
        ellipsis_mask=Option("EllipsisMask"),
        new_axis_mask=Option("NewAxisMask"),
        shrink_axis_mask=Option("ShrinkAxisMask"),
        offset=Option("Offset"),
    ),
    "TILE": _moving(layers.tile, repeats=Operand(1)),
    "TRANSPOSE": _moving(ops.transpose, axes=Operand(1)),
    "UNPACK": Row(
        layers.unpack,
        ANY,
        "UnpackOptions",
        {"axis": Option("Axis"), "count": ResultCount()},
        derived={"Num": lambda node: len(node.outputs)},
        keeps_scale=True,
    ),
}
CUSTOM_DEFAULTS = {DETECTION: {"detections_per_class": 100, "use_regular_nms": False}}
"""The custom operators, with the options that their files may leave out."""

_CODES: dict[Operator, str] = {row.op: code for code, row in ROWS.items()}


def code_of(op: Operator) -> str | None:
    return _CODES.get(op)


def row_of(op: Operator) -> Row | None:
    return ROWS.get(_CODES.get(op, ""))
