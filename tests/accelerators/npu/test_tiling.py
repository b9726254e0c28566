"""Layers that are too large or too odd for the plain schedule, and what the schedule saves."""

import numpy as np
import pytest

from byoc import ops
from byoc.accelerators.npu import isa
from byoc.ir import Quantization
from byoc.ops import layers
from tests.support import Network
from tests.support.npu import CONFIGURATIONS, DEFAULT, SMALLEST, Cramped, image_of, run_on_npu

WIDE_AND_SMALL = CONFIGURATIONS[3]


def computes(graph, npu):
    return [
        command for command in isa.decode(image_of(graph, npu).stream) if isinstance(command, isa.Compute)
    ]


LONG_SUMS = {
    "dense": lambda net: net.dense(net.data(3, 20_001), 5),
    "deep convolution": lambda net: net.conv(net.data(1, 4, 5, 333), 5, 3),
    "grouped convolution": lambda net: net.conv(net.data(1, 2, 2, 3000), 6, 2, groups=2),
    "large depthwise kernel": lambda net: net.depthwise(net.data(1, 30, 30, 5), 29, padding="valid"),
    "far-flung taps": lambda net: net.conv(net.data(1, 130, 130, 2), 3, 3, dilation=64, padding="valid"),
    "mean": lambda net: net.mean(net.data(2, 90, 70, 5)),
    "average": lambda net: layers.average_pool(net.data(1, 80, 81, 3), size=80, stride=40, padding="same"),
    "maximum": lambda net: layers.max_pool(net.data(1, 1, 9000, 3), size=(1, 8999)),
}


@pytest.mark.parametrize("npu", [SMALLEST, WIDE_AND_SMALL], ids=["4 lanes", "64 lanes"])
@pytest.mark.parametrize("layer", LONG_SUMS)
def test_a_sum_too_long_for_the_chip_is_taken_in_parts(layer, npu):
    net = Network("uint8")
    graph = net.build(LONG_SUMS[layer](net))
    assert any(command.resume for command in computes(graph, npu))
    run_on_npu(graph, npu)


WIDE_ROWS = {
    "convolution": lambda net: net.conv(net.data(1, 3, 2501, 7), 4, 3, stride=(1, 2)),
    "depthwise": lambda net: net.depthwise(net.data(1, 3, 1500, 9)),
    "many channels": lambda net: net.depthwise(net.data(1, 3, 3, 4001)),
    "addition": lambda net: net.add(net.data(2, 20_001), net.data(2, 20_001)),
    "batch": lambda net: net.dense(net.data(3000, 8), 3),
}


@pytest.mark.parametrize("layer", WIDE_ROWS)
def test_a_row_larger_than_the_scratchpad_is_tiled(layer):
    net = Network()
    run_on_npu(net.build(WIDE_ROWS[layer](net)), SMALLEST)


ODD_WINDOWS = {
    "padding past the kernel": lambda net, x: net.conv(x, 3, 2, padding=((9, 0), (3, 11))),
    "nothing but padding": lambda net, x: net.conv(x, 3, 1, stride=20, padding=((1, 0), (0, 0))),
    "huge stride": lambda net, x: net.depthwise(x, stride=10**7),
    "huge dilation": lambda net, x: net.depthwise(x, dilation=512),
    "two dilations of one tensor": lambda net, x: net.add(net.depthwise(x), net.depthwise(x, dilation=4)),
}


@pytest.mark.parametrize("layer", ODD_WINDOWS)
def test_odd_windows(layer):
    net = Network()
    run_on_npu(net.build(ODD_WINDOWS[layer](net, net.conv(net.data(1, 6, 7, 2), 5))), SMALLEST)


def test_a_tile_narrower_than_the_pixels_that_share_the_lanes():
    net = Network()
    narrow = net.depthwise(net.data(1, 40, 16, 5), 5)
    graph = net.build(net.conv(narrow, 2, stride=(1, 16)))
    run_on_npu(graph, Cramped(lanes=4, sram_kib=32))


@pytest.mark.parametrize("channels", [1, 3, 31, 33, 1001])
def test_channel_counts_around_the_lanes(channels):
    net = Network("uint8", ties=True)
    run_on_npu(net.build(net.dense(net.depthwise(net.conv(net.data(2, 3, 4, 5), channels)), channels)))


def test_what_passes_between_striped_layers_stays_on_chip():
    net = Network()
    narrow = net.data(1, 60, 24, 4)
    wide = net.conv(net.depthwise(narrow), 24)
    graph = net.build(net.add(narrow, net.conv(wide, 4)))
    assert wide.type.size > SMALLEST.config.scratchpad_bytes
    profile = run_on_npu(graph, SMALLEST).profile
    assert profile.bytes_read + profile.bytes_written < wide.type.size


def test_transfers_hide_behind_compute():
    net = Network()
    profile = run_on_npu(net.build(net.conv(net.data(1, 64, 48, 128), 128))).profile
    moving = (profile.bytes_read + profile.bytes_written) / DEFAULT.bytes_per_cycle
    assert profile.cycles < profile.compute_cycles + moving / 5


@pytest.mark.parametrize(("channels", "stride", "steps"), [(32, 1, 2.1), (32, 2, 2.1), (4, 1, 0.4)])
def test_depthwise_steps_per_pixel(channels, stride, steps):
    net = Network()
    result = net.depthwise(net.data(1, 4, 64, channels), stride=stride)
    assert run_on_npu(net.build(result)).profile.compute_cycles <= steps * result.type.size / channels


def gated(net, x):
    return layers.multiply(x, layers.logistic(x, output=net.probability()), output=net.quant())


@pytest.mark.parametrize(
    "between",
    [
        gated,
        lambda net, x: ops.reshape(x, shape=(1, 1, 16, 64)),
        lambda net, x: ops.reshape(ops.transpose(x[:, :1], axes=(1, 0, 2, 3)), shape=(1, 4, 1, 64)),
        lambda net, x: layers.concatenate(x, net.conv(x, 32, output=x.quant), axis=3, output=x.quant),
        lambda net, x: x[..., 32:],
    ],
    ids=["a function", "a reshape", "axes of size 1", "a concatenation", "a slice"],
)
def test_tables_and_layouts_take_no_step_of_the_lanes(between):
    net = Network()
    profile = run_on_npu(net.build(net.conv(between(net, net.conv(net.data(1, 4, 4, 8), 64)), 32))).profile
    assert profile.compute_cycles * DEFAULT.peak_macs_per_cycle == profile.macs


def box_heads(net):
    """Two heads of a detector, each with its own scale and as one row for each anchor."""
    heads = (net.conv(net.data(1, side, side, 8), 64) for side in (4, 2))
    return [ops.reshape(head, shape=(1, -1, 16)) for head in heads]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_function_of_joined_heads_goes_behind_each_head(dtype):
    net = Network(dtype)
    joined = layers.concatenate(*box_heads(net), axis=1, output=net.quant())
    profile = run_on_npu(net.build(layers.logistic(joined, output=net.probability()))).profile
    assert profile.compute_cycles * DEFAULT.peak_macs_per_cycle == profile.macs


@pytest.mark.parametrize("other_use", ["an output", "another layer", "joined twice"])
def test_a_function_of_joined_heads_leaves_their_other_uses_alone(other_use):
    net = Network()
    first, second = box_heads(net)
    parts = [first, second, first][: 2 + (other_use == "joined twice")]
    scores = layers.logistic(layers.concatenate(*parts, axis=1, output=first.quant), output=net.probability())
    others = {"an output": [first], "another layer": [net.mean(first, axes=(1,))], "joined twice": []}
    run_on_npu(net.build(scores, *others[other_use]))


@pytest.mark.parametrize(("size", "stride", "steps"), [(5, 1, 10), (13, 1, 26), (9, 2, 27), (3, 2, 9)])
def test_max_pool_steps_per_pixel(size, stride, steps):
    net = Network()
    data = net.data(1, 6, 8, 32)
    result = layers.max_pool(data, size=size, stride=stride, padding="same", activation="relu6")
    assert run_on_npu(net.build(result)).profile.compute_cycles == steps * result.type.size / 32


def test_a_mask_from_a_transposed_convolution_is_stored_in_whole_rows():
    net = Network()
    mask = net.transposed(net.data(1, 32, 32, 8), (1, 64, 64, 1), (2, 2), stride=(2, 2))
    assert run_on_npu(net.build(mask)).profile.bytes_written < 1.2 * mask.type.size


def test_a_transposed_convolution_takes_no_step_on_zeros():
    net = Network()
    wider = net.transposed(net.data(1, 6, 6, 16), (1, 12, 12, 32), (3, 3), stride=(2, 2), padding="same")
    profile = run_on_npu(net.build(wider)).profile
    assert profile.compute_cycles * DEFAULT.peak_macs_per_cycle == profile.macs == 6 * 6 * 16 * 9 * 32


def test_a_short_branch_beside_a_tall_one_is_computed_once():
    net = Network()
    short = net.data(1, 8, 8, 32)
    for _ in range(4):
        short = net.conv(short, 32, 3)
    profile = run_on_npu(net.build(short, net.conv(net.data(1, 32, 64, 64), 32))).profile
    assert profile.compute_cycles * DEFAULT.peak_macs_per_cycle < 1.1 * profile.macs


def test_weights_of_few_bits_take_fewer_bytes():
    net = Network()
    values = net.rng.integers(-8, 8, (256, 512), np.int8)
    weights = net.constant(values, Quantization(0.01))
    profile = run_on_npu(
        net.build(layers.fully_connected(net.data(1, 512), weights, output=net.quant(1)))
    ).profile
    assert profile.bytes_read < 0.56 * values.size
