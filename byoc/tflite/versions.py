"""The version that a written operator declares, so that a runtime too old for it says so.

The numbers are those that TensorFlow's converter gives. A version names the feature that came with it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from byoc.ir import Node, bool_, float16, float32, int8, int16, int32, int64, uint8

Feature = np.dtype | Callable[[Node], object]
"""The type of the operator's data, or any other test of its node."""


def _is_dynamic(node: Node) -> bool:
    return node.inputs[0].dtype == float32 and node.inputs[1 + len(node.op.updates)].dtype == int8


def _is_per_channel(node: Node, operand: int) -> bool:
    quant = node.inputs[operand].type.quant
    return quant is not None and quant.axis is not None


def _is_dynamic_per_channel(node: Node) -> bool:
    return _is_dynamic(node) and _is_per_channel(node, 1)


def _is_dynamic_asymmetric(node: Node) -> bool:
    return _is_dynamic(node) and node.attrs["asymmetric"]


def _is_plain_int16(node: Node) -> bool:
    return node.inputs[0].dtype == int16 and not node.inputs[0].type.quant


def _is_scaled_int16(node: Node) -> bool:
    return node.inputs[0].dtype == int16 and not node.attrs["by_shifts"]


def _broadcasts_past_rank_4(node: Node) -> bool:
    return node.inputs[0].shape != node.inputs[1].shape and node.output.type.rank > 4


def _magnifies(node: Node) -> bool:
    left, right, result = (value.type.quant for value in (*node.inputs, node.output))
    return bool(left and right and result and left.scale * right.scale >= result.scale)


def _rank_past(rank: int) -> Feature:
    return lambda node: node.inputs[0].type.rank > rank


def _sets(*attributes: str) -> Feature:
    return lambda node: any(node.attrs[name] for name in attributes)


def _casts(dtype: np.dtype) -> Feature:
    return lambda node: dtype in (node.inputs[0].dtype, node.output.dtype)


def _has_int16_indices(node: Node) -> bool:
    return node.inputs[1].dtype == int16


_Rules = Sequence[tuple[Feature, int]]
_INT8: _Rules = [(int8, 2)]
_INT8_AND_INT16: _Rules = [(int16, 3), (int8, 2)]

# The first rule that fits gives the version, and with none it is 1.
_SHARED_RULES: dict[str, _Rules] = {
    "ABS": [(int32, 5), (int16, 3), (int8, 2)],
    "ADD": [(_is_plain_int16, 5), (int64, 4), (_is_scaled_int16, 3), (int8, 2)],
    "ARG_MAX ARG_MIN DEPTH_TO_SPACE GREATER L2_NORMALIZATION LESS_EQUAL": _INT8,
    "SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE SUM": _INT8,
    "AVERAGE_POOL_2D CONCATENATION GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD": _INT8_AND_INT16,
    "PACK REDUCE_MAX REDUCE_MIN RELU6 RSQRT SOFTMAX TANH TOPK_V2": _INT8_AND_INT16,
    "BATCH_MATMUL": [(_is_dynamic_asymmetric, 4), *_INT8_AND_INT16],
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": [
        (int16, 4),
        (lambda node: node.output.type.rank != 4, 3),
        (int8, 2),
    ],
    "BROADCAST_TO": [(int8, 3), (int16, 3), (lambda _: True, 2)],
    "CAST": [(_casts(float16), 5), (_casts(int8), 3)],
    "CONV_2D": [
        (lambda node: node.inputs[0].shape[3] != node.inputs[1].shape[3], 6),
        (_is_dynamic_per_channel, 5),
        (int16, 4),
        (int8, 3),
        (_is_dynamic, 2),
    ],
    "DEPTHWISE_CONV_2D": [
        (_is_dynamic_per_channel, 6),
        (int16, 5),
        (_is_dynamic, 4),
        (int8, 3),
        (lambda node: node.attrs["dilation"] != (1, 1), 2),
    ],
    "DEQUANTIZE": [(int16, 3), (float16, 3), (lambda node: _is_per_channel(node, 0), 5), (int8, 2)],
    "DIV": [(_broadcasts_past_rank_4, 2)],
    "EMBEDDING_LOOKUP": [(lambda node: _is_per_channel(node, 0), 4)],
    "EQUAL": [(int16, 5), (int8, 2)],
    "EXP FLOOR_MOD LOG REDUCE_PROD SQRT": [(int8, 2), (int16, 2)],
    "FILL": [(int8, 3), (int16, 3), (bool_, 2)],
    "FLOOR_DIV": [(int8, 3), (int16, 3), (float32, 2)],
    "FULLY_CONNECTED": [
        (_is_dynamic_per_channel, 12),
        (_is_dynamic_asymmetric, 9),
        (int16, 7),
        (_sets("keep_dims"), 5),
        (int8, 4),
        (_is_dynamic, 3),
    ],
    "GATHER": [(_has_int16_indices, 6), (_sets("batch_dims"), 5), (int16, 4), (bool_, 3), (int8, 2)],
    "GATHER_ND": [(bool_, 5), (_has_int16_indices, 4), (int16, 3)],
    "GELU": [(int8, 2), (uint8, 2)],
    "LEAKY_RELU": [(int16, 2)],
    "MAXIMUM MINIMUM": [(int16, 4), (_broadcasts_past_rank_4, 3), (int8, 2)],
    "MUL": [(_is_plain_int16, 7), (int64, 5), (int16, 4), (_magnifies, 3), (int8, 2)],
    "NOT_EQUAL": [(int16, 4), (int8, 2)],
    "PAD PADV2": [(bool_, 5), (_rank_past(4), 4), *_INT8_AND_INT16],
    "QUANTIZE": [(lambda node: node.output.dtype == int16, 2)],
    "RELU": [(uint8, 2), *_INT8_AND_INT16],
    "RESIZE_BILINEAR": [(int16, 4), (_sets("half_pixel_centers"), 3), (int8, 2)],
    "RESIZE_NEAREST_NEIGHBOR": [(int16, 4), (_sets("half_pixel_centers", "align_corners"), 3), (int8, 2)],
    "REVERSE_V2": [(int8, 3), (bool_, 2)],
    "SELECT": [(lambda node: node.output.type.rank == 5, 3)],
    "SLICE": [(_rank_past(4), 5), (int16, 4), (int8, 2)],
    "SPLIT": [(int16, 4), (int32, 3), (int8, 2)],
    "STRIDED_SLICE": [
        (_sets("offset"), 8),
        (_sets("ellipsis_mask", "new_axis_mask"), 6),
        (_rank_past(4), 4),
        (bool_, 3),
        (int8, 2),
    ],
    "SUB": [(_is_scaled_int16, 5), (int64, 4), (_broadcasts_past_rank_4, 3), (int8, 2)],
    "SVDF": [(int8, 3), (_is_dynamic_asymmetric, 4), (_is_dynamic, 2)],
    "TILE": [(int8, 3)],
    "TRANSPOSE": [
        (_rank_past(6), 8),
        (_rank_past(5), 6),
        (int16, 5),
        (_rank_past(4), 4),
        (bool_, 3),
        (int8, 2),
    ],
    "TRANSPOSE_CONV": [
        (lambda node: node.attrs["int32_sums"] and node.output.dtype == int16, 5),
        (lambda node: node.attrs["activation"] != "none", 4),
        (lambda node: len(node.inputs) == 3, 3),
        (lambda node: node.inputs[1].dtype == int8, 2),
    ],
    "UNIDIRECTIONAL_SEQUENCE_LSTM": [(_is_dynamic_asymmetric, 3), (_is_dynamic, 2)],
    "UNPACK": [(int16, 4), (bool_, 3), (int8, 2), (uint8, 2)],
}
RULES = {code: rules for codes, rules in _SHARED_RULES.items() for code in codes.split()}


def version_of(code: str, node: Node) -> int:
    def has(feature: Feature) -> object:
        return feature(node) if callable(feature) else node.inputs[node.op.data_operand].dtype == feature

    return next((version for feature, version in RULES.get(code, ()) if has(feature)), 1)
