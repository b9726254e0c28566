"""Seeded random layers and chains, on the default NPU and at each corner of lanes and memory."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from byoc import rtl
from byoc.accelerators.npu import Npu
from tests.support.npu import CONFIGURATIONS, Cramped, random_chain, run_on_npu

everywhere = pytest.mark.parametrize("npu", CONFIGURATIONS, ids=lambda npu: f"{npu.lanes}x{npu.sram_kib}KiB")
SEEDS = st.integers(0, 2**32)


@everywhere
@settings(max_examples=60)
@given(seed=SEEDS)
def test_one_layer(npu, seed):
    run_on_npu(random_chain(np.random.default_rng(seed), npu, length=1), npu)


@everywhere
@settings(max_examples=15)
@given(seed=SEEDS, length=st.integers(2, 7))
def test_chain(npu, seed, length):
    run_on_npu(random_chain(np.random.default_rng(seed), npu, length), npu)


@everywhere
@settings(max_examples=8)
@given(seed=SEEDS)
def test_chain_from_random_state_with_random_delays(npu, seed):
    with rtl.conditions(stalls=0.4, random_state=True, seed=seed):
        run_on_npu(random_chain(np.random.default_rng(seed), npu, length=3), npu)


@settings(max_examples=60)
@given(seed=SEEDS, length=st.integers(1, 4), stalls=st.sampled_from([0, 0.5]))
def test_chain_tiled_finely(seed, length, stalls):
    npu = Cramped(lanes=4, sram_kib=32, read_latency=20, write_latency=60)
    with rtl.conditions(stalls=stalls, random_state=True, seed=seed):
        run_on_npu(random_chain(np.random.default_rng(seed), npu, length, steps=1500), npu)


@pytest.mark.system
@pytest.mark.parametrize("npu", [Npu(lanes=8, sram_kib=33), Npu(lanes=16, sram_kib=77)], ids=["8", "16"])
@settings(max_examples=40)
@given(seed=SEEDS, length=st.integers(1, 4))
def test_chain_between_the_corners(npu, seed, length):
    run_on_npu(random_chain(np.random.default_rng(seed), npu, length), npu)
