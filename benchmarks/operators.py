"""Each family of operators beside NumPy on one thread, small and large, and the cost of one call."""

import os

# Before NumPy loads its BLAS: one thread, and the kernels that it picks for this processor by itself.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import byoc
from benchmarks.timing import race
from byoc import ops

Case = tuple[str, Callable[..., Any], Callable[..., Any], list[np.ndarray]]
SIZES = (32, 1024)
rng = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def windows(x: np.ndarray, size: int = 3) -> np.ndarray:
    return sliding_window_view(x, (size, size), (1, 2))


def convolve(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.tensordot(windows(x).transpose(0, 1, 2, 4, 5, 3), weights, ([3, 4, 5], [1, 2, 3]))


def quarters(x: np.ndarray) -> list[np.ndarray]:
    return [x[:, y::2, column::2] for y in (0, 1) for column in (0, 1)]


def max_pool(x: np.ndarray) -> np.ndarray:
    a, b, c, d = quarters(x)
    return np.maximum(np.maximum(a, b), np.maximum(c, d))


def max_pool_grad(grad: np.ndarray, x: np.ndarray) -> np.ndarray:
    result, greatest = np.empty_like(x), max_pool(x)
    for into, seen in zip(quarters(result), quarters(x), strict=True):
        np.multiply(grad, seen == greatest, out=into)
    return result


def softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def cross_entropy(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    shifted = x - x.max(-1, keepdims=True)
    return (labels * (np.log(np.exp(shifted).sum(-1, keepdims=True)) - shifted)).sum(-1)


def batch_norm_grad(grad: np.ndarray, x: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, ...]:
    gain = 1 / np.sqrt(x.var(0) + 1e-5)
    normal = (x - x.mean(0)) * gain
    scale_grad, offset_grad = (grad * normal).sum(0), grad.sum(0)
    return (
        (grad - offset_grad / len(x) - normal * (scale_grad / len(x))) * (scale * gain),
        scale_grad,
        offset_grad,
    )


def dilate(x: np.ndarray) -> np.ndarray:
    result = np.zeros([2 * extent - 1 for extent in x.shape], x.dtype)
    result[::2, ::2] = x
    return result


def decode_boxes(deltas: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    centres, halves = (
        deltas[..., :2] * anchors[:, 2:] + anchors[:, :2],
        np.exp(deltas[..., 2:]) * anchors[:, 2:] / 2,
    )
    return np.concatenate([centres - halves, centres + halves], -1)


def suppress(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    (boxes,), waiting, kept = boxes, np.argsort(-scores[0], stable=True), np.full(scores.shape, -1, np.int32)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    for place in range(len(boxes)):
        if not len(waiting):
            break
        kept[0, place], waiting = waiting[0], waiting[1:]
        best, rest = boxes[kept[0, place]], boxes[waiting]
        shared = np.maximum(np.minimum(best[2:], rest[:, 2:]) - np.maximum(best[:2], rest[:, :2]), 0).prod(1)
        waiting = waiting[shared / (areas[kept[0, place]] + areas[waiting] - shared) <= 0.5]
    return kept


def cases(n: int) -> Iterator[Case]:
    """Matrices are n x n, and images have about as many elements."""
    x, y, row, positive = floats(n, n), floats(n, n), floats(n), abs(floats(n, n)) + 0.1
    side, channels = (8, 16) if n < 256 else (128, 64)
    image, weights = floats(1, side, side, channels), floats(channels, 3, 3, channels) / 16
    convolved, pooled = floats(1, side - 2, side - 2, channels), floats(1, side // 2, side // 2, channels)
    halve: dict[str, Any] = {"size": 2, "stride": 2}

    yield "fill", lambda v: ops.fill(v, shape=(n, n)), lambda v: np.full((n, n), v), [floats()]
    yield (
        "broadcast",
        lambda v: ops.broadcast(v, shape=(n, n)),
        lambda v: np.broadcast_to(v, (n, n)).copy(),
        [row],
    )
    yield "arithmetic", lambda a, b: (a - b) * 2, lambda a, b: (a - b) * 2, [x, row]
    yield "negate", ops.negate, np.negative, [x]
    for name in ("sqrt", "log"):
        yield name, getattr(ops, name), getattr(np, name), [positive]
    for name in ("exp", "tanh"):
        yield name, getattr(ops, name), getattr(np, name), [x]
    yield "power", ops.power, np.power, [positive, y]
    yield "sigmoid", ops.sigmoid, lambda a: 1 / (1 + np.exp(-a)), [x]
    yield "relu", ops.relu, lambda a: np.maximum(a, 0), [x]
    yield "sum of rows", lambda a: ops.reduce_sum(a, axes=1), lambda a: a.sum(1), [x]
    yield "sum of columns", lambda a: ops.reduce_sum(a, axes=0), lambda a: a.sum(0), [x]
    yield "softmax", ops.softmax, softmax, [x]
    yield "cross-entropy", ops.softmax_cross_entropy, cross_entropy, [x, positive]
    yield "matmul", ops.matmul, np.matmul, [x / 8, y / 8]
    yield (
        "matmul, transposed",
        lambda a, b: ops.matmul(a, b, transpose_left=True, transpose_right=True),
        lambda a, b: a.T @ b.T,
        [x / 8, y / 8],
    )
    yield (
        "concatenate",
        lambda a, b: ops.concatenate(a, b, axis=1),
        lambda a, b: np.concatenate([a, b], 1),
        [x, y],
    )
    yield "transpose", ops.transpose, lambda a: a.T.copy(), [x]
    yield "embedding", ops.embedding_lookup, lambda table, at: table.take(at, 0), [x, rng.integers(0, n, n)]
    yield "dilate", lambda a: ops.dilate(a, steps=(2, 2)), dilate, [x]
    yield (
        "batch norm",
        ops.batch_norm,
        lambda a, g, b, m, v: (a - m) * (g / np.sqrt(v + 1e-5)) + b,
        [x, *positive[:4]],
    )
    yield "conv2d", ops.conv2d, convolve, [image, weights]
    yield (
        "conv2d, NCHW",
        ops.conv2d_nchw,
        lambda a, w: np.moveaxis(convolve(np.moveaxis(a, 1, 3).copy(), np.moveaxis(w, 1, 3)), 3, 1).copy(),
        [np.moveaxis(each, 3, 1).copy() for each in (image, weights)],
    )
    yield "max pool", lambda a: ops.max_pool(a, **halve), max_pool, [image]
    yield "average pool", lambda a: ops.average_pool(a, **halve), lambda a: sum(quarters(a)) / 4, [image]
    yield "relu gradient", ops.relu_grad, lambda g, a: g * (a > 0), [x, y]
    yield (
        "conv data gradient",
        lambda g, w: ops.conv2d_data_grad(g, w, data_shape=image.shape),
        lambda g, w: convolve(np.pad(g, [(0, 0), (2, 2), (2, 2), (0, 0)]), w[:, ::-1, ::-1].swapaxes(0, 3)),
        [convolved, weights],
    )
    yield (
        "conv filter gradient",
        lambda g, a: ops.conv2d_filter_grad(g, a, size=3),
        lambda g, a: np.tensordot(g, windows(a).transpose(0, 1, 2, 4, 5, 3), ([0, 1, 2], [0, 1, 2])),
        [convolved / 16, image],
    )
    yield "max pool gradient", lambda g, a: ops.max_pool_grad(g, a, **halve), max_pool_grad, [pooled, image]
    yield (
        "average pool gradient",
        lambda g: ops.average_pool_grad(g, data_shape=image.shape, **halve),
        lambda g: (g / 4).repeat(2, 2).repeat(2, 1),
        [pooled],
    )
    yield "batch norm gradient", ops.batch_norm_grad, batch_norm_grad, [x, y, row]
    yield "argsort", ops.argsort, lambda a: a.argsort(stable=True), [x]
    yield "decode boxes", ops.decode_boxes, decode_boxes, [floats(1, n * n // 4, 4), positive.reshape(-1, 4)]
    corners = rng.random((1, 2 * n, 2), np.float32)
    yield (
        "suppression",
        ops.non_max_suppression,
        suppress,
        [np.concatenate([corners, corners + 0.1], -1), floats(1, 2 * n)],
    )
    bits = rng.integers(0, 4, (2, n, n), np.uint8)
    yield (
        "bit-serial dense",
        lambda a, b: ops.bitserial_dense(a, b, data_bits=2, weight_bits=2),
        lambda a, b: (a.astype(np.float32) @ b.astype(np.float32).T).astype(np.int32),
        list(bits),
    )


def measure(
    build: Callable[..., Any], peer: Callable[..., Any], arrays: list[np.ndarray]
) -> tuple[float, float]:
    builder = byoc.Builder()
    results = build(*(builder.input(f"x{at}", each.shape, each.dtype) for at, each in enumerate(arrays)))
    program = byoc.compile(builder.build(*(results if isinstance(results, tuple) else [results])), threads=1)
    expected = peer(*arrays)
    np.testing.assert_allclose(
        program.run(*arrays)[0], expected[0] if isinstance(expected, tuple) else expected, 1e-3, 1e-3
    )
    seconds = race({"byoc": lambda: program.run(*arrays), "numpy": lambda: peer(*arrays)}, batch_seconds=0.01)
    return seconds["byoc"], seconds["numpy"]


def main(only: list[str]) -> None:
    print("| family | small, us | times as fast as NumPy | large, us | times as fast as NumPy |")
    print("|---|---|---|---|---|")
    for sized in zip(*map(cases, SIZES), strict=True):
        if not only or sized[0][0] in only:
            times = [measure(*case[1:]) for case in sized]
            cells = " | ".join(f"{ours * 1e6:,.0f} | {theirs / ours:.2f}" for ours, theirs in times)
            print(f"| {sized[0][0]} | {cells} |")
    ours, theirs = measure(ops.negate, np.negative, [floats(4)])
    print(f"\nA call of a one-node program: {ours * 1e6:.2f} us; of np.negative: {theirs * 1e6:.2f} us")


if __name__ == "__main__":
    main(sys.argv[1:])
