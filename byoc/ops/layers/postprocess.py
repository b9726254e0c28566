"""TFLite's custom operator for the end of a detector."""

from typing import Any

import numpy as np

from byoc.ir import float32, uint8
from byoc.ops import layout
from byoc.ops.arithmetic import reduce_sum
from byoc.ops.builder import Tensor
from byoc.ops.detection import decode_boxes, non_max_suppression
from byoc.ops.elementwise import cast, maximum, minimum, where
from byoc.ops.layers.conversion import dequantize
from byoc.ops.layers.indexing import gather, top_k
from byoc.ops.layers.movement import reshaped
from byoc.ops.layers.scaling import layer
from byoc.ops.reduction import reduce_max
from byoc.ops.rules import require, require_rank

_MOST_DETECTIONS = 1 << 14


@layer(types=(float32, uint8))
def detection_postprocess(
    deltas: Tensor,
    predictions: Tensor,
    anchors: Tensor,
    *,
    scales: tuple[float, float, float, float],
    classes: int,
    max_detections: int,
    score_threshold: float,
    iou_threshold: float,
    classes_per_detection: int = 1,
    detections_per_class: int = 100,
    per_class: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """TFLite_Detection_PostProcess: boxes, classes and scores, best first and then zeros, and their count.

    With `per_class`, boxes suppress each other within each class. Otherwise they do so across classes, by
    their best score, and each box that is kept reports its `classes_per_detection` best classes.
    """
    deltas, predictions, anchors = (
        each if each.dtype == float32 else dequantize(each) for each in (deltas, predictions, anchors)
    )
    require_rank(deltas.type, 3, "box predictions")
    require_rank(predictions.type, 3, "class predictions")
    fits = predictions.shape[:2] == deltas.shape[:2] and predictions.shape[2] - classes in (0, 1)
    require(fits and classes > 0, f"{predictions.type} are not {classes} classes for the boxes {deltas.type}")
    require(
        deltas.shape[0] == 1 and deltas.shape[1], f"takes a batch of 1 with some boxes, not {deltas.type}"
    )
    places = max_detections * classes_per_detection
    in_range = (
        min(max_detections, classes_per_detection, detections_per_class) > 0 and places <= _MOST_DETECTIONS
    )
    require(in_range, f"it must give from 1 to {_MOST_DETECTIONS} detections")
    require(
        0 < iou_threshold <= 1, f"its overlap threshold must be above 0 and at most 1, not {iou_threshold}"
    )
    boxes, scores = decode_boxes(deltas[..., :4], anchors, scales=scales)[0], predictions[0, :, -classes:]
    thresholds = {"iou_threshold": iou_threshold, "score_threshold": score_threshold}
    if per_class:
        found = _within_classes(
            boxes, scores, min(detections_per_class, max_detections), max_detections, thresholds
        )
    else:
        found = _across_classes(boxes, scores, classes_per_detection, max_detections, thresholds)
    indices, labels, best, count = found
    valid = indices >= 0

    def filled(entries: Tensor) -> Tensor:
        """[detections, classes reported, ...] as [1, places, ...]."""
        spread = (..., *[None] * (entries.type.rank - 1))
        entries = where(valid[spread], entries, 0)
        if not per_class:
            short = classes_per_detection - entries.shape[1]
            entries = layout.pad(entries, widths=((0, 0), (0, short), *[(0, 0)] * (entries.type.rank - 2)))
        flat = reshaped(entries, -1, *entries.shape[2:])
        return layout.pad(flat, widths=((0, places - flat.shape[0]), *[(0, 0)] * (flat.type.rank - 1)))[None]

    chosen = layout.broadcast(layout.gather(boxes, maximum(indices, 0))[:, None], shape=(*labels.shape, 4))
    return filled(chosen), filled(cast(labels, dtype=float32)), filled(best), cast(count, dtype=float32)


def _across_classes(
    boxes: Tensor, scores: Tensor, reported: int, most: int, thresholds: dict[str, Any]
) -> tuple[Tensor, ...]:
    """Box indices [n], with -1 past the end; classes and scores [n, reported]; and the count [1]."""
    kept, count = non_max_suppression(
        boxes[None], reduce_max(scores, axes=1)[None], max_outputs=most, **thresholds
    )
    best, labels = top_k(layout.gather(scores, maximum(kept[0], 0)), count=min(reported, scores.shape[1]))
    return kept[0], labels, best, count


def _within_classes(
    boxes: Tensor, scores: Tensor, each: int, most: int, thresholds: dict[str, Any]
) -> tuple[Tensor, ...]:
    """The same, with one class reported."""
    by_class = layout.transpose(scores)
    repeated = layout.broadcast(boxes, shape=(*by_class.shape, 4))
    kept, counts = non_max_suppression(repeated, by_class, max_outputs=each, **thresholds)
    candidates = where(
        kept >= 0, gather(by_class, maximum(kept, 0), axis=1, batch_dims=1), np.float32(-np.inf)
    )
    best, order = top_k(reshaped(candidates, -1), count=min(most, kept.type.size))
    count = minimum(reduce_sum(counts, keepdims=True), most)
    return layout.gather(reshaped(kept, -1), order), (order // each)[:, None], best[:, None], count
