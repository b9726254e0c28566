"""Each gradient against plain loops, and against finite differences of its forward operator."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import byoc
from byoc import ops
from byoc.errors import GraphError
from tests.support import random_array
from tests.support.numpy_statement import assert_computes, graph_of


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def sample(*shape, seed=0):
    return random_array(np.random.default_rng(seed), "float32", shape)


def distinct(*shape):
    """Values so far apart, and from zero, that a small step changes no maximum and no sign."""
    count = np.prod(shape)
    return ((np.random.default_rng(0).permutation(count) - count // 2 + 0.5) / 20).astype("f4").reshape(shape)


def gradient_for(forward, *arrays):
    return sample(*graph_of(forward, *arrays).outputs[0].shape, seed=9)


def assert_slopes(forward, backward, *arrays):
    """Along random directions, `backward(grad, *inputs)` predicts the change in sum(grad * forward)."""
    graph, grad, step = graph_of(forward, *arrays), gradient_for(forward, *arrays), 4e-3
    gradients = byoc.interpret(graph_of(backward, grad, *arrays), grad, *arrays)
    for index, gradient in enumerate(gradients):
        direction = np.sign(sample(*gradient.shape, seed=index + 20))
        above, below = (
            byoc.interpret(
                graph, *arrays[:index], arrays[index] + sign * step * direction, *arrays[index + 1 :]
            )[0]
            for sign in (1, -1)
        )
        measured = (grad * (above.astype("f8") - below)).sum() / (2 * step)
        assert measured == pytest.approx((gradient * direction).sum(), rel=0.01, abs=0.02)


def window_pixels(output, image, size, stride, padding, dilation=(1, 1)):
    """The taps of one output's window that fall on the image, each with its pixel."""
    for tap in np.ndindex(size):
        pixel = tuple(output[a] * stride[a] + tap[a] * dilation[a] - padding[a][0] for a in (0, 1))
        if all(0 <= pixel[a] < image[a] for a in (0, 1)):
            yield tap, pixel


@settings(max_examples=10)
@given(pairs(5, 7), pairs(1, 3), pairs(1, 3), pairs(1, 2), st.tuples(pairs(0, 3), pairs(0, 3)))
def test_convolution(image, size, stride, dilation, padding):
    window = {"stride": stride, "dilation": dilation, "padding": padding}
    x, weights = sample(2, *image, 3), sample(5, *size, 3, seed=1)

    def forward(x, weights):
        return ops.conv2d(x, weights, **window)

    def backward(grad, x, weights):
        return ops.conv2d_data_grad(grad, weights, data_shape=x.shape, **window), ops.conv2d_filter_grad(
            grad, x, size=size, **window
        )

    grad, x_grad, weights_grad = gradient_for(forward, x, weights), np.zeros_like(x), np.zeros_like(weights)
    for output in np.ndindex(grad.shape[1:3]):
        for tap, pixel in window_pixels(output, image, size, **window):
            x_grad[:, *pixel] += grad[:, *output] @ weights[:, *tap]
            weights_grad[:, *tap] += grad[:, *output].T @ x[:, *pixel]
    assert_computes(backward, (x_grad, weights_grad), grad, x, weights)
    assert_slopes(forward, backward, x, weights)


@settings(max_examples=10)
@given(pairs(4, 7), pairs(2, 3), pairs(1, 3), st.tuples(pairs(0, 1), pairs(0, 1)), st.sampled_from([1, 11]))
def test_pools(image, size, stride, padding, channels):
    window, x = {"size": size, "stride": stride, "padding": padding}, distinct(2, *image, channels)

    def average_backward(grad, x):
        return ops.average_pool_grad(grad, data_shape=x.shape, **window)

    def max_backward(grad, x):
        return ops.max_pool_grad(grad, x, **window)

    assert_slopes(lambda x: ops.average_pool(x, **window), average_backward, x)
    assert_slopes(lambda x: ops.max_pool(x, **window), max_backward, x)

    tied = np.round(sample(*x.shape))
    grad, shared, won = (
        gradient_for(lambda x: ops.max_pool(x, **window), x),
        np.zeros_like(x),
        np.zeros_like(x),
    )
    for batch, *output, channel in np.ndindex(grad.shape):
        places = [(batch, *pixel, channel) for _, pixel in window_pixels(output, image, **window)]
        won[max(places, key=tied.__getitem__)] += grad[batch, *output, channel]
        for place in places:
            shared[place] += grad[batch, *output, channel] / len(places)
    assert_computes(
        lambda grad, x: (average_backward(grad, x), max_backward(grad, x)), (shared, won), grad, tied
    )


def test_relu():
    x, grad = np.float32([-1, 0, 2]), np.float32([5, 6, 7])
    assert_computes(ops.relu_grad, np.float32([0, 0, 7]), grad, x)
    assert_slopes(ops.relu, ops.relu_grad, distinct(4, 9))


def test_concatenate():
    def backward(grad, *parts):
        return ops.concatenate_grad(grad, extents=(2, 1, 4), axis=-2)

    grad = sample(2, 7, 3)
    parts = tuple(np.split(grad, [2, 3], axis=1))
    assert_computes(backward, parts, grad)
    assert_slopes(lambda *parts: ops.concatenate(*parts, axis=1), backward, *parts)


@pytest.mark.parametrize("axis", [1, 2])
def test_batch_norm(axis):
    x, scale, offset, grad = (
        sample(3, 4, 4) + 2,
        sample(4, seed=1),
        sample(4, seed=2),
        sample(3, 4, 4, seed=3),
    )

    def backward(grad, x, scale, offset):
        return ops.batch_norm_grad(grad, x, scale, epsilon=0.01, axis=axis)

    assert_slopes(
        lambda x, *affine: ops.batch_norm(x, *affine, *ops.moments(x, axis=axis), epsilon=0.01, axis=axis),
        backward,
        x,
        scale,
        offset,
    )

    x_grad, scale_grad = np.zeros_like(x), np.zeros_like(scale)
    for channel in range(4):
        place = (*[slice(None)] * axis, channel)
        values, slopes = x[place].ravel(), grad[place].ravel()
        deviation = np.sqrt(values.var() + 0.01)
        normal = (values - values.mean()) / deviation
        jacobian = (np.eye(12) - 1 / 12 - np.outer(normal, normal) / 12) * scale[channel] / deviation
        x_grad[place], scale_grad[channel] = (slopes @ jacobian).reshape(3, 4), slopes @ normal
    assert_computes(backward, (x_grad, scale_grad, grad.sum((0, 3 - axis))), grad, x, scale, offset)


def test_a_gradient_of_the_wrong_shape_is_refused():
    with pytest.raises(GraphError, match=r"forward result is float32 \[1, 3, 3, 2\], but its gradient is"):
        graph_of(lambda grad, x: ops.max_pool_grad(grad, x, size=2), sample(1, 2, 2, 2), sample(1, 4, 4, 2))
