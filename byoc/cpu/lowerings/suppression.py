"""The greedy part of non-maximum suppression."""

from collections.abc import Sequence

from byoc import ops
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import INDEX, Expr, maximum, minimum
from byoc.cpu.emit.registry import lowering
from byoc.cpu.emit.tensor import Tensor
from byoc.ir import Node, float32, int32


def _area(box: Sequence[Expr]) -> Expr:
    return (box[2] - box[0]) * (box[3] - box[1])


def _overlaps(box: Sequence[Expr], others: Sequence[Expr], threshold: float) -> Expr:
    height, width = (
        maximum(minimum(box[side + 2], others[side + 2]) - maximum(box[side], others[side]), 0.0)
        for side in (0, 1)
    )
    own, theirs, shared = _area(box), _area(others), height * width
    return (theirs > 0.0) & (own > 0.0) & (shared / (own + theirs - shared) > threshold)


@lowering(ops.suppress_in_order)
def suppress_in_order(
    k: KernelBuilder,
    node: Node,
    indices: Tensor,
    counts: Tensor,
    boxes: Tensor,
    scores: Tensor,
    order: Tensor,
    valid_count: Tensor,
    classes: Tensor | None = None,
) -> None:
    attrs, (batch, count), lanes = node.attrs, scores.shape, k.lanes(float32) // 2
    room = min(attrs["max_outputs"], count)
    k.copy(indices, -1)
    with k.parallel([batch]) as (image,):
        # Kept boxes lie side by side, to be compared a vector at a time. The rest have no area.
        kept_boxes, kept_classes = k.scratch([4, room + lanes], float32), k.scratch([room + lanes], int32)
        k.copy(kept_boxes, 0.0)
        kept, rank = k.variable(0, INDEX), k.variable(0, INDEX)
        candidates = minimum(valid_count[image].cast(INDEX), min(attrs["top_k"], count))
        with k.while_(lambda: (rank.value < candidates) & (kept.value < room)):
            index = order[image, rank.value].cast(INDEX)
            rank.value += 1
            with (
                k.when((index >= 0) & (index < count)),
                k.when(scores[image, index] >= float(attrs["score_threshold"])),
            ):
                box = [boxes[image, index, side] for side in range(4)]
                seen, rivals = k.variable(0, INDEX), k.variable(0, int32)
                with k.while_(lambda: (seen.value < kept.value) & (rivals.value == 0)):
                    at = seen.value.ramp(lanes)
                    beats = _overlaps(
                        box, [kept_boxes[side, at] for side in range(4)], float(attrs["iou_threshold"])
                    )
                    if classes is not None:
                        beats &= kept_classes[at] == classes[image, index]
                    rivals.value = beats.cast(int32).fold(maximum)
                    seen.value += lanes
                with k.when(rivals.value == 0):
                    for side in range(4):
                        kept_boxes[side, kept.value] = box[side]
                    if classes is not None:
                        kept_classes[kept.value] = classes[image, index]
                    indices[image, kept.value] = index
                    kept.value += 1
        counts[image] = kept.value
