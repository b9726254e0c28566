import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import byoc
from byoc import ops
from byoc.cpu import Cpu
from byoc.cpu.machine import INSTRUCTION_SETS, Machine, runs_here
from byoc.cpu.planning.records import TuningRecord, append_records, machine_name
from byoc.errors import GraphError
from byoc.passes import apply_passes
from tests.cpu.support import AnyCpu, check
from tests.support import Network, random_array, run_like_interpreter

DTYPES = st.sampled_from(["uint8", "int8", "uint8", "int8", "int16", "float32"])
CPUS = st.sampled_from(["native", "native", *INSTRUCTION_SETS])
CHANNELS = st.sampled_from([1, 2, 3, 7, 8, 9, 16, 17, 24, 33, 65])
SEEDS = st.integers(0, 999)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


IMAGES = st.tuples(st.integers(1, 2), st.integers(1, 12), st.integers(1, 15))
WINDOWS = st.fixed_dictionaries(
    {
        "size": pairs(1, 5) | st.sampled_from([1, 3]),
        "stride": pairs(1, 3),
        "dilation": st.just(1) | pairs(1, 3),
        "padding": st.sampled_from(["same", "valid"]) | st.tuples(pairs(0, 5), pairs(0, 5)),
        "activation": st.sampled_from(["none", "relu6"]),
    }
)


def check_layer(net, cpu, layer):
    try:
        graph = net.build(layer())
    except GraphError:
        assume(False)
    check(graph, cpu=cpu)


@settings(max_examples=30)
@given(DTYPES, CPUS, IMAGES, CHANNELS, CHANNELS, st.sampled_from([1, 1, 1, 3]), WINDOWS, SEEDS)
def test_convolutions_of_awkward_shapes(dtype, cpu, image, inputs, outputs, groups, window, seed):
    net = Network(dtype, seed, ties=seed % 3 == 0)
    check_layer(
        net,
        cpu,
        lambda: net.conv(net.data(*image, inputs * groups), outputs * groups, groups=groups, **window),
    )


@settings(max_examples=30)
@given(DTYPES, CPUS, IMAGES, CHANNELS, st.sampled_from([1, 1, 1, 2]), WINDOWS, SEEDS)
def test_depthwise_convolutions_of_awkward_shapes(dtype, cpu, image, channels, multiplier, window, seed):
    net = Network(dtype, seed, ties=seed % 3 == 0)
    check_layer(net, cpu, lambda: net.depthwise(net.data(*image, channels), multiplier=multiplier, **window))


@settings(max_examples=15)
@given(DTYPES, CPUS, st.integers(1, 20), CHANNELS, CHANNELS | st.just(1001), SEEDS)
def test_dense_layers_of_awkward_shapes(dtype, cpu, rows, inputs, outputs, seed):
    net = Network(dtype, seed, ties=seed % 2 == 0)
    check_layer(net, cpu, lambda: net.dense(net.data(rows, inputs), outputs))


@pytest.mark.parametrize(("cpu", "dtype"), [("native", "int8"), ("native", "uint8"), ("avx2", "int8")])
@pytest.mark.parametrize(
    ("size", "stride", "columns"),
    [(3, 1, 14), (3, 2, 7), (5, 1, 16), (5, 2, 24), ((1, 7), 1, 12), ((2, 3), 1, 9)],
)
def test_depthwise_windows_that_start_inside_a_word(tmp_path, cpu, dtype, size, stride, columns):
    net = Network(dtype)
    graph = net.build(net.depthwise(net.data(1, 11, columns, 40), size, stride=stride))
    methods = check_every_method(tmp_path, graph, cpu)
    assert "in a ring" in methods
    assert "in 2 rows" in methods


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    "window",
    [
        {"size": 7, "padding": ((5, 1), (0, 6))},
        {"size": 3, "dilation": (3, 2)},
        {"size": (5, 2), "stride": (3, 2), "padding": "valid"},
        {"size": (2, 4), "stride": (1, 5), "dilation": (1, 2)},
    ],
)
def test_a_ring_of_depthwise_words_starts_afresh_in_each_band_and_image(tmp_path, dtype, window):
    net = Network(dtype)
    graph = net.build(net.depthwise(net.data(2, 70, 45, 44), **window))
    assert "in a ring" in check_every_method(tmp_path, graph)


@pytest.mark.parametrize("cpu", ["avx2", "avx512", "avx512-vnni"])
def test_a_wide_depthwise_window_takes_scratch_memory_for_a_few_columns_only(cpu):
    def scratch_bytes(columns):
        net = Network("int8")
        graph = apply_passes(net.build(net.depthwise(net.data(1, 256, columns, 64), (1, 7))))
        return Cpu().generate(graph, Machine.named(cpu), {}).image.scratch_bytes

    assert scratch_bytes(1024) <= scratch_bytes(256) < 33 * 256 * 64


def test_a_much_dilated_depthwise_window_on_a_small_image_takes_little_scratch_memory():
    net = Network("int8")
    graph = apply_passes(net.build(net.depthwise(net.data(1, 20, 20, 64), (3, 5), dilation=500)))
    assert Cpu().generate(graph, Cpu().machine, {}).image.scratch_bytes < 2 * graph.inputs[0].type.size


def test_depthwise_products_that_are_all_negative_zero_add_up_to_zero():
    builder = ops.Builder()
    graph = builder.build(
        ops.depthwise_conv2d(builder.input("x", (1, 2, 2, 8), "float32"), np.ones((1, 1, 1, 8), "float32"))
    )
    (result,) = byoc.compile(graph, "cpu").run(np.full((1, 2, 2, 8), -0.0, "float32"))
    assert not np.signbit(result).any()


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("size", [3, (1, 5)])
def test_depthwise_padding_around_data_that_is_a_mirrored_view(dtype, size):
    net = Network(dtype)
    check(net.build(net.depthwise(net.data(2, 5, 8, 50)[::-1, ::-1, ::-1, 7:40], size)))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_weights_that_arrive_at_run_time(dtype):
    builder = ops.Builder()
    kind = "int8" if dtype == "int16" else dtype
    zero_points = {} if dtype == "float32" else {"data_zero_point": 7, "weight_zero_point": 101}
    image = builder.input("image", (2, 5, 6, 6), dtype)
    matrix = builder.input("matrix", (19, 6), kind)
    check(
        builder.build(
            ops.conv2d(image, builder.input("filters", (10, 2, 3, 3), kind), padding="same", **zero_points),
            ops.depthwise_conv2d(image, builder.input("planes", (1, 3, 3, 12), kind), **zero_points),
            ops.dense(image, matrix, **zero_points),
            ops.dense(builder.input("vector", (6,), dtype), matrix, **zero_points),
        )
    )


@pytest.mark.parametrize("cpu", ["native", "avx512-vnni", "neon-dot"])
@pytest.mark.parametrize("spread", [4, 12, 30])
def test_sums_stay_exact_when_small_weights_have_outliers_and_data_is_extreme(cpu, spread):
    rng = np.random.default_rng(spread)
    weights = np.clip(rng.normal(160, spread, (48, 256)), 0, 255).astype(np.uint8)
    weights[rng.integers(0, 48, 12), rng.integers(0, 256, 12)] = [0, 255] * 6
    weights[5, :16], weights[6, :16], weights[:, 64:96] = 0, 255, 160
    # Each row of data drives one channel's sums as far as they can go, up or down.
    data = np.concatenate([255 * (weights > 160), 255 * (weights < 160), random_array(rng, "u1", (4, 256))])
    builder = ops.Builder()
    sums = ops.dense(
        builder.input("data", data.shape, "uint8"), weights, data_zero_point=3, weight_zero_point=160
    )
    check(builder.build(sums), [data.astype(np.uint8)], cpu)


def test_weights_that_are_all_zero():
    builder = ops.Builder()
    check(builder.build(ops.dense(builder.input("data", (9, 40), "int8"), np.zeros((20, 40), np.int8))))


@pytest.mark.parametrize("cpu", INSTRUCTION_SETS)
def test_a_network_on_each_instruction_set(cpu):
    check(Network("uint8").small_mobilenet(), cpu=cpu)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_layers_of_many_bands_on_three_threads(dtype):
    net = Network(dtype)
    check(net.build(net.conv(net.depthwise(net.conv(net.data(1, 131, 97, 3), 40, 3)), 20)), threads=3)


@settings(max_examples=30)
@given(
    st.sampled_from(["float32", "float32", "float32", "int32", "int64"]),
    st.sampled_from([((), ()), ((), ()), ((3,), ()), ((), (2,)), ((2, 3), (2, 3)), ((2, 1), (3,))]),
    st.tuples(CHANNELS, CHANNELS | st.just(0), CHANNELS),
    st.tuples(st.booleans(), st.booleans()),
    st.booleans(),
)
def test_matrix_products(dtype, batches, sizes, transposed, constant):
    shapes = [(*batches[n], *sizes[n : n + 2][:: -1 if transposed[n] else 1]) for n in (0, 1)]
    builder = ops.Builder()
    left = builder.input("left", shapes[0], dtype)
    right = random_array(np.random.default_rng(1), dtype, shapes[1])
    right = right if constant else builder.input("right", shapes[1], dtype)
    product = ops.matmul(left, right, transpose_left=transposed[0], transpose_right=transposed[1])
    check(builder.build(ops.add(product, builder.input("more", product.shape, dtype))), passes=())


def check_every_method(folder, graph, cpu="native", inputs=None):
    """Run a graph of one convolution with the best schedule of each step and method, and name those."""
    machine = AnyCpu(cpu=cpu).machine
    ((name, workload),) = Cpu().generate(apply_passes(graph), machine, {}).workloads.items()
    best_of_each = {each.dot: each for each in reversed(workload.candidates)}
    for number, schedule in enumerate(best_of_each.values()):
        append_records(path := folder / str(number), [TuningRecord(machine_name(machine), name, schedule, 1)])
        run_like_interpreter(graph, AnyCpu(cpu=cpu, records=path, checked_memory=True, threads=3), inputs)
    return " ".join(best_of_each)


@pytest.mark.parametrize("cpu", ["native", "portable"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "float32"])
@pytest.mark.parametrize(("shape", "padding"), [((2, 7, 9, 33), "same"), ((1, 12, 10, 48), ((0, 3), (2, 0)))])
def test_every_step_and_method_gives_the_same_sums(tmp_path, cpu, dtype, shape, padding):
    net = Network(dtype)
    methods = check_every_method(tmp_path, net.build(net.conv(net.data(*shape), 21, 3, padding=padding)), cpu)
    assert "winograd" in methods
    assert ("4x4" in methods) == (dtype != "float32")


@settings(max_examples=12)
@given(
    st.sampled_from(["uint8", "int8", "float32"]),
    st.sampled_from(["native", "avx2", "neon", "portable"]),
    st.tuples(st.integers(1, 2), st.integers(3, 12), st.integers(3, 15)),
    CHANNELS,
    CHANNELS,
    st.sampled_from(["same", "valid"]) | st.tuples(pairs(0, 5), pairs(0, 5)),
)
def test_winograd_with_a_stride_of_two(tmp_path_factory, dtype, cpu, image, inputs, outputs, padding):
    net = Network(dtype)
    graph = net.build(net.conv(net.data(*image, inputs), outputs, 3, stride=2, padding=padding))
    assert "winograd stride 2" in check_every_method(tmp_path_factory.mktemp("records"), graph, cpu)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("sliced", [False, True])
def test_winograd_on_data_that_outgrows_the_cache(tmp_path, stride, sliced):
    net = Network("float32")
    data = net.data(2, 47, 50, 20)
    graph = net.build(net.conv(data[..., :19] if sliced else data, 19, 3, stride=stride))
    assert "winograd" in check_every_method(tmp_path, graph)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("where", "weight", "scale"),
    [
        (np.s_[:, 2, 2, 0], 1e4, 1),
        (np.s_[3, 2, 2], 1e4, 1),
        (np.s_[0, ::2, ::2, 0], 1e38, 1e-3),
        (np.s_[0], 1e38, 1e-3),
        (np.s_[0, 0, 0, 0], np.nan, 1),
    ],
)
def test_large_float_weights_stay_out_of_the_results_where_they_meet_zeros(stride, where, weight, scale):
    rng, builder = np.random.default_rng(0), ops.Builder()
    data = np.float32(np.maximum(rng.normal(0, scale, (1, 40, 40, 32)), 0))
    weights = np.float32(rng.normal(0, 0.05, (32, 3, 3, 32)))
    weights[where] = weight
    image = builder.input("data", data.shape, "float32")
    graph = builder.build(ops.conv2d(image, weights, stride=stride, padding="same"))
    got, expected = byoc.compile(graph, AnyCpu(cpu="avx2")).run(data), byoc.interpret(graph, data)
    np.testing.assert_allclose(got[0], expected[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("stride", [(1, 2), (2, 1), 3])
def test_winograd_is_not_offered_for_other_strides(tmp_path, stride):
    net = Network("float32")
    graph = net.build(net.conv(net.data(1, 9, 9, 8), 16, 3, stride=stride))
    assert "winograd" not in check_every_method(tmp_path, graph)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("size", "inputs", "groups"), [(1, 96, 1), (1, 10, 1), (3, 6, 1), (2, 12, 2), (3, 7, 1), (3, 6, 2)]
)
def test_flipped_words_stay_exact_on_extreme_data(tmp_path, dtype, size, inputs, groups):
    shape = (20, size, size, inputs // groups)
    weights = np.clip(np.random.default_rng(0).normal(0, 45, shape), -128, 127).astype(np.int8)
    # Each image drives one channel's sums as far as they can go, up or down.
    signs = np.tile(np.concatenate([weights > 0, weights < 0]), (1, 2, 3, groups))
    data, builder = np.where(signs, np.iinfo(dtype).max, np.iinfo(dtype).min).astype(dtype), ops.Builder()
    sums = ops.conv2d(builder.input("data", data.shape, dtype), weights, padding="same", data_zero_point=9)
    methods = check_every_method(tmp_path, builder.build(sums), "avx2", [data])
    assert ("flipped" in methods) == (runs_here(INSTRUCTION_SETS["avx2"]) and shape[3] % 2 == 0)


@pytest.mark.parametrize(("dtype", "outputs"), [("int8", 24), ("uint8", 3), ("float32", 8), ("float32", 1)])
@pytest.mark.parametrize("cpu", ["avx512-vnni", "avx2"])
def test_lanes_are_folded_for_few_channels(tmp_path, cpu, dtype, outputs):
    net = Network(dtype)
    graph = net.build(net.conv(net.data(1, 5, 7, 20), outputs // (1 + (cpu == "avx2")) or 1, 2))
    assert "/2" in check_every_method(tmp_path, graph, cpu)


@pytest.mark.parametrize(
    ("channels", "weight", "methods"),
    [(114, 128, 2), (115, 128, 1), (2, 227, 2), (2, 228, 1), (1024, 255, 0)],
)
def test_winograd_is_used_only_as_far_as_its_numbers_fit(tmp_path, channels, weight, methods):
    builder = ops.Builder()
    data = builder.input("data", (1, 6, 6, channels), "uint8")
    graph = builder.build(ops.conv2d(data, np.full((16, 3, 3, channels), weight, np.uint8)))
    names = check_every_method(tmp_path, graph, "portable", [np.full(data.shape, 255, np.uint8)])
    assert names.count("winograd") == methods
