import numpy as np

import byoc
from tests.support.networks import random_inputs


def assert_same(got, expected, what=""):
    """Integers are equal, floats agree to 1e-4, and types and shapes match."""
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, err_msg=what, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, err_msg=what, strict=True)


def placement(program):
    """Each layer's target, or its targets joined by "+" where it is split."""
    targets = {}
    for row in program.placement:
        targets.setdefault(row.name, []).append(row.target)
    return {layer: "+".join(names) for layer, names in targets.items()}


def run_like_interpreter(graph, targets=(), inputs=None, seed=0, **options):
    """Compile and run a graph, assert that it gives what the interpreter gives, and return the program."""
    inputs = random_inputs(graph, seed) if inputs is None else inputs
    program = byoc.compile(graph, targets, **options)
    outputs = zip(graph.output_names, program.run(*inputs), byoc.interpret(graph, *inputs), strict=True)
    for name, got, expected in outputs:
        assert_same(got, expected, name)
    return program
