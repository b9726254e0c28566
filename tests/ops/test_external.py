import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.errors import GraphError, InputError
from byoc.ir import TensorType
from tests.support import assert_same
from tests.support.numpy_statement import assert_computes, graph_of
from tests.support.targets import python_target

X = np.float32([[1, 2, 3], [4, 5, 6]])


@ops.operator(infer=lambda data, axis: (data, TensorType("int64", ())))
def running_total(data, *, axis=0):
    if np.isnan(data).any():
        raise ZeroDivisionError("mine")
    return data.cumsum(axis), np.int64(data.size)


def around(x):
    totals, count = running_total(x * 2, axis=1)
    return totals + 1, count


def test_a_python_function_runs_between_compiled_code():
    assert_computes(around, ((X * 2).cumsum(1) + 1, np.int64(6)), X)


def test_its_exception_reaches_the_caller_and_the_next_run_works():
    program = byoc.compile(graph_of(around, X))
    with pytest.raises(ZeroDivisionError, match="mine"):
        program.run(X * np.nan)
    assert_same(program.run(X)[0], (X * 2).cumsum(1) + 1)


def test_a_target_can_match_it():
    program = byoc.compile(graph_of(around, X), [python_target("toy", running_total)()])
    assert [row.target for row in program.placement] == ["cpu", "toy", "cpu"]
    assert_same(program.verify(X).outputs[0], (X * 2).cumsum(1) + 1)


def test_it_is_called_on_every_run_and_never_folded_or_merged():
    calls = iter(range(10))
    ticket = ops.operator(infer=lambda data: data, name="ticket")(lambda data: data + next(calls))
    builder = ops.Builder()
    zero = builder.constant(np.int32(0))
    program = byoc.compile(builder.build(ticket(zero), ticket(zero)))
    assert [[int(each) for each in program.run()] for _ in range(2)] == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("meaning", "error", "message"),
    [
        (lambda data: data[0], GraphError, r"gave float32 \[3\], but its type rule says float32 \[2, 3\]"),
        (lambda data: data.fill(0), ValueError, "read-only"),
    ],
)
def test_a_function_that_breaks_its_rule_is_stopped(meaning, error, message):
    with pytest.raises(error, match=message):
        byoc.compile(graph_of(ops.operator(infer=lambda data: data)(meaning), X)).run(X.copy())


def test_a_c_function(c_library):
    library = c_library("""
        int last_column(const float *data, float *result, const long long *extents) {
            for (int row = 0; row < extents[0]; row++) result[row] = data[(row + 1) * extents[1] - 1];
            return data[0] < 0 ? 7 : 0;
        }""")
    last_column = ops.c_operator(library.last_column, infer=lambda data: data.with_shape(data.shape[:1]))
    assert_computes(lambda x: -last_column(ops.transpose(x)), -X[-1], X)
    with pytest.raises(InputError, match="the C operator last_column returned 7"):
        byoc.compile(graph_of(last_column, X)).run(-X)
