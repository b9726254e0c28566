import os
import subprocess
import sys
from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import byoc
from byoc import ops
from byoc.backend import Pattern, Reject, op
from byoc.compiler import plan
from byoc.partition import Partitioner
from tests.support import Network, placement, run_like_interpreter
from tests.support.targets import python_target

BINARY = [ops.add, ops.subtract, ops.multiply, ops.minimum, ops.maximum]


def partition(graph, targets):
    return Partitioner(targets).partition(graph)


def random_case(seed, size=25):
    """A tangled graph, and up to three targets that each take some operators and some pairs of them."""
    rng, builder = np.random.default_rng(seed), ops.Builder()

    def pick(items):
        return items[rng.integers(len(items))]

    tensors = [builder.input(name, (5,), "int32") for name in "xy"]
    for _ in range(rng.integers(1, size)):
        tensors.append(pick(BINARY)(pick(tensors[-3:]), pick(tensors)))
    graph = builder.build(tensors[-1], *(pick(tensors) for _ in range(3)))
    pairs = [Pattern("pair", op(pick(BINARY), op(pick(BINARY)), ...)) for _ in range(3)]
    return graph, [
        python_target(name, pair, pick(BINARY))()
        for name, pair in zip("abc"[: seed % 4], pairs, strict=False)
    ]


def layout(planned):
    return [
        (owner and owner.name, [node.layer for node in region.nodes]) for owner, region in planned.regions
    ]


@settings(max_examples=300)
@given(st.integers(0, 10**6))
def test_regions_cover_the_graph_in_order_and_none_could_be_merged(seed):
    graph, targets = random_case(seed)
    regions = partition(graph, targets).regions
    assert sorted(graph.position[node] for _, region in regions for node in region.nodes) == list(
        range(len(graph.nodes))
    )

    available, ancestors = set(graph.inputs), []
    for _, region in regions:
        assert available.issuperset(region.inputs)
        assert len(set(region.inputs)) == len(region.inputs) and len(set(region.outputs)) == len(
            region.outputs
        )
        available.update(region.outputs)
        feeders = {at for at, (_, other) in enumerate(regions) if set(other.outputs) & set(region.inputs)}
        ancestors.append(feeders.union(*(ancestors[at] for at in feeders)))
    assert available.issuperset(graph.outputs)
    for early, late in combinations(range(len(regions)), 2):
        if regions[early][0] is regions[late][0]:
            assert any(early in ancestors[between] for between in ancestors[late])


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_partitioned_programs_give_the_interpreters_outputs_in_order(seed):
    run_like_interpreter(*random_case(seed, size=12))


def test_regions_do_not_merge_around_a_cpu_node():
    builder = ops.Builder()
    first = ops.add(builder.input("x", (3,)), 1, name="first")
    graph = builder.build(ops.add(first, ops.negate(first, name="between"), name="last"))
    planned = partition(graph, [python_target("adder", ops.add)()])
    assert layout(planned) == [("adder", ["first"]), (None, ["between"]), ("adder", ["last"])]


def test_an_input_that_is_prepared_late_does_not_cut_a_region():
    builder = ops.Builder()
    first = ops.add(ops.negate(builder.input("x", (3,)), name="x in"), 1, name="first")
    early_output = ops.negate(first, name="out")
    second = ops.add(first, ops.negate(builder.input("y", (3,)), name="y in"), name="second")
    planned = partition(builder.build(early_output, second), [python_target("adder", ops.add)()])
    assert layout(planned) == [(None, ["x in", "y in"]), ("adder", ["first", "second"]), (None, ["out"])]


def test_a_long_chain_of_diamonds():
    builder = ops.Builder()
    x = builder.input("x", (3,))
    for _ in range(1000):
        x = -x + abs(x)
    graph = builder.build(x)
    assert len(partition(graph, [python_target("all", ops.add, ops.negate, ops.absolute)()]).regions) == 1
    assert len(partition(graph, [python_target("some", ops.add, ops.negate)()]).regions) == 2000


def test_targets_are_tried_in_order():
    builder = ops.Builder()
    graph = builder.build(ops.negate(ops.add(builder.input("x", (3,)), 1, name="sum"), name="minus"))
    narrow, wide = python_target("narrow", ops.add)(), python_target("wide", ops.add, ops.negate)()
    assert placement(byoc.compile(graph, [narrow, wide])) == {"sum": "narrow", "minus": "wide"}
    assert placement(byoc.compile(graph, [wide, narrow])) == {"sum": "wide", "minus": "wide"}


def test_every_cpu_row_says_why():
    small = Pattern("small", op(ops.conv2d), lambda match: Reject("too many channels"))
    chain = Pattern("chain", op(ops.requantize, op(ops.max_pool), ...))
    rows = byoc.explain(Network().small_mobilenet(), [python_target("toy", small, chain, ops.bias_add)()])
    reasons = {(row.name, row.target): row.reason for row in rows}
    assert reasons["stem", "toy"] is None
    assert reasons["stem", "cpu"] == (
        'toy: too many channels; toy takes requantize only within pattern "chain", which does not fit here'
    )
    assert reasons["softmax", "cpu"] == "toy has no pattern for quantized_softmax"
    assert all(row.reason for row in rows if row.target == "cpu")


def test_a_float_layer_that_is_left_behind_points_to_the_quantizer():
    rows = byoc.explain(Network("float32").small_mobilenet(), [python_target("toy", ops.requantize)()])
    assert "byoc quantize" in rows[0].reason


def test_a_composite_is_offered_whole_and_then_in_parts():
    builder = ops.Builder()
    graph = builder.build(ops.relu_grad(builder.input("g", (4,)), builder.input("x", (4,))))

    def placed(*operators):
        regions = plan(graph, [python_target("toy", *operators)()]).regions
        return [(owner and owner.name, [node.op.name for node in region.nodes]) for owner, region in regions]

    assert placed(ops.where, ops.relu_grad) == [("toy", ["relu_grad"])]
    assert placed(ops.where) == [(None, ["less"]), ("toy", ["where"])]


def test_the_partition_does_not_depend_on_the_hash_seed():
    script = (
        "from tests.partition.test_partition import *;"
        "print([layout(partition(*random_case(seed, 60))) for seed in range(20)])"
    )
    environments = ({**os.environ, "PYTHONHASHSEED": seed} for seed in "12")
    first, second = (subprocess.check_output([sys.executable, "-c", script], env=env) for env in environments)
    assert first == second
