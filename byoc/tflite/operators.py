"""The TFLite operators that byoc knows: one row serves the importer, the writer and the manual."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import tflite

from byoc import ops
from byoc.frontend.limits import MOST_OPERANDS
from byoc.ir import Node, Operator
from byoc.ops import Op, layers
from byoc.ops.layers.recurrent import LSTM_ROLES
from byoc.tflite.fields import (
    Declared,
    EnumOption,
    Field,
    InnerScales,
    InOperand,
    Int32Sums,
    NewShape,
    Option,
    PaddingOption,
    ResultShape,
    Roles,
    StoredValue,
    Vector,
)
from byoc.tflite.schema import TYPE_CODES

DETECTION = "TFLite_Detection_PostProcess"

Derivations = Mapping[str, Callable[[Node], int]]


@dataclass(frozen=True)
class FileForm:
    """How a .tflite file holds one operator."""

    op: Op
    options: str | None
    """The name of its options table. A custom operator has a map in its place."""
    fields: Mapping[str, Field]
    operands: Sequence[int]
    """Where the node's inputs are among the file's operands. The last may be absent."""
    derived: Derivations
    """Options that repeat what the types say: written, never read."""
    least_operands: int
    """The length to which a written list of operands is filled with those that are marked as absent."""


_USUAL_FIELDS: dict[str, Field] = {
    "activation": EnumOption("FusedActivationFunction", tflite.ActivationFunctionType),
    "align_corners": Option("AlignCorners"),
    "asymmetric": Option("AsymmetricQuantizeInputs"),
    "axes": InOperand(1),
    "axis": Option("Axis"),
    "block": Option("BlockSize"),
    "blocks": InOperand(1),
    "by_shifts": Option("PotScaleInt16"),
    "count": Declared(lambda source: len(source.outputs)),
    "dilation": Option("DilationHFactor", "DilationWFactor"),
    "dtype": Declared(lambda source: source.outputs[0].dtype),
    "half_pixel_centers": Option("HalfPixelCenters"),
    "keepdims": Option("KeepDims"),
    "output": Declared(lambda source: source.outputs[0].type.quant),
    "padding": PaddingOption(),
    "size": Option("FilterHeight", "FilterWidth"),
    "stride": Option("StrideH", "StrideW"),
    "widths": InOperand(1, "pairs"),
}
"""Where a file keeps an attribute of each name, unless the operator's row says otherwise."""
_CHANGED_TYPE = Declared(
    lambda source: None if source.outputs[0].dtype == source.inputs[0].dtype else source.outputs[0].dtype
)
_NUMBER = InOperand(1, "number")
_OUTPUT_TYPE: Derivations = {"OutputType": lambda node: TYPE_CODES[node.output.dtype]}
_SPLITS: Derivations = {"NumSplits": lambda node: len(node.outputs)}
_LSTM_TENSORS = (*range(1, 18), *range(20, 24))


def _row(
    op: Op,
    options: str | None = None,
    *,
    operands: Sequence[int] = (),
    derived: Derivations | None = None,
    least_operands: int = 0,
    **fields: Field,
) -> FileForm:
    """Unless the row says otherwise, the operands are in the operator's order and the fields are as usual."""
    parameters = op.signature.parameters.values()
    attributes = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
    takes_any_number = any(each.kind == each.VAR_POSITIONAL for each in parameters)
    in_order = range(MOST_OPERANDS if takes_any_number else len(parameters) - len(attributes))
    fields = {name: fields.get(name) or _USUAL_FIELDS[name] for name in attributes}
    return FileForm(op, options, fields, operands or in_order, derived or {}, least_operands)


ROWS: dict[str, FileForm] = {
    # Weights
    "BATCH_MATMUL": _row(
        layers.batch_matmul,
        "BatchMatMulOptions",
        transpose_left=Option("AdjX"),
        transpose_right=Option("AdjY"),
        dtype=_CHANGED_TYPE,
    ),
    "CONV_2D": _row(layers.convolution, "Conv2DOptions"),
    "DEPTHWISE_CONV_2D": _row(
        layers.depthwise,
        "DepthwiseConv2DOptions",
        derived={"DepthMultiplier": lambda node: node.output.shape[3] // node.inputs[0].shape[3]},
    ),
    "FULLY_CONNECTED": _row(
        layers.fully_connected, "FullyConnectedOptions", least_operands=3, keep_dims=Option("KeepNumDims")
    ),
    "TRANSPOSE_CONV": _row(
        layers.transposed_convolution,
        "TransposeConvOptions",
        operands=(2, 1, 3),
        shape=ResultShape(0),
        padding=EnumOption("Padding", tflite.Padding),
        int32_sums=Int32Sums(),
    ),
    # State
    "SVDF": _row(layers.svdf, "SVDFOptions", operands=(0, 4, 1, 2, 3), rank=Option("Rank")),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _row(
        layers.lstm,
        "UnidirectionalSequenceLSTMOptions",
        operands=(0, 18, 19, *_LSTM_TENSORS),
        least_operands=24,
        roles=Roles(LSTM_ROLES, _LSTM_TENSORS),
        cell_clip=Option("CellClip"),
        projection_clip=Option("ProjClip"),
        time_major=Option("TimeMajor"),
        inner=InnerScales(),
    ),
    # Two elements
    "ADD": _row(layers.add, "AddOptions"),
    "ADD_N": _row(layers.add_n),
    "DIV": _row(layers.divide, "DivOptions"),
    "EQUAL": _row(layers.is_equal),
    "FLOOR_DIV": _row(layers.floor_divide),
    "FLOOR_MOD": _row(layers.floor_mod),
    "GREATER": _row(layers.is_greater),
    "GREATER_EQUAL": _row(layers.is_greater_equal),
    "LESS": _row(layers.is_less),
    "LESS_EQUAL": _row(layers.is_less_equal),
    "LOGICAL_AND": _row(layers.logical_and),
    "LOGICAL_OR": _row(layers.logical_or),
    "MAXIMUM": _row(layers.maximum),
    "MINIMUM": _row(layers.minimum),
    "MUL": _row(layers.multiply, "MulOptions", dtype=_CHANGED_TYPE),
    "NOT_EQUAL": _row(layers.is_not_equal),
    "POW": _row(ops.power),
    "PRELU": _row(layers.prelu),
    "SELECT": _row(layers.select_rows),
    "SELECT_V2": _row(layers.select),
    "SQUARED_DIFFERENCE": _row(layers.squared_difference),
    "SUB": _row(layers.subtract, "SubOptions"),
    # One element
    "ABS": _row(layers.absolute),
    "CAST": _row(ops.cast),
    "CEIL": _row(layers.ceil),
    "DEQUANTIZE": _row(layers.dequantize),
    "ELU": _row(layers.elu),
    "EXP": _row(layers.exp),
    "FLOOR": _row(ops.floor),
    "GELU": _row(layers.gelu, "GeluOptions", approximate=Option("Approximate")),
    "HARD_SWISH": _row(layers.hard_swish),
    "LEAKY_RELU": _row(layers.leaky_relu, "LeakyReluOptions", alpha=Option("Alpha")),
    "LOG": _row(layers.log),
    "LOGICAL_NOT": _row(layers.logical_not),
    "LOGISTIC": _row(layers.logistic),
    "NEG": _row(ops.negate),
    "QUANTIZE": _row(layers.quantize),
    "RELU": _row(layers.relu),
    "RELU6": _row(layers.relu6),
    "RELU_0_TO_1": _row(layers.relu_0_to_1),
    "RELU_N1_TO_1": _row(layers.relu_n1_to_1),
    "ROUND": _row(layers.round_to_even),
    "RSQRT": _row(layers.rsqrt),
    "SQRT": _row(layers.sqrt),
    "SQUARE": _row(layers.square),
    "TANH": _row(layers.tanh),
    # Many elements
    "ARG_MAX": _row(ops.arg_max, "ArgMaxOptions", derived=_OUTPUT_TYPE, axis=_NUMBER),
    "ARG_MIN": _row(ops.arg_min, "ArgMinOptions", derived=_OUTPUT_TYPE, axis=_NUMBER),
    "AVERAGE_POOL_2D": _row(layers.average_pool, "Pool2DOptions"),
    "L2_NORMALIZATION": _row(layers.l2_normalize, "L2NormOptions"),
    "LOG_SOFTMAX": _row(layers.log_softmax),
    "MAX_POOL_2D": _row(layers.max_pool, "Pool2DOptions"),
    "MEAN": _row(layers.mean, "ReducerOptions"),
    "REDUCE_ALL": _row(layers.all_true, "ReducerOptions"),
    "REDUCE_ANY": _row(layers.any_true, "ReducerOptions"),
    "REDUCE_MAX": _row(ops.reduce_max, "ReducerOptions"),
    "REDUCE_MIN": _row(ops.reduce_min, "ReducerOptions"),
    "REDUCE_PROD": _row(layers.product, "ReducerOptions"),
    "RESIZE_BILINEAR": _row(ops.resize_bilinear, "ResizeBilinearOptions", size=InOperand(1)),
    "SOFTMAX": _row(layers.softmax, "SoftmaxOptions", beta=Option("Beta"), dtype=_CHANGED_TYPE),
    "SUM": _row(layers.total, "ReducerOptions"),
    "TOPK_V2": _row(layers.top_k, count=_NUMBER),
    DETECTION: _row(
        layers.detection_postprocess,
        scales=Option("y_scale", "x_scale", "h_scale", "w_scale"),
        classes=Option("num_classes"),
        max_detections=Option("max_detections"),
        score_threshold=Option("nms_score_threshold"),
        iou_threshold=Option("nms_iou_threshold"),
        classes_per_detection=Option("max_classes_per_detection"),
        detections_per_class=Option("detections_per_class"),
        per_class=Option("use_regular_nms"),
    ),
    # Movement
    "BATCH_TO_SPACE_ND": _row(layers.batch_to_space, crops=InOperand(2, "pairs")),
    "BROADCAST_TO": _row(ops.broadcast, shape=InOperand(1)),
    "CONCATENATION": _row(layers.concatenate, "ConcatenationOptions"),
    "DEPTH_TO_SPACE": _row(layers.depth_to_space, "DepthToSpaceOptions"),
    "EMBEDDING_LOOKUP": _row(layers.embedding, operands=(1, 0)),
    "EXPAND_DIMS": _row(layers.expand_dims, axis=_NUMBER),
    "FILL": _row(ops.fill, operands=(1,), shape=InOperand(0)),
    "GATHER": _row(layers.gather, "GatherOptions", batch_dims=Option("BatchDims")),
    "GATHER_ND": _row(layers.gather_nd),
    "MIRROR_PAD": _row(layers.mirror_pad, "MirrorPadOptions", mode=EnumOption("Mode", tflite.MirrorPadMode)),
    "PACK": _row(layers.pack, "PackOptions", derived={"ValuesCount": lambda node: len(node.inputs)}),
    "PAD": _row(layers.pad),
    "PADV2": _row(ops.pad, value=StoredValue(2)),
    "RESHAPE": _row(ops.reshape, "ReshapeOptions", shape=NewShape(1)),
    "RESIZE_NEAREST_NEIGHBOR": _row(layers.resize_nearest, "ResizeNearestNeighborOptions", size=InOperand(1)),
    "REVERSE_V2": _row(layers.reverse),
    "SLICE": _row(layers.slice_box, starts=InOperand(1), sizes=InOperand(2)),
    "SPACE_TO_BATCH_ND": _row(layers.space_to_batch, widths=InOperand(2, "pairs")),
    "SPACE_TO_DEPTH": _row(layers.space_to_depth, "SpaceToDepthOptions"),
    "SPLIT": _row(layers.split, "SplitOptions", operands=(1,), derived=_SPLITS, axis=InOperand(0, "number")),
    "SPLIT_V": _row(
        layers.split_sizes, "SplitVOptions", derived=_SPLITS, sizes=InOperand(1), axis=InOperand(2, "number")
    ),
    "SQUEEZE": _row(layers.squeeze, "SqueezeOptions", axes=Vector("SqueezeDims")),
    "STRIDED_SLICE": _row(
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
    "TILE": _row(layers.tile, repeats=InOperand(1)),
    "TRANSPOSE": _row(ops.transpose),
    "UNPACK": _row(layers.unpack, "UnpackOptions", derived={"Num": lambda node: len(node.outputs)}),
}
CUSTOM_DEFAULTS = {DETECTION: {"detections_per_class": 100, "use_regular_nms": False}}
"""The custom operators, with the options that their files may leave out."""

_CODES: dict[Operator, str] = {row.op: code for code, row in ROWS.items()}
_CODES[ops.floor_divide] = "FLOOR_DIV"  # What `//` builds.


def code_of(op: Operator) -> str | None:
    return _CODES.get(op)
