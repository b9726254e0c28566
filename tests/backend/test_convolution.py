"""A driver made of the public helpers alone computes what conv2d means."""

from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from byoc import ops
from byoc.backend import Window, fold_bias, pack_weights, pad_with_zero_point, quantize_multiplier, tiles
from tests.support import assert_same, random_array


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


windows = st.builds(Window, pairs(1, 3), pairs(1, 3), pairs(1, 2), st.tuples(pairs(0, 4), pairs(0, 4)))


@given(windows, pairs(5, 9), pairs(1, 4), st.integers(0, 255), st.integers(0, 255))
def test_tiles_with_a_folded_bias_make_up_the_convolution(window, image, tile_size, data_zero, weight_zero):
    rng = np.random.default_rng(0)
    data, weights = (
        random_array(rng, "uint8", (1, *image, 3)),
        random_array(rng, "uint8", (4, *window.size, 3)),
    )
    bias, steps = random_array(rng, "int32", 4), {"stride": window.stride, "dilation": window.dilation}
    zeros = {"data_zero_point": data_zero, "weight_zero_point": weight_zero}
    expected = ops.conv2d.meaning(data, weights, padding=window.padding, **steps, **zeros) + bias

    def device(patch):
        sums = ops.conv2d.meaning(patch, weights, weight_zero_point=weight_zero, **steps)
        return sums + fold_bias(weights, bias, data_zero, weight_zero)

    got = np.zeros_like(expected)
    for tile in tiles(window, image, tile_size):
        got[0][tile.outputs] += device(tile.patch(data[0], data_zero)[None])[0]
    assert_same(got, expected)
    assert_same(device(pad_with_zero_point(data, window, data_zero)), expected)


def test_depthwise_biases_fold_along_the_last_axis():
    weights = np.int8([[[[1, 2], [3, 4]]]])
    assert_same(fold_bias(weights, None, 10, channel_axis=3), np.int32([-40, -60]))


def test_packed_weights_are_in_the_order_that_lanes_take_them():
    packed = pack_weights(np.arange(1, 10).reshape(3, 3), lanes=2, depth=2, fill=-1)
    assert packed.tolist() == [
        [[[1, 2], [4, 5]], [[3, -1], [6, -1]]],
        [[[7, 8], [-1, -1]], [[9, -1], [-1, -1]]],
    ]


@given(st.floats(2.0**-31, 2.0**29))
def test_a_multiplier_is_the_nearest_of_31_bits(real):
    multiplier, shift = map(int, quantize_multiplier(real))
    assert 2**30 <= multiplier < 2**31
    assert abs(Fraction(real) / Fraction(2) ** (shift - 31) - multiplier) <= Fraction(1, 2)
