"""A few small graphs that between them have every primitive that the CPU has code for."""

import numpy as np

from byoc import ops
from byoc.compiler import plan
from byoc.cpu.planning.codegen import supports
from tests.support import random_array
from tests.support.numpy_statement import graph_of
from tests.tflite.cases import build
from tests.tflite.test_operators import EVERY_USE


def hand_built_cases():
    """The primitives that no TFLite operator is split into."""
    rng = np.random.default_rng(0)
    image, grad, matrix = (
        random_array(rng, "float32", each) for each in [(1, 4, 6, 3), (1, 2, 3, 3), (2, 5, 5)]
    )
    bytes_, window = random_array(rng, "uint8", (3, 70)), {"size": (2, 2), "stride": (2, 2)}
    for make, *arrays in [
        (lambda g, x: ops.max_pool_grad(g, x, **window), grad, image),
        (lambda g: ops.sum_pool_grad(g, data_shape=image.shape, **window), grad),
        (lambda x: ops.dilate(x, steps=(1, 2, 3, 1)), image),
        (ops.matmul, matrix, matrix),
        (lambda x, w: ops.bitserial_dense(x, w, data_bits=2, weight_bits=2), bytes_, bytes_),
    ]:
        yield graph_of(make, *arrays), arrays


def every_primitive(largest=False):
    """Graphs and their inputs: the smallest case, or the largest, that has each primitive on each type."""
    cases = [build(code, dtype, seed) for seed, (code, dtype) in enumerate(EVERY_USE)]
    cases.sort(key=lambda case: sum(each.size for each in case[1]), reverse=largest)
    seen, chosen = set(), []
    for graph, arrays in [*hand_built_cases(), *cases]:
        uses = {(node.op, node.inputs[0].dtype) for node in plan(graph, []).graph.nodes}
        if uses - seen:
            chosen.append((graph, arrays))
            seen |= uses
    assert {op.name for op, _ in seen} == {op.name for op in ops.OPERATORS.values() if supports(op)}
    return chosen
