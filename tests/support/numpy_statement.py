import numpy as np

import byoc
from byoc.ops import Builder
from tests.support.compare import assert_same


def graph_of(build, *arrays):
    """The graph that `build` makes of one input for each array."""
    builder = Builder()
    results = build(*(builder.input(f"x{at}", array.shape, array.dtype) for at, array in enumerate(arrays)))
    return builder.build(*(results if isinstance(results, tuple) else [results]))


def assert_computes(build, expected, *arrays):
    """Assert that the interpreter and compiled code, with every access checked, both give `expected`."""
    graph = graph_of(build, *arrays)
    program = byoc.compile(graph, [byoc.target("cpu", checked_memory=True)])
    for what, outputs in {
        "interpreted": byoc.interpret(graph, *arrays),
        "compiled": program.run(*arrays),
    }.items():
        for got, right in zip(outputs, expected if isinstance(expected, tuple) else [expected], strict=True):
            assert_same(got, np.asarray(right), what)
