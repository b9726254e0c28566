"""Operators for hand-built graphs, each against its own statement in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.lib.stride_tricks import sliding_window_view

import byoc
from byoc import ops
from byoc.errors import GraphError, InputError
from tests.support import random_array
from tests.support.numpy_statement import assert_computes, graph_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

AWKWARD = np.float32(
    [0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 2.5, -3, 1e-40, 1e-20, 80, -104, 1e20, -1e20, np.inf, -np.inf, np.nan]
)
shapes = arrays.array_shapes(min_dims=1, max_dims=4, max_side=5).map(
    lambda shape: (*shape[:-1], shape[-1] ** 2 + 1)
)
dtypes = st.sampled_from(["float32", "int32", "uint8", "int16"])
few = settings(max_examples=12)


def sample(*shape, dtype="float32", seed=0):
    return random_array(np.random.default_rng(seed), dtype, shape)


@pytest.mark.parametrize(
    ("operator", "statement"),
    [
        (ops.negate, np.negative),
        (ops.absolute, np.abs),
        (ops.sqrt, np.sqrt),
        (ops.exp, np.exp),
        (ops.log, np.log),
        (ops.tanh, np.tanh),
        (ops.sigmoid, lambda x: (1 + np.tanh(x / 2)) / 2),
        (ops.relu, lambda x: np.where(x < 0, 0, x)),
        (ops.floor, np.floor),
        (ops.round, lambda x: np.copysign(np.floor(abs(x) + 0.5), x)),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_unary_floats(operator, statement):
    x = np.concatenate([AWKWARD, sample(1001) * 5])
    assert_computes(operator, statement(x), x)


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "subtract",
        "multiply",
        "divide",
        "power",
        "minimum",
        "maximum",
        "less",
        "less_equal",
        "equal",
    ],
)
def test_binary_floats_at_the_edges(name):
    assert_computes(
        getattr(ops, name), getattr(np, name)(AWKWARD[:, None], AWKWARD), AWKWARD[:, None], AWKWARD
    )


def test_floats_are_divided_before_they_are_floored():
    x, y = np.float32([1, -7, 7, 1]), np.float32([0.1, 2, -2, 0])
    assert_computes(ops.floor_divide, np.float32([10, -4, -4, np.inf]), x, y)


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1, 1.7, 0])
def test_powers_with_a_constant_exponent(exponent):
    x = np.concatenate([sample(100) * 3, np.float32([0, 1, -1, np.inf, np.nan])])
    assert_computes(lambda x: x**exponent, np.power(x, np.float32(exponent)), x)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integer_arithmetic_wraps_and_floors(dtype):
    def formulas(a, b):
        return a + b, a - b, a * b, a // b, -a, abs(a), a < b, a >= b

    limits = np.iinfo(dtype)
    x = np.concatenate(
        [np.array([0, 1, -1, 7, -7, limits.max, limits.min]).astype(dtype), sample(12, dtype=dtype)]
    )
    assert_computes(formulas, formulas(x[:, None], x), x[:, None], x)


@few
@given(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=9))
def test_python_arithmetic_broadcasts_as_numpy_does(broadcastable):
    def formula(a, b):
        return (2 - a) * b / (3 + b * b) - np.float32([1.5]) * a + 1 / (1 + 2**a)

    a, b = (sample(*shape, seed=seed) for seed, shape in enumerate(broadcastable.input_shapes))
    assert_computes(formula, formula(a, b), a, b)


def test_where():
    x, y = sample(5, 19), sample(19, seed=1)
    assert_computes(lambda x, y: ops.where(x > y, x, 0), np.where(x > y, x, 0), x, y)
    assert_computes(ops.where, np.where(x > 0, x, y), x > 0, x, y)


@pytest.mark.parametrize("source", ["bool", "uint8", "int16", "int64", "float16", "float64"])
def test_casts_of_values_that_fit(source):
    x, kinds = (abs(sample(37)) * 30).astype(source), ["bool", "int8", "int32", "int64", "float16", "float32"]
    assert_computes(
        lambda x: tuple(ops.cast(x, dtype=kind) for kind in kinds), tuple(map(x.astype, kinds)), x
    )


def test_casts_to_integers_saturate():
    x = np.float32([np.nan, np.inf, -np.inf, 300.7, -1.9, 3e9])
    expected = np.uint8([0, 255, 0, 255, 0, 255]), np.int32([0, 2**31 - 1, -(2**31), 300, -1, 2**31 - 1])
    assert_computes(lambda x: (ops.cast(x, dtype="uint8"), ops.cast(x, dtype="int32")), expected, x)


def test_fill_and_broadcast():
    x, scalar = sample(3, 1), np.array(7, np.int8)
    expected = np.tile(x, (2, 1, 19)), np.full((2, 33), scalar), np.full((4,), 1.5, "f4")
    assert_computes(
        lambda x, s: (
            ops.broadcast(x, shape=(2, 3, 19)),
            ops.fill(s, shape=(2, 33)),
            x.builder.fill([4], 1.5),
        ),
        expected,
        x,
        scalar,
    )


@few
@given(shapes, dtypes, st.booleans(), st.data())
def test_reductions(shape, dtype, keepdims, data):
    x, axes = sample(*shape, dtype=dtype), data.draw(arrays.valid_tuple_axes(len(shape), min_size=1))

    def build(x):
        reductions = [
            each(x, axes=axes, keepdims=keepdims)
            for each in (ops.reduce_sum, ops.reduce_max, ops.reduce_min, ops.reduce_prod)
        ]
        return (*reductions, ops.arg_max(x, axis=axes[0]), ops.arg_min(x, axis=axes[0], dtype="int64"))

    total = x.sum(axes, "float32" if dtype == "float32" else "int32", keepdims=keepdims)
    extremes = x.max(axes, keepdims=keepdims), x.min(axes, keepdims=keepdims)
    positions = x.argmax(axes[0]).astype("int32"), x.argmin(axes[0])
    assert_computes(build, (total, *extremes, x.prod(axes, dtype, keepdims=keepdims), *positions), x)


@pytest.mark.parametrize("axis", [0, 1])
def test_positions_of_ties_and_nan(axis):
    x = np.round(sample(37, 41))
    x[5, 20] = x[9, 20] = x[5, 33] = np.nan
    assert_computes(
        lambda x: (ops.arg_max(x, axis=axis, dtype="int64"), ops.reduce_min(x, axes=axis)),
        (x.argmax(axis), x.min(axis)),
        x,
    )


def test_a_long_float_sum_stays_accurate():
    x = np.full(3_000_000, 0.1, "f4")
    assert_computes(ops.reduce_sum, np.float32(300_000), x)
    assert_computes(lambda x: ops.reduce_sum(x, axes=0), np.full(3, 100_000, "f4"), x.reshape(-1, 3))


@few
@given(shapes, dtypes, st.data())
def test_transpose_and_indexing(shape, dtype, data):
    x, order = sample(*shape, dtype=dtype), data.draw(st.permutations(range(len(shape))))
    index = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    assert_computes(lambda x: (ops.transpose(x, axes=order), x[index]), (x.transpose(order), x[index]), x)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
def test_a_large_transpose(dtype):
    x = sample(2, 67, 45, dtype=dtype)
    assert_computes(lambda x: ops.transpose(x, axes=(0, 2, 1)), x.mT, x)


@few
@given(shapes, dtypes, st.data())
def test_concatenate_gather_and_dilate(shape, dtype, data):
    x, axis = sample(*shape, dtype=dtype), data.draw(st.integers(-len(shape), len(shape) - 1))
    indices, steps = (
        np.int32([[0, shape[axis] - 1, 0]]),
        data.draw(st.tuples(*[st.integers(1, 3)] * len(shape))),
    )
    picked, spread = (
        x.take(indices[0], axis),
        np.full([(n - 1) * step + 1 for n, step in zip(shape, steps, strict=True)], 9, dtype),
    )
    for index in np.ndindex(shape):
        spread[tuple(np.multiply(index, steps))] = x[index]
    assert_computes(
        lambda x, y, i: (
            ops.concatenate(x, y, x, axis=axis),
            ops.gather(x, i, axis=axis),
            ops.dilate(x, steps=steps, value=9),
        ),
        (np.concatenate([x, picked, x], axis), x.take(indices, axis), spread),
        x,
        picked,
        indices,
    )


@pytest.mark.parametrize("index", [-1, 10, 2**40])
def test_embedding_lookup_checks_its_indices_at_run_time(index):
    table, indices = sample(10, 33), np.int64([[3, 9], [0, 3]])
    assert_computes(ops.embedding_lookup, table[indices], table, indices)
    graph = graph_of(ops.embedding_lookup, table, indices)
    program, wrong = byoc.compile(graph), np.int64([[3, index], [0, 3]])
    for run in (program.run, lambda *inputs: byoc.interpret(graph, *inputs)):
        with pytest.raises(InputError, match="outside 0 to 9"):
            run(table, wrong)
    np.testing.assert_array_equal(program.run(table, indices)[0], table[indices])


@pytest.mark.parametrize("transpose_left", [False, True])
@pytest.mark.parametrize("transpose_right", [False, True])
@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [((7, 33), (33, 19), "float32"), ((2, 1, 1, 5), (3, 5, 1), "float32"), ((2, 3, 9), (9, 4), "int32")],
)
def test_matmul(left, right, dtype, transpose_left, transpose_right):
    a, b = sample(*left, dtype=dtype), sample(*right, dtype=dtype, seed=1)
    assert_computes(
        lambda a, b: ops.matmul(a, b, transpose_left=transpose_left, transpose_right=transpose_right),
        np.einsum("...ik,...kj->...ij", a, b),
        a.mT if transpose_left else a,
        b.mT if transpose_right else b,
    )


@pytest.mark.parametrize("transpose_left", [False, True])
@pytest.mark.parametrize("transpose_right", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize(("left", "right"), [((3, 17, 70), (3, 70, 37)), ((2, 1, 1, 5), (3, 5, 2))])
def test_quantized_matmul(left, right, dtype, transpose_left, transpose_right):
    rng = np.random.default_rng(0)
    a, b = random_array(rng, dtype, left), random_array(rng, dtype, right)
    flags = {"transpose_left": transpose_left, "transpose_right": transpose_right}
    expected = (a.astype("i8") - 3) @ (b.astype("i8") - 127)
    assert_computes(
        lambda a, b: ops.quantized_matmul(a, b, zero_points=(3, 127), **flags),
        expected if dtype == "int16" else expected.astype("i4"),
        a.mT if transpose_left else a,
        b.mT if transpose_right else b,
    )


def test_softmax_and_its_cross_entropy():
    logits, labels = sample(5, 19) * 40, np.eye(19, dtype="f4")[[0, 3, 3, 18, 7]]
    logarithms = logits - np.logaddexp.reduce(logits.astype("f8"), -1, keepdims=True)
    expected = np.exp(logarithms).astype("f4"), -(labels * logarithms).sum(-1).astype("f4")
    assert_computes(lambda x, y: (ops.softmax(x), ops.softmax_cross_entropy(x, y)), expected, logits, labels)


@pytest.mark.parametrize("axis", [1, 3])
def test_batch_norm_on_given_and_on_batch_statistics(axis):
    x, statistics = sample(2, 5, 3, 5) + 4, abs(sample(4, 5, seed=1))
    scale, offset, mean, variance = statistics
    last = np.moveaxis(x, axis, -1)

    def statement(mean, variance):
        return np.moveaxis((last - mean) / np.sqrt(variance + 1e-3) * scale + offset, -1, axis)

    def build(x, scale, offset, *given):
        return tuple(
            ops.batch_norm(x, scale, offset, *each, epsilon=1e-3, axis=axis)
            for each in (given, ops.moments(x, axis=axis))
        )

    assert_computes(
        build,
        (statement(mean, variance), statement(last.mean((0, 1, 2)), last.var((0, 1, 2)))),
        x,
        *statistics,
    )


@pytest.mark.parametrize("channels_first", [False, True])
def test_float_convolution_and_pools_in_both_layouts(channels_first):
    x, weights = sample(2, 3, 9, 8), sample(5, 3, 3, 2, seed=1)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 1)], constant_values=np.nan)
    windows = sliding_window_view(padded, (3, 2), (2, 3))[:, :, ::2]
    expected = (
        np.einsum("nchwyx,ocyx->nohw", np.nan_to_num(windows), weights),
        np.nanmax(windows, (4, 5)),
        np.nanmean(windows, (4, 5)),
    )
    convolve, *pools = (
        (ops.conv2d_nchw, ops.max_pool_nchw, ops.average_pool_nchw)
        if channels_first
        else (ops.conv2d, ops.max_pool, ops.average_pool)
    )

    def build(x, weights):
        window = {"stride": (2, 1), "padding": "same"}
        return convolve(x, weights, **window), *(pool(x, size=(3, 2), **window) for pool in pools)

    *expected, x, weights = (
        each if channels_first else np.moveaxis(each, 1, -1) for each in (*expected, x, weights)
    )
    assert_computes(build, tuple(expected), x, weights)


@few
@given(st.integers(1, 4), st.integers(1, 4), st.booleans(), st.booleans(), st.sampled_from([1, 63, 64, 300]))
def test_bitserial_dense(data_bits, weight_bits, data_bipolar, weights_bipolar, depth):
    data, weights = sample(3, depth, dtype="uint8"), sample(11, depth, dtype="uint8", seed=1)

    def worth(stored, bits, bipolar):
        return sum(np.where(stored >> bit & 1, 1, -bipolar) << bit for bit in range(bits)).astype("int32")

    polarities = ["unipolar", "bipolar"]
    attrs = {"data_polarity": polarities[data_bipolar], "weight_polarity": polarities[weights_bipolar]}
    assert_computes(
        lambda data, weights: ops.bitserial_dense(
            data, weights, data_bits=data_bits, weight_bits=weight_bits, **attrs
        ),
        worth(data, data_bits, data_bipolar) @ worth(weights, weight_bits, weights_bipolar).T,
        data,
        weights,
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: x + np.ones(4, "f4"), r"add: cannot broadcast float32 \[2, 3\] with float32 \[4\]"),
        (lambda x: x * np.ones(3), "not float32 and float64"),
        (lambda x: ops.cast(x, dtype="uint8") + 300, "300 does not fit uint8"),
        (lambda x: ops.cast(x, dtype="int32") * 0.5, r"0\.5 does not fit int32"),
        (lambda x: x @ x, "cannot multiply 2x3 by 2x3"),
        (lambda x: ops.reduce_sum(x, axes=2), "no axis 2 in a tensor of rank 2"),
        (lambda x: ops.reduce_sum(x, axis=0), "unexpected keyword argument 'axis'"),
        (lambda x: ops.reshape(x, shape=(4, -1), name="flat"), r'reshape "flat": cannot make \[4, 1\]'),
        (lambda x: ops.softmax(x, beta="hot"), "beta must be float, not 'hot'"),
        (lambda x: ops.conv2d(x, x), "takes data of rank 4"),
        (lambda x: x[5], "cannot index"),
        (lambda x: x[[0, 1]], r"use ops\.gather"),
        (lambda x: x + ops.Builder().input("y", ()), "all of one Builder"),
        (lambda x: x if x > 0 else -x, r"use ops\.where"),
    ],
)
def test_mistakes_are_named_as_the_graph_is_built(build, message):
    with pytest.raises(GraphError, match=message):
        graph_of(build, sample(2, 3))


@pytest.mark.parametrize("rows", [8, 301])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_reductions_down_wide_columns(rows, dtype):
    x = sample(rows, 1111, dtype=dtype)
    expected = x.sum(0, "float64").astype("float32" if dtype == "float32" else "int32"), x.max(0)
    assert_computes(lambda x: (ops.reduce_sum(x, axes=0), ops.reduce_max(x, axes=0)), expected, x)
