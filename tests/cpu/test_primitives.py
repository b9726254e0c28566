import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from byoc import ops
from byoc.cpu.planning.linear_add import linearize_adds
from byoc.ops import layers
from byoc.ops.rules import limits
from tests.cpu.support import check
from tests.support import Network, random_array

QUANTIZED = ["uint8", "int8", "int16"]
SHAPES = st.lists(st.sampled_from([1, 1, 2, 3, 5, 16, 33]), max_size=4).map(tuple)


@settings(max_examples=20)
@given(st.sampled_from([*QUANTIZED, "int32", "int64", "float32"]), SHAPES, st.randoms())
def test_add_and_clamp_broadcast(dtype, shape, random):
    builder = ops.Builder()
    left, right = (builder.input(name, [random.choice([n, n, 1]) for n in shape], dtype) for name in "ab")
    check(builder.build(ops.clamp(ops.add(ops.add(left, right), left), minimum=1, maximum=100)))


@settings(max_examples=25)
@given(st.sampled_from(["uint8", "int16", "int64", "float32"]), SHAPES, st.randoms(), st.booleans())
def test_sums_over_any_axes(dtype, shape, random, keepdims):
    builder = ops.Builder()
    axes = [axis for axis in range(len(shape)) if random.random() < 0.5]
    data, zero_point = builder.input("data", shape, dtype), 9 * (dtype in QUANTIZED)
    check(builder.build(ops.reduce_sum(data, axes=axes, keepdims=keepdims, zero_point=zero_point)))


@settings(max_examples=40)
@given(
    st.sampled_from(["int32", "int32", "int32", "uint8", "int16", "int64"]),
    st.sampled_from([*QUANTIZED, "int32"]),
    st.sampled_from([(), (1,), (3,), (6,), (37,)]),
    st.sampled_from([(-31, -1), (-9, -1), (-3, 0), (-2, 3), (-31, 30)]),
    st.integers(0, 999),
)
def test_requantize_on_ties_and_extremes(source, dtype, channels, shifts, seed):
    rng = np.random.default_rng(seed)
    data = random_array(rng, source, (300, *channels))
    data >>= rng.integers(16 * (source == "int64"), 8 * data.itemsize, data.shape).astype(source)
    if source != "int64":
        data[0], data[1] = limits(data.dtype)
    multiplier = rng.choice([0, 2**30, 2**30, 3 * 2**29, 2**31 - 1, *rng.integers(0, 2**31, 3)], channels)
    shift = rng.integers(shifts[0], min(shifts[1], 7 if source == "int64" else 30), channels, endpoint=True)
    zero_point = int(random_array(rng, "int16" if dtype == "int32" and seed % 4 else dtype, ()))
    builder = ops.Builder()
    result = ops.requantize(
        builder.input("data", data.shape, source),
        np.int32(multiplier),
        np.int32(shift),
        dtype=dtype,
        rounding="coarse" if source == "int64" else ["once", "twice"][seed % 2],
        input_zero_point=seed % 3,
        zero_point=zero_point,
        minimum=zero_point if seed % 5 < 2 else None,
    )
    check(builder.build(result), [data])


@pytest.mark.parametrize("seed", range(12))
def test_requantize_on_both_sides_of_every_step(seed):
    rng, dtype = np.random.default_rng(seed), ["int8", "uint8"][seed % 2]
    # Multipliers that end in zeros have ties, and the smallest factors have steps past 2**23.
    zeros = [0, 0, 10, 27][seed % 4]
    multiplier = np.int32(rng.integers(2**30, 2**31, 64) >> zeros << zeros)
    shift = np.int32(rng.integers(-14 if seed < 10 else -17, 0, 64))
    halves = np.arange(-256, 256)[:, None] + 0.5
    steps = np.round(halves * 2.0 ** (31 - shift) / multiplier)
    data = np.concatenate([*(steps + nudge for nudge in range(-2, 3)), [[-(2**31)] * 64, [2**31 - 1] * 64]])
    builder, zero_point = ops.Builder(), int(random_array(rng, dtype, ()))
    result = ops.requantize(
        builder.input("data", data.shape, "int32"),
        multiplier,
        shift,
        dtype=dtype,
        rounding="once" if seed % 5 == 0 else "twice",
        zero_point=zero_point,
        minimum=zero_point if seed % 3 == 0 else None,
    )
    check(builder.build(result), [np.int32(data)], cpu=["native", "avx2"][seed // 2 % 2])
    tenth = np.float32(1) / np.float32(10)
    assert float(tenth) > 0.1, "the caller's floats no longer round to nearest"


@pytest.mark.parametrize("cpu", ["native", "avx512", "avx2", "portable"])
@pytest.mark.parametrize(("dtype", "results"), [("int8", "uint8"), ("uint8", "int8"), ("int8", "float32")])
def test_tables_on_every_byte(cpu, dtype, results):
    builder, rng = ops.Builder(), np.random.default_rng(0)
    inputs = [rng.permutation(256).astype(dtype)[:size] for size in (256, 100, 20, 9, 3)]
    data = [builder.input(f"x{each.size}", each.shape, dtype) for each in inputs]
    check(builder.build(*(ops.lookup(each, random_array(rng, results, [256])) for each in data)), inputs, cpu)


@pytest.mark.parametrize("cpu", ["avx512", "avx2"])
def test_tables_that_are_flat_in_places(cpu):
    builder, rng = ops.Builder(), np.random.default_rng(0)
    data, tables = builder.input("x", [256], "int8"), []
    for low, high in [(0, 0), (0, 17), (100, 255), (127, 128), (40, 200), (250, 255)]:
        tables.append(random_array(rng, "int8", [256])[np.arange(256).clip(low, high)])
    check(builder.build(*(ops.lookup(data, each) for each in tables)), [np.arange(256).astype("int8")], cpu)


@pytest.mark.parametrize("ties", [False, True])
def test_int16_adds(ties):
    dtype = "int16"
    net = Network(dtype, ties=ties)
    left = net.data(300, 1)
    right = net.input("right", (1, 300), dtype, net.quant(left.quant.scale / 5))
    check(net.build(net.add(left, right)))


@settings(max_examples=20)
@given(
    st.sampled_from([*QUANTIZED, "float32"]),
    st.sampled_from([ops.max_pool, ops.average_pool]),
    st.sampled_from([1, 3, 17, 40]),
    st.tuples(st.integers(1, 6), st.integers(1, 6)),
    st.integers(1, 3),
    st.sampled_from(["same", "valid"]),
)
def test_pools(dtype, pool, channels, size, stride, padding):
    builder = ops.Builder()
    pooled = pool(
        builder.input("data", (2, 6, 7, channels), dtype), size=size, stride=stride, padding=padding
    )
    check(builder.build(ops.clamp(pooled, maximum=100)))


@pytest.mark.parametrize("classes", [1, 2, 13, 197, 5001])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "float32"])
def test_softmax(dtype, classes):
    net = Network(dtype)
    check(net.build(net.softmax(net.data(2, 9, classes), beta=0.7)))


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_quantize_rounds_ties_away_and_dequantize_follows(dtype):
    ties = np.arange(-300, 300, dtype=np.float32) / 2
    data = (
        np.concatenate([ties, np.nextafter(ties, 0), np.float32([np.nan, np.inf, -np.inf, 1e30, -4e4])]) / 4
    )
    builder = ops.Builder()
    steps = ops.quantize(builder.input("data", data.shape), dtype=dtype, scale=0.25, zero_point=5)
    check(builder.build(steps, ops.dequantize(steps, scale=0.3, zero_point=5)), [data])


def test_pad_and_reshape():
    net = Network("uint8")
    data = net.data(2, 3, 5)
    padded = layers.pad(data, widths=((0, 1), (2, 0), (1, 40)))
    check(net.build(ops.reshape(padded, shape=(-1,)), padded, ops.reshape(data, shape=(6, 5))))


def test_empty_tensors():
    builder = ops.Builder()
    empty = builder.input("empty", (3, 0))
    padded = ops.pad(empty, widths=((0, 0), (1, 1)), value=2.0)
    check(builder.build(ops.add(empty, empty), ops.reduce_sum(empty, axes=1), padded))


def test_nan_passes_through_clamps_and_pools():
    data = np.ones((1, 2, 4, 9), np.float32)
    data[0, 0, 0, 3] = data[0, 1, 3, 8] = np.nan
    builder = ops.Builder()
    image = builder.input("data", data.shape)
    check(builder.build(ops.clamp(image, minimum=0, maximum=6), ops.max_pool(image, size=2)), [data])


@pytest.mark.parametrize("channels", [2, 3, 7])
def test_constants_for_a_few_channels(channels):
    builder = ops.Builder()
    steps = np.arange(channels, dtype=np.float32)
    check(
        builder.build((builder.input("photo", (1, 9, 11, channels)) - steps) * (steps + 1).reshape(1, 1, -1))
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_byte_adds_on_every_pair_of_operands(dtype, seed):
    net = Network(dtype, seed, ties=seed == 5)
    left = net.data(256, 1)
    right = net.input("right", (1, 256), dtype, net.quant(left.quant.scale / (1 + seed)))
    every = np.arange(256).astype(dtype)
    program = check(
        net.build(net.add(left, right, activation=["none", "relu"][seed % 2])), [every[:, None], every[None]]
    )
    if seed == 0:
        assert [node.op.name for node in linearize_adds(program.graph).nodes] == ["linear_add"]


@pytest.mark.parametrize(
    ("dtype", "shape", "axes"),
    [("float32", (301, 1100), 0), ("int8", (2, 7, 3, 1031), (0, 1)), ("int32", (3, 5, 9, 300), (0, 2))],
)
def test_sums_down_wide_columns(dtype, shape, axes):
    builder = ops.Builder()
    data = builder.input("data", shape, dtype)
    check(builder.build(*(ops.reduce_sum(data, axes=axes, keepdims=keep) for keep in (False, True))))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_long_sums_of_extreme_bytes(dtype):
    builder, (least, greatest) = ops.Builder(), limits(np.dtype(dtype))
    data = builder.input("data", (300, 40), dtype)
    check(
        builder.build(ops.reduce_sum(data, axes=[0], zero_point=least)),
        [np.full(data.shape, greatest, dtype)],
    )


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_planes_become_a_few_channels(dtype):
    builder = ops.Builder()
    images = [builder.input(f"x{count}", (2, count, 3, 1 + count), dtype) for count in (2, 3, 5, 7)]
    check(builder.build(*(ops.transpose(each, axes=(0, 2, 3, 1)) for each in images)))


def test_long_rows_are_stored_at_any_alignment():
    builder = ops.Builder()
    data = builder.input("data", (257, 1027))
    check(builder.build(data + builder.input("row", (1027,)), -data))


@pytest.mark.parametrize("shape", [(1, 9, 11, 24), (1, 7, 7, 72), (1, 30, 31, 144), (2, 40, 3)])
def test_a_scale_for_each_channel_that_arrives_at_run_time(shape):
    net = Network("int8")
    data, gate = net.data(*shape), net.data(shape[-1])
    check(net.build(layers.multiply(data, gate, output=net.quant(0.2))))
