"""Seeded random layers, chains and graphs, on the default NPU and at each corner of lanes and memory."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from byoc import rtl
from byoc.accelerators.npu import Npu
from tests.support.npu import CONFIGURATIONS, CRAMPED, random_chain, run_on_npu
from tests.support.random_graphs import random_graph

everywhere = pytest.mark.parametrize(
    "npu",
    # The widest NPUs are the slowest to build and to simulate.
    [pytest.param(npu, marks=[pytest.mark.system] * (npu.lanes == 64)) for npu in CONFIGURATIONS],
    ids=lambda npu: f"{npu.lanes}x{npu.sram_kib}KiB",
)
SEEDS = st.integers(0, 2**32)


@everywhere
@settings(max_examples=40)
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


@everywhere
@settings(max_examples=30)
@given(seed=SEEDS, length=st.integers(1, 8))
def test_graph_of_all_operators(npu, seed, length):
    with rtl.conditions(random_state=True, seed=seed):
        run_on_npu(random_graph(seed, npu, length), npu)


@pytest.mark.system
@pytest.mark.parametrize("npu", [*CONFIGURATIONS, CRAMPED], ids=lambda npu: f"{npu.lanes}x{npu.sram_kib}KiB")
@settings(max_examples=80)
@given(seed=SEEDS, length=st.integers(4, 12))
def test_longer_graph_with_random_delays(npu, seed, length):
    with rtl.conditions(stalls=0.3, random_state=True, seed=seed):
        run_on_npu(random_graph(seed, npu, length), npu)


@settings(max_examples=60)
@given(seed=SEEDS, length=st.integers(1, 4), stalls=st.sampled_from([0, 0.5]))
def test_chain_tiled_finely(seed, length, stalls):
    with rtl.conditions(stalls=stalls, random_state=True, seed=seed):
        run_on_npu(random_chain(np.random.default_rng(seed), CRAMPED, length, steps=1500), CRAMPED)


@pytest.mark.system
@pytest.mark.parametrize("npu", [Npu(lanes=8, sram_kib=33), Npu(lanes=16, sram_kib=77)], ids=["8", "16"])
@settings(max_examples=40)
@given(seed=SEEDS, length=st.integers(1, 4))
def test_chain_between_the_corners(npu, seed, length):
    run_on_npu(random_chain(np.random.default_rng(seed), npu, length), npu)
