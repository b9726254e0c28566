import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from byoc import ops
from tests.support import random_array
from tests.support.numpy_statement import assert_computes


def sorted_row(row, valid, descending):
    valid = min(max(valid, 0), len(row))
    numbers = [at for at in range(valid) if not math.isnan(row[at])]
    order = sorted(numbers, key=lambda at: row[at], reverse=descending)
    return [*order, *sorted(set(range(len(row))) - set(order))]


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int32"])
@pytest.mark.parametrize(("axis", "descending"), [(0, False), (1, True), (-1, False), (-1, True)])
def test_argsort(dtype, axis, descending):
    rng = np.random.default_rng(0)
    x = random_array(rng, dtype, (3, 5, 300))
    x[..., ::3] = x[..., 1::3]
    if dtype == "float32":
        x[:, 1, :8] = [np.nan, 0, -0.0, 0, np.inf, -np.inf, -np.nan, 1]
    rows = np.moveaxis(x, axis, -1)
    counts = rng.integers(-1, rows.shape[-1] + 2, rows.shape[:-1], np.int32)

    def statement(counts):
        listed = [sorted_row(rows[at].tolist(), counts[at], descending) for at in np.ndindex(counts.shape)]
        return np.moveaxis(np.int32(listed).reshape(rows.shape), -1, axis)

    assert_computes(
        lambda x, counts: tuple(
            ops.argsort(x, each, axis=axis, descending=descending) for each in (None, counts)
        ),
        (statement(np.full_like(counts, 999)), statement(counts)),
        x,
        counts,
    )


def test_decode_boxes():
    rng = np.random.default_rng(0)
    deltas, anchors = random_array(rng, "f4", (2, 21, 4)), rng.random((21, 4), np.float32)
    (dy, dx, dh, dw), (y, x, height, width) = np.moveaxis(deltas, -1, 0), anchors.T
    y, x, height, width = (
        y + dy / 10 * height,
        x + dx / 8 * width,
        height * np.exp(dh / 5),
        width * np.exp(dw / 4),
    )
    expected = np.stack([y - height / 2, x - width / 2, y + height / 2, x + width / 2], -1)
    assert_computes(
        lambda *operands: ops.decode_boxes(*operands, scales=(10, 8, 5, 4)), expected, deltas, anchors
    )


def cells(box):
    return {(y, x) for y in range(int(box[0]), int(box[2])) for x in range(int(box[1]), int(box[3]))}


@settings(max_examples=15)
@given(
    st.integers(0, 99),
    st.sampled_from([0, 0.25, 0.5]),
    st.sampled_from([None, 0, 30]),
    st.sampled_from([None, 5, 70]),
    st.booleans(),
)
def test_non_max_suppression(seed, threshold, top_k, max_outputs, by_class):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 8, (2, 60, 2))
    boxes = np.concatenate([corners, corners + rng.integers(0, 6, corners.shape)], -1).astype("f4")
    scores, classes = np.round(rng.random((2, 60), np.float32), 1), rng.integers(0, 3, (2, 60), np.int32)
    valid = np.int32([60, 41])

    indices, counts = np.full((2, max_outputs or 60), -1, np.int32), np.zeros(2, np.int32)
    for image in range(2):
        waiting = [
            at
            for at in sorted_row(scores[image], valid[image], True)[: valid[image]][:top_k]
            if scores[image, at] >= 0.25
        ]
        while waiting and counts[image] < indices.shape[1]:
            best, *rest = waiting
            indices[image, counts[image]], counts[image] = best, counts[image] + 1
            own = cells(boxes[image, best])
            waiting = [
                at
                for at in rest
                if (by_class and classes[image, at] != classes[image, best])
                or len(own & cells(boxes[image, at])) <= threshold * len(own | cells(boxes[image, at]))
            ]
    attrs = {"iou_threshold": threshold, "score_threshold": 0.25, "top_k": top_k, "max_outputs": max_outputs}
    assert_computes(
        lambda *operands: ops.non_max_suppression(*operands, **attrs),
        (indices, counts),
        boxes,
        scores,
        valid,
        *[classes][:by_class],
    )
