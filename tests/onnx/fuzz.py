"""The fuzzer of `tests.tflite.fuzz`, on seeded mutations of ONNX models.

python -m tests.onnx.fuzz FIRST_SEED COUNT
"""

import os
import random
import sys
import tempfile
from functools import cache

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from byoc.onnx import parse_model
from tests.onnx.networks import NETWORKS, quantized
from tests.onnx.node_cases import OPERATORS, node_cases
from tests.tflite.fuzz import FLOATS, INTEGERS, damage_bytes, main

FORMS = (None, "QDQ", "QOperator", "dynamic")


@cache
def network(name, form):
    model = NETWORKS[name]()
    return (
        quantized(model, form, "uint8", "uint8" if form == "dynamic" else "int8") if form else model
    ).SerializeToString()


@cache
def cases_by_operator():
    found = {}
    for case in node_cases():
        found.setdefault(case.operator, []).append(case.content)
    return [found[operator] for operator in sorted(found)]


def original(rng):
    if rng.random() < 0.25:
        return network(rng.choice(list(NETWORKS)), rng.choice(FORMS))
    return rng.choice(rng.choice(cases_by_operator()))


def damage_list(rng, items, choices):
    if items and rng.random() < 0.7:
        items[rng.randrange(len(items))] = rng.choice(choices)
    elif items and rng.random() < 0.5:
        del items[-1]
    else:
        items.append(rng.choice(choices))


def damage_attribute(rng, graph, node):
    attribute = rng.choice(node.attribute)
    if attribute.type == AttributeProto.INTS:
        damage_list(rng, attribute.ints, INTEGERS)
    attribute.i, attribute.f, attribute.s = (
        rng.choice(INTEGERS),
        rng.choice(FLOATS),
        attribute.s[: rng.choice([3, 99])],
    )
    if rng.random() < 0.1:
        attribute.type = rng.choice(AttributeProto.AttributeType.values())


def damage_wiring(rng, graph, node):
    names = [
        "",
        *(each.name for each in (*graph.input, *graph.initializer)),
        *(each.output[0] for each in graph.node if each.output),
    ]
    damage_list(rng, node.input if rng.random() < 0.8 else node.output, names)


def damage_operator(rng, graph, node):
    node.domain, _, node.op_type = rng.choice(sorted(OPERATORS)).rpartition(".")
    if rng.random() < 0.7:
        del node.attribute[:]


def damage_constant(rng, graph, node):
    tensor = rng.choice([each for each in graph.initializer if each.name in node.input])
    if rng.random() < 0.2:
        damage_list(rng, tensor.dims, INTEGERS)
        return
    array = numpy_helper.to_array(tensor).copy()
    array.flat[rng.randrange(array.size)] = np.array(
        rng.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)
    ).astype(array.dtype)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def damage_input(rng, graph, node):
    kind = rng.choice(graph.input).type.tensor_type
    if rng.random() < 0.3:
        kind.elem_type = rng.randrange(13)
        return
    extents = [axis.dim_value for axis in kind.shape.dim]
    damage_list(rng, extents, INTEGERS[:11])
    kind.shape.CopyFrom(onnx.TensorShapeProto(dim=[{"dim_value": each} for each in extents]))


DAMAGES = (*[damage_attribute, damage_constant, damage_input] * 2, damage_wiring, damage_operator)


def mutated(seed):
    rng = random.Random(seed)
    content = original(rng)
    if seed % 4 == 0:
        return damage_bytes(rng, content)
    model, left = onnx.ModelProto.FromString(content), rng.randint(1, 2)
    for declared in model.graph.output:
        declared.ClearField("type")
    while left:
        try:
            with np.errstate(all="ignore"):
                rng.choice(DAMAGES)(rng, model.graph, rng.choice(model.graph.node))
            left -= 1
        except (IndexError, ValueError, TypeError):  # The node has nothing of that kind to damage.
            continue
    return model.SerializeToString()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["BYOC_CACHE_DIR"]:
        sys.exit(main(*map(int, sys.argv[1:]), mutate=mutated, parse=parse_model))
