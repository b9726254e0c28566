"""Anchor boxes and non-maximum suppression. A box is (top, left, bottom, right)."""

from typing import Any

import numpy as np

from byoc.ir import Array, TensorType, float32, int32
from byoc.ops.builder import Tensor
from byoc.ops.define import builtin_composite, primitive
from byoc.ops.elementwise import exp
from byoc.ops.layout import concatenate, transpose
from byoc.ops.reduction import argsort
from byoc.ops.rules import require, require_rank


@builtin_composite()
def decode_boxes(
    deltas: Tensor, anchors: Tensor, *, scales: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
) -> Tensor:
    """Boxes [batch, n, 4] from predictions and anchors [n, 4], both as (y, x, height, width).

    Each prediction is divided by its scale. Then y and x move the anchor's centre, in units of its
    size, and height and width are the logarithms of factors on its size.
    """
    require_rank(deltas.type, 3, "predictions")
    require(
        deltas.shape[1:] == anchors.shape == (deltas.shape[1], 4), f"{deltas.type} do not fit {anchors.type}"
    )
    require(len(scales) == 4, f"takes four scales, not {list(scales)}")
    # With the boxes along the last axis, the arithmetic fills whole vectors.
    moves, anchors = (
        transpose(deltas, axes=(0, 2, 1)) / np.array(scales, float32)[:, None],
        transpose(anchors),
    )
    centres = moves[:, :2] * anchors[2:] + anchors[:2]
    halves = exp(moves[:, 2:]) * (anchors[2:] * 0.5)
    return transpose(concatenate(centres - halves, centres + halves, axis=1), axes=(0, 2, 1))


def _overlap(box: Array, others: Array) -> Array:
    """Intersection over union. It is 0 with a box that has no area."""

    def area(boxes: Array) -> Array:
        return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])

    sides = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0)
    shared = sides[:, 0] * sides[:, 1]
    return np.where((area(box) > 0) & (area(others) > 0), shared / (area(box) + area(others) - shared), 0)


def _suppress_type(
    *operands: TensorType, iou_threshold: float, top_k: int, max_outputs: int, **_: Any
) -> tuple[TensorType, TensorType]:
    require_rank(operands[1], 2, "scores")
    batch, count = operands[1].shape
    expected = {
        "boxes": TensorType(float32, (batch, count, 4)),
        "scores": TensorType(float32, (batch, count)),
        "an order": TensorType(int32, (batch, count)),
        "a valid count": TensorType(int32, (batch,)),
        "classes": TensorType(int32, (batch, count)),
    }
    for operand, (role, wanted) in zip(operands, expected.items(), strict=False):
        require(operand.stores_like(wanted), f"takes {role} of {wanted}, not {operand}")
    require(
        min(top_k, max_outputs) >= 0, f"top_k and max_outputs are from 0 up, not {top_k} and {max_outputs}"
    )
    require(0 <= iou_threshold <= 1, f"iou_threshold is from 0 to 1, not {iou_threshold}")
    return TensorType(int32, (batch, max_outputs)), TensorType(int32, (batch,))


@primitive(infer=_suppress_type)
def suppress_in_order(
    boxes: Array,
    scores: Array,
    order: Array,
    valid_count: Array,
    classes: Array | None = None,
    *,
    iou_threshold: float,
    score_threshold: float,
    top_k: int,
    max_outputs: int,
) -> tuple[Array, Array]:
    """The greedy part of `non_max_suppression`. An index of `order` that is out of range is passed over."""
    indices, counts = np.full((len(boxes), max_outputs), -1, int32), np.zeros(len(boxes), int32)
    for image, candidates in enumerate(order):
        kept: list[int] = []
        for index in candidates[: max(min(valid_count[image], top_k), 0)]:
            wanted = 0 <= index < len(candidates) and scores[image, index] >= np.float32(score_threshold)
            if not wanted or len(kept) == max_outputs:
                continue
            rivals = [
                each for each in kept if classes is None or classes[image, each] == classes[image, index]
            ]
            if not (_overlap(boxes[image, index], boxes[image, rivals]) > np.float32(iou_threshold)).any():
                kept.append(index)
        indices[image, : len(kept)], counts[image] = kept, len(kept)
    return indices, counts


@builtin_composite()
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    valid_count: Tensor | None = None,
    classes: Tensor | None = None,
    *,
    iou_threshold: float = 0.5,
    score_threshold: float = -np.inf,
    top_k: int | None = None,
    max_outputs: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Keep the best boxes that overlap no better one by more than `iou_threshold`.

    Of each image's first `valid_count` boxes, it looks at the `top_k` best that reach
    `score_threshold`. With `classes`, only boxes of one class suppress each other. It gives indices
    [batch, max_outputs], best first and filled up with -1, and how many were kept.
    """
    require_rank(scores.type, 2, "scores")
    batch, count = scores.shape
    if valid_count is None:
        valid_count = scores.builder.constant(np.full(batch, count, int32))
    return suppress_in_order(
        boxes,
        scores,
        argsort(scores, valid_count, descending=True),
        valid_count,
        classes,
        iou_threshold=iou_threshold,
        score_threshold=score_threshold,
        top_k=count if top_k is None else min(top_k, count),
        max_outputs=count if max_outputs is None else max_outputs,
    )
