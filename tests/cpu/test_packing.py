"""Packed weights give the true sums, with no 16-bit sum out of range, in few entries."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from byoc.cpu.conv.dot import dots
from byoc.cpu.conv.packing import pack
from byoc.cpu.conv.sampling import WeightSample
from byoc.cpu.machine import Machine

AVX2 = Machine.named("avx2", "x86_64-linux-gnu")
DOTS = {dot.name: dot for dot in dots(AVX2, np.dtype(np.uint8)) if dot.sums_in_16_bits}


def random_weights(seed, spread, outputs, inputs, largest=127):
    weights = np.random.default_rng(seed).normal(0, spread, (outputs, inputs))
    return np.clip(weights.round(), -largest, largest).astype(np.int16)


def packed(dot, weights, channels=8):
    inputs = weights.shape[1]
    words = weights.reshape(-1, channels, inputs // dot.depth, dot.depth).swapaxes(1, 2).copy()
    return pack(dot, words, np.tile(np.arange(0, inputs, dot.depth), (len(words), 1)), inputs)


@settings(max_examples=60)
@given(
    st.sampled_from(sorted(DOTS)),
    st.sampled_from([1, 2]),
    st.sampled_from([0, 0.3, 15, 40, 300]),
    st.integers(1, 25),
    st.integers(0, 999),
)
def test_entries_add_up_to_the_weights_and_cannot_overflow(name, fold, spread, words, seed):
    dot = DOTS[name].folded(fold)
    weights = random_weights(seed, spread, 24, words * dot.depth, largest=255)
    result = packed(dot, weights)
    parts = result.weights.astype(int).reshape(len(result.places), dot.chain, 8, dot.depth)
    by_sum = parts.reshape(len(parts), dot.chain, -1, 2)
    assert 255 * np.maximum(by_sum, 0).sum((1, 3)).max() < 2**15
    assert 255 * np.minimum(by_sum, 0).sum((1, 3)).min() >= -(2**15)

    data = np.random.default_rng(seed).integers(0, 256, weights.shape[1])
    staged = np.concatenate([data, np.where(np.arange(len(data)) % 2, data, 255 - data)])
    read = staged[result.places[..., None] + np.arange(dot.depth)]
    sums = np.add.reduceat(np.einsum("elcd,eld->ec", parts, read), result.starts[:-1]) + result.shortfall
    np.testing.assert_array_equal(sums.ravel(), weights @ data)


@pytest.mark.parametrize(("name", "most"), [("bytes*2", 1.3), ("flipped bytes*2", 1.12)])
def test_matching_cuts_few_words_of_weights_that_fill_a_byte(name, most):
    weights = random_weights(0, 33, 64, 512)
    assert packed(DOTS[name], weights).weights.size < most * weights.size


@pytest.mark.parametrize("name", DOTS)
@pytest.mark.parametrize(("spread", "channels"), [(0.15, 8), (8, 16), (20, 8), (35, 8), (35, 16)])
def test_a_sample_foresees_the_entries(name, spread, channels):
    weights = random_weights(1, spread, 160, 640)
    entries = len(packed(DOTS[name], weights, channels).places) * channels / len(weights)
    assert WeightSample(weights[:, None], 4).entries(DOTS[name], channels) == pytest.approx(entries, rel=0.25)


@pytest.mark.parametrize("name", DOTS)
@pytest.mark.parametrize("small", [slice(128), slice(-128, None)])
def test_a_sample_is_not_misled_by_one_part_of_a_layer(name, small):
    weights = random_weights(1, 40, 1024, 128)
    weights[small] //= 8
    entries = len(packed(DOTS[name], weights).places) * 8 / len(weights)
    assert WeightSample(weights[:, None], 4).entries(DOTS[name], 8) == pytest.approx(entries, rel=0.25)
