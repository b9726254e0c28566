"""The oracle: LiteRT's reference kernels."""

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import byoc
from byoc.ops import interpret
from byoc.tflite import parse_model, serialize_model
from tests.support.compare import assert_same
from tests.support.networks import random_inputs


def _invoke(content, inputs, kernels=OpResolverType.BUILTIN_REF):
    interpreter = Interpreter(
        model_content=content,
        experimental_op_resolver_type=kernels,
        experimental_preserve_all_tensors=kernels == OpResolverType.BUILTIN_REF,
    )
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return interpreter


def litert_outputs(content, inputs, kernels=OpResolverType.BUILTIN_REF):
    """The outputs of a model, given as the bytes of its file."""
    interpreter = _invoke(content, inputs, kernels)
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def litert_steps(content, steps):
    """The outputs of each step of a model with state. `steps` has the inputs of each."""
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    results = []
    for inputs in steps:
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        results.append([interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()])
    return results


def litert_tensors(content, inputs):
    """Every operator's outputs, as (name, array) in the file's order."""
    interpreter = _invoke(content, inputs)
    names = {details["index"]: details["name"] for details in interpreter.get_tensor_details()}
    indices = [index for operator in interpreter._get_ops_details() for index in operator["outputs"]]
    return [(names[index], interpreter.get_tensor(index)) for index in indices]


def assert_like_litert(graph, inputs=None, seed=0):
    """Write a graph, and assert that it and its import both mean what LiteRT makes of the file."""
    inputs = random_inputs(graph, seed) if inputs is None else inputs
    content = serialize_model(graph)
    expected = litert_outputs(content, inputs)
    for each in (graph, parse_model(content)):
        for name, got, right in zip(graph.output_names, interpret(each, *inputs), expected, strict=True):
            assert_same(got, right, name)


def assert_runs_like_litert(content, inputs):
    """Assert that the interpreter, the CPU and the file written back all give LiteRT's results for a file."""
    graph, expected = parse_model(content), litert_outputs(content, inputs)
    program = byoc.compile(graph, byoc.target("cpu", checked_memory=True))
    for outputs in (
        interpret(graph, *inputs),
        program.run(*inputs),
        litert_outputs(serialize_model(graph), inputs),
    ):
        for got, right in zip(outputs, expected, strict=True):
            assert_same(got, right)


def edited(content, edit):
    """A model's file after `edit` has changed it through LiteRT's own classes for the schema."""
    model, builder = schema.ModelT.InitFromPackedBuf(content), flatbuffers.Builder()
    edit(model)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
