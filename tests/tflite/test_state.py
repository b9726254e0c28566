"""Variables and recurrent layers, step by step against LiteRT."""

import copy

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import byoc
from byoc import ops
from byoc.backend import Pattern, constant, op, value
from byoc.errors import GraphError, ModelError
from byoc.ops import layers
from byoc.tflite import parse_model, serialize_model
from byoc.tflite.operators import ROWS
from tests.support import assert_same
from tests.support.litert import edited, litert_steps
from tests.support.streaming import assert_steps_like_litert, random_steps, streaming
from tests.tflite.cases import CASES, Case, build

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
CONTENT = serialize_model(streaming())


def stepper(graph):
    """The interpreter, with the state carried by hand."""
    state, count = [each.initial for each in graph.state], len(graph.outputs)

    def run(*inputs):
        results = byoc.interpret(graph.stateless(), *inputs, *state)
        state[:] = results[count:]
        return results[:count]

    return run


def assert_imports_like_litert(content):
    graph = parse_model(content)
    steps, written = random_steps(graph), serialize_model(graph)
    assert_steps_like_litert(stepper(graph), content, steps)
    assert_steps_like_litert(stepper(graph), written, steps)
    return graph


@pytest.mark.parametrize("code", [LSTM, "SVDF"])
@pytest.mark.parametrize(("data", "weights"), [("float32", "float32"), ("float32", "int8"), ("int8", "int8")])
@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 20), marks=pytest.mark.system)])
def test_recurrent_layers(code, data, weights, seeds):
    for seed in seeds:
        net = Case(data, seed)
        content = serialize_model(net.build(CASES[code](net, ROWS[code].op, weights)))
        graph = assert_imports_like_litert(content)
        if seed % 8 == 0:
            program = byoc.compile(graph, byoc.target("cpu", checked_memory=True))
            assert_steps_like_litert(program.run, content, random_steps(graph))


def test_an_lstms_products_are_offered_to_targets():
    class Products(byoc.backend.Target):
        name = "products"
        patterns = (Pattern("dense", op(ops.dense, value("data"), constant("weights"))),)

    graph = build(LSTM, "int8", 0)[0]
    rows = byoc.explain(graph, [Products()])
    assert sum(row.macs for row in rows if row.offloaded) == graph.nodes[0].macs > 0


def main(model):
    return model.subgraphs[0]


def find(model, code):
    number = getattr(schema.BuiltinOperator, code)
    return next(
        each for each in main(model).operators if model.operatorCodes[each.opcodeIndex].builtinCode == number
    )


def drop(model, code):
    main(model).operators.remove(find(model, code))


def test_resource_variables_start_as_call_once_leaves_them():
    (state,) = assert_imports_like_litert(CONTENT).state
    assert state.value.name == "past"
    assert_same(state.initial, streaming().state[0].initial)


def test_a_variable_that_is_never_assigned_is_a_constant():
    assert not assert_imports_like_litert(edited(CONTENT, lambda model: drop(model, "ASSIGN_VARIABLE"))).state


def test_a_read_after_an_assignment_sees_it():
    def read_again(model):
        read = copy.copy(find(model, "READ_VARIABLE"))
        main(model).tensors.append(copy.deepcopy(main(model).tensors[read.outputs[0]]))
        main(model).tensors[-1].quantization.scale = [7.0]
        read.outputs = [len(main(model).tensors) - 1]
        main(model).operators.append(read)
        main(model).outputs = [*find(model, "READ_VARIABLE").outputs, *read.outputs]

    assert assert_imports_like_litert(edited(CONTENT, read_again)).outputs[1].type.quant.scale == 7


def test_a_variable_that_nothing_sets_starts_as_real_zeros():
    (state,) = parse_model(edited(CONTENT, lambda model: drop(model, "CALL_ONCE"))).state
    assert (state.initial == state.value.type.quant.zero_point).all()


def test_first_contents_may_be_computed():
    def double(model):
        model.operatorCodes.append(schema.OperatorCodeT(builtinCode=schema.BuiltinOperator.ADD))
        once = model.subgraphs[1]
        handle, first = once.operators[1].inputs
        once.tensors.append(schema.TensorT(shape=[1, 8], name="doubled"))
        add = schema.OperatorT(opcodeIndex=len(model.operatorCodes) - 1, inputs=[first, first], outputs=[2])
        once.operators.insert(1, add)
        once.operators[2].inputs = [handle, 2]

    graph = streaming("float32")
    doubled = assert_imports_like_litert(edited(serialize_model(graph), double))
    assert_same(doubled.state[0].initial, 2 * graph.state[0].initial)


def test_an_lstms_state_may_be_an_output():
    def show_state(model):
        main(model).outputs = main(model).operators[0].inputs[18:20]

    assert_imports_like_litert(edited(serialize_model(build(LSTM, "int8", 2)[0]), show_state))


def test_a_cut_keeps_what_feeds_the_state():
    def end_early(model):
        main(model).outputs = find(model, "CONCATENATION").outputs

    graph = parse_model(CONTENT, outputs=["window"])
    assert [node.layer for node in graph.nodes] == ["window", "kept"]
    assert_steps_like_litert(stepper(graph), edited(CONTENT, end_early), random_steps(graph))


def one_stream_of_lstm():
    graphs = (build(LSTM, "int8", seed)[0] for seed in range(99))
    return next(g for g in graphs if g.inputs[0].shape[0] == 1 and not g.nodes[0].attrs["time_major"])


@pytest.mark.parametrize("make", [streaming, one_stream_of_lstm])
def test_each_sample_of_a_batch_has_its_own_state(make):
    content = serialize_model(graph := make())
    steps, batched = random_steps(graph, 6), parse_model(content, batch=2)
    assert len(batched.nodes) == len(graph.nodes)
    run = stepper(batched)
    alone = [litert_steps(content, steps[first::2]) for first in (0, 1)]
    for at, (left, right) in enumerate(zip(*alone, strict=True)):
        (got,) = run(np.concatenate(steps[2 * at] + steps[2 * at + 1]))
        assert_same(got, np.concatenate(left + right))


def grow(model):
    find(model, "ASSIGN_VARIABLE").inputs = [
        find(model, "ASSIGN_VARIABLE").inputs[0],
        find(model, "CONCATENATION").outputs[0],
    ]


def call_itself(model):
    find(model, "CALL_ONCE").builtinOptions.initSubgraphIndex = 0
    main(model).inputs = []


def call_late(model):
    main(model).operators.append(main(model).operators.pop(0))


def lose_handle(model):
    find(model, "READ_VARIABLE").inputs = main(model).inputs


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (grow, r'variable "past" changes from int8 \[1, 8\] to int8 \[1, 12\]'),
        (call_itself, "more than one CALL_ONCE"),
        (call_late, "sets a variable that is already in use"),
        (lose_handle, "does not come from a VAR_HANDLE"),
    ],
)
def test_variables_that_byoc_cannot_follow_are_refused(edit, message):
    with pytest.raises(ModelError, match=message):
        parse_model(edited(CONTENT, edit))


def test_a_very_long_lstm_is_refused():
    def lengthen(model):
        data = main(model).tensors[main(model).inputs[0]]
        data.shape = [1, 5000, data.shape[2]]

    with pytest.raises(ModelError, match="past the limit of 4,096 steps"):
        parse_model(edited(serialize_model(one_stream_of_lstm()), lengthen))


def test_a_state_that_tflite_cannot_hold_is_not_written():
    builder = byoc.Builder()
    data, state = builder.input("x", (1, 2)), builder.state("memory", np.ones((1, 6), np.float32))
    result, update = layers.svdf(data, state, np.ones((2, 2), np.float32), np.ones((2, 3), np.float32))
    builder.update(state, update)
    with pytest.raises(GraphError, match='the state "memory" must start as zeros'):
        serialize_model(builder.build(result))
