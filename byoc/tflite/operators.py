"""The TFLite operators that byoc knows: one row serves the importer, the writer and the manual."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import tflite

from byoc import ops
from byoc.frontend.limits import MOST_OPERANDS
from byoc.ir import Operator
from byoc.ops import Op, layers
from byoc.ops.layers.recurrent import LSTM_ROLES
from byoc.tflite.fields import (
    ChangedType,
    Derivation,
    EnumOption,
    Field,
    InnerScales,
    InOperand,
    InResult,
    Int32Sums,
    NewShape,
    Option,
    PaddingOption,
    ResultCount,
    ResultShape,
    Roles,
    StoredValue,
    Vector,
    result_type_code,
)

DETECTION = "TFLite_Detection_PostProcess"


@dataclass(frozen=True)
class FileForm:
    """How a .tflite file holds one operator."""

    op: Op
    options: str | None = None
    """The name of its options table. A custom operator has a map in its place."""
    fields: Mapping[str, Field] = field(default_factory=dict)
    operands: Sequence[int] = (0,)
    """Where the node's inputs are among the file's operands. The last may be absent."""
    _: KW_ONLY
    derived: Mapping[str, Derivation] = field(default_factory=dict)
    """Options that repeat what the types say: written, never read."""
    least_operands: int = 0
    """The length to which a written list of operands is filled with those that are marked as absent."""


_TWO, _THREE, _ALL = range(2), range(3), range(MOST_OPERANDS)
_OUTPUT: dict[str, Any] = {"output": InResult("quant")}
_ACTIVATION: dict[str, Field] = {
    "activation": EnumOption("FusedActivationFunction", tflite.ActivationFunctionType)
}
_ACTIVATED: dict[str, Any] = {**_ACTIVATION, **_OUTPUT}
_SUMMED = {"by_shifts": Option("PotScaleInt16"), **_ACTIVATED}
_WINDOWED = {"stride": Option("StrideH", "StrideW"), "padding": PaddingOption(), **_ACTIVATED}
_CONVOLVED = {"dilation": Option("DilationHFactor", "DilationWFactor"), **_WINDOWED}
_POOLED = {"size": Option("FilterHeight", "FilterWidth"), **_WINDOWED}
_REDUCED = {"axes": InOperand(1), "keepdims": Option("KeepDims")}
_RESIZED = {
    "size": InOperand(1),
    "align_corners": Option("AlignCorners"),
    "half_pixel_centers": Option("HalfPixelCenters"),
}
_WIDTHS: dict[str, Any] = {"widths": InOperand(1, "pairs")}
_ASYMMETRIC: dict[str, Field] = {"asymmetric": Option("AsymmetricQuantizeInputs")}
_LSTM_TENSORS = (*range(1, 18), *range(20, 24))


def _form(op: Op, options: str | None = None, operands: Sequence[int] = (0,), **fields: Field) -> FileForm:
    return FileForm(op, options, fields, operands)


def _position(op: Op, options: str) -> FileForm:
    fields = {"axis": InOperand(1, "number"), "dtype": InResult("dtype")}
    return FileForm(op, options, fields, derived={"OutputType": result_type_code})


ROWS: dict[str, FileForm] = {
    # Weights
    "BATCH_MATMUL": FileForm(
        layers.batch_matmul,
        "BatchMatMulOptions",
        {
            "transpose_left": Option("AdjX"),
            "transpose_right": Option("AdjY"),
            "dtype": ChangedType(),
            **_ASYMMETRIC,
            **_OUTPUT,
        },
        _TWO,
    ),
    "CONV_2D": FileForm(layers.convolution, "Conv2DOptions", _CONVOLVED, _THREE),
    "DEPTHWISE_CONV_2D": FileForm(
        layers.depthwise,
        "DepthwiseConv2DOptions",
        _CONVOLVED,
        _THREE,
        derived={"DepthMultiplier": lambda node: node.output.shape[3] // node.inputs[0].shape[3]},
    ),
    "FULLY_CONNECTED": FileForm(
        layers.fully_connected,
        "FullyConnectedOptions",
        {"keep_dims": Option("KeepNumDims"), **_ASYMMETRIC, **_ACTIVATED},
        _THREE,
        least_operands=3,
    ),
    "TRANSPOSE_CONV": FileForm(
        layers.transposed_convolution,
        "TransposeConvOptions",
        {
            **_WINDOWED,
            "shape": ResultShape(0),
            "padding": EnumOption("Padding", tflite.Padding),
            "int32_sums": Int32Sums(),
        },
        (2, 1, 3),
    ),
    # State
    "SVDF": FileForm(
        layers.svdf,
        "SVDFOptions",
        {"rank": Option("Rank"), **_ASYMMETRIC, **_ACTIVATED},
        (0, 4, 1, 2, 3),
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": FileForm(
        layers.lstm,
        "UnidirectionalSequenceLSTMOptions",
        {
            "roles": Roles(LSTM_ROLES, _LSTM_TENSORS),
            "cell_clip": Option("CellClip"),
            "projection_clip": Option("ProjClip"),
            "time_major": Option("TimeMajor"),
            "inner": InnerScales(),
            **_ASYMMETRIC,
            **_ACTIVATED,
        },
        (0, 18, 19, *_LSTM_TENSORS),
        least_operands=24,
    ),
    # Two elements
    "ADD": FileForm(layers.add, "AddOptions", _SUMMED, _TWO),
    "ADD_N": FileForm(layers.add_n, operands=_ALL),
    "DIV": FileForm(layers.divide, "DivOptions", _ACTIVATED, _TWO),
    "EQUAL": FileForm(layers.is_equal, operands=_TWO),
    "FLOOR_DIV": FileForm(layers.floor_divide, operands=_TWO),
    "FLOOR_MOD": FileForm(layers.floor_mod, operands=_TWO),
    "GREATER": FileForm(layers.is_greater, operands=_TWO),
    "GREATER_EQUAL": FileForm(layers.is_greater_equal, operands=_TWO),
    "LESS": FileForm(layers.is_less, operands=_TWO),
    "LESS_EQUAL": FileForm(layers.is_less_equal, operands=_TWO),
    "LOGICAL_AND": FileForm(layers.logical_and, operands=_TWO),
    "LOGICAL_OR": FileForm(layers.logical_or, operands=_TWO),
    "MAXIMUM": FileForm(layers.maximum, None, _OUTPUT, _TWO),
    "MINIMUM": FileForm(layers.minimum, None, _OUTPUT, _TWO),
    "MUL": FileForm(layers.multiply, "MulOptions", {"dtype": ChangedType(), **_ACTIVATED}, _TWO),
    "NOT_EQUAL": FileForm(layers.is_not_equal, operands=_TWO),
    "POW": FileForm(ops.power, operands=_TWO),
    "PRELU": FileForm(layers.prelu, None, _OUTPUT, _TWO),
    "SELECT": FileForm(layers.select_rows, None, _OUTPUT, _THREE),
    "SELECT_V2": FileForm(layers.select, None, _OUTPUT, _THREE),
    "SQUARED_DIFFERENCE": FileForm(layers.squared_difference, None, _OUTPUT, _TWO),
    "SUB": FileForm(layers.subtract, "SubOptions", _SUMMED, _TWO),
    # One element
    "ABS": FileForm(layers.absolute, fields=_OUTPUT),
    "CAST": FileForm(ops.cast, None, {"dtype": InResult("dtype")}),
    "CEIL": FileForm(layers.ceil),
    "DEQUANTIZE": FileForm(layers.dequantize),
    "ELU": FileForm(layers.elu, fields=_OUTPUT),
    "EXP": FileForm(layers.exp, fields=_OUTPUT),
    "FLOOR": FileForm(ops.floor),
    "GELU": FileForm(layers.gelu, "GeluOptions", {"approximate": Option("Approximate"), **_OUTPUT}),
    "HARD_SWISH": FileForm(layers.hard_swish, fields=_OUTPUT),
    "LEAKY_RELU": FileForm(layers.leaky_relu, "LeakyReluOptions", {"alpha": Option("Alpha"), **_OUTPUT}),
    "LOG": FileForm(layers.log, fields=_OUTPUT),
    "LOGICAL_NOT": FileForm(layers.logical_not),
    "LOGISTIC": FileForm(layers.logistic, fields=_OUTPUT),
    "NEG": FileForm(ops.negate),
    "QUANTIZE": FileForm(layers.quantize, None, {"dtype": InResult("dtype"), **_OUTPUT}),
    "RELU": FileForm(layers.relu, fields=_OUTPUT),
    "RELU6": FileForm(layers.relu6, fields=_OUTPUT),
    "RELU_0_TO_1": FileForm(layers.relu_0_to_1, fields=_OUTPUT),
    "RELU_N1_TO_1": FileForm(layers.relu_n1_to_1, fields=_OUTPUT),
    "ROUND": FileForm(layers.round_to_even),
    "RSQRT": FileForm(layers.rsqrt, fields=_OUTPUT),
    "SQRT": FileForm(layers.sqrt, fields=_OUTPUT),
    "SQUARE": FileForm(layers.square),
    "TANH": FileForm(layers.tanh, fields=_OUTPUT),
    # Many elements
    "ARG_MAX": _position(ops.arg_max, "ArgMaxOptions"),
    "ARG_MIN": _position(ops.arg_min, "ArgMinOptions"),
    "AVERAGE_POOL_2D": FileForm(layers.average_pool, "Pool2DOptions", _POOLED),
    "L2_NORMALIZATION": FileForm(layers.l2_normalize, "L2NormOptions", _ACTIVATED),
    "LOG_SOFTMAX": FileForm(layers.log_softmax),
    "MAX_POOL_2D": FileForm(layers.max_pool, "Pool2DOptions", _POOLED),
    "MEAN": FileForm(layers.mean, "ReducerOptions", {**_REDUCED, **_OUTPUT}),
    "REDUCE_ALL": FileForm(layers.all_true, "ReducerOptions", _REDUCED),
    "REDUCE_ANY": FileForm(layers.any_true, "ReducerOptions", _REDUCED),
    "REDUCE_MAX": FileForm(ops.reduce_max, "ReducerOptions", _REDUCED),
    "REDUCE_MIN": FileForm(ops.reduce_min, "ReducerOptions", _REDUCED),
    "REDUCE_PROD": FileForm(layers.product, "ReducerOptions", {**_REDUCED, **_OUTPUT}),
    "RESIZE_BILINEAR": FileForm(ops.resize_bilinear, "ResizeBilinearOptions", _RESIZED),
    "SOFTMAX": FileForm(
        layers.softmax, "SoftmaxOptions", {"beta": Option("Beta"), "dtype": ChangedType(), **_OUTPUT}
    ),
    "SUM": FileForm(layers.total, "ReducerOptions", {**_REDUCED, **_OUTPUT}),
    "TOPK_V2": FileForm(layers.top_k, None, {"count": InOperand(1, "number")}),
    DETECTION: FileForm(
        layers.detection_postprocess,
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
    "BATCH_TO_SPACE_ND": _form(layers.batch_to_space, blocks=InOperand(1), crops=InOperand(2, "pairs")),
    "BROADCAST_TO": FileForm(ops.broadcast, None, {"shape": InOperand(1)}),
    "CONCATENATION": _form(
        layers.concatenate, "ConcatenationOptions", _ALL, axis=Option("Axis"), **_ACTIVATED
    ),
    "DEPTH_TO_SPACE": _form(layers.depth_to_space, "DepthToSpaceOptions", block=Option("BlockSize")),
    "EMBEDDING_LOOKUP": FileForm(layers.embedding, None, {"dtype": InResult("dtype")}, (1, 0)),
    "EXPAND_DIMS": _form(layers.expand_dims, axis=InOperand(1, "number")),
    "FILL": _form(ops.fill, operands=(1,), shape=InOperand(0)),
    "GATHER": _form(
        layers.gather, "GatherOptions", _TWO, axis=Option("Axis"), batch_dims=Option("BatchDims")
    ),
    "GATHER_ND": _form(layers.gather_nd, operands=_TWO),
    "MIRROR_PAD": _form(
        layers.mirror_pad, "MirrorPadOptions", mode=EnumOption("Mode", tflite.MirrorPadMode), **_WIDTHS
    ),
    "PACK": FileForm(
        layers.pack,
        "PackOptions",
        {"axis": Option("Axis")},
        _ALL,
        derived={"ValuesCount": lambda node: len(node.inputs)},
    ),
    "PAD": _form(layers.pad, **_WIDTHS, **_OUTPUT),
    "PADV2": _form(ops.pad, value=StoredValue(2), **_WIDTHS),
    "RESHAPE": _form(ops.reshape, "ReshapeOptions", shape=NewShape(1)),
    "RESIZE_NEAREST_NEIGHBOR": FileForm(layers.resize_nearest, "ResizeNearestNeighborOptions", _RESIZED),
    "REVERSE_V2": _form(layers.reverse, axes=InOperand(1)),
    "SLICE": _form(layers.slice_box, starts=InOperand(1), sizes=InOperand(2)),
    "SPACE_TO_BATCH_ND": _form(layers.space_to_batch, blocks=InOperand(1), widths=InOperand(2, "pairs")),
    "SPACE_TO_DEPTH": _form(layers.space_to_depth, "SpaceToDepthOptions", block=Option("BlockSize")),
    "SPLIT": FileForm(
        layers.split,
        "SplitOptions",
        {"axis": InOperand(0, "number"), "count": ResultCount()},
        (1,),
        derived={"NumSplits": lambda node: len(node.outputs)},
    ),
    "SPLIT_V": FileForm(
        layers.split_sizes,
        "SplitVOptions",
        {"sizes": InOperand(1), "axis": InOperand(2, "number")},
        derived={"NumSplits": lambda node: len(node.outputs)},
    ),
    "SQUEEZE": _form(layers.squeeze, "SqueezeOptions", axes=Vector("SqueezeDims")),
    "STRIDED_SLICE": _form(
        layers.strided_slice,
        "StridedSliceOptions",
        begin=InOperand(1),
        end=InOperand(2),
        strides=InOperand(3),
        begin_mask=Option("BeginMask"),
        end_mask=Option("EndMask"),
        ellipsis_mask=Option("EllipsisMask"),
        new_axis_mask=Option("NewAxisMask"),
        shrink_axis_mask=Option("ShrinkAxisMask"),
        offset=Option("Offset"),
    ),
    "TILE": _form(layers.tile, repeats=InOperand(1)),
    "TRANSPOSE": _form(ops.transpose, axes=InOperand(1)),
    "UNPACK": FileForm(
        layers.unpack,
        "UnpackOptions",
        {"axis": Option("Axis"), "count": ResultCount()},
        derived={"Num": lambda node: len(node.outputs)},
    ),
}
CUSTOM_DEFAULTS = {DETECTION: {"detections_per_class": 100, "use_regular_nms": False}}
"""The custom operators, with the options that their files may leave out."""

_CODES: dict[Operator, str] = {row.op: code for code, row in ROWS.items()}
_CODES[ops.floor_divide] = "FLOOR_DIV"  # What `//` builds.


def code_of(op: Operator) -> str | None:
    return _CODES.get(op)
