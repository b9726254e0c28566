"""A seeded random use of every TFLite operator: a function of a `Case` that gives the results."""

import math

import numpy as np

from byoc import ops
from byoc.ir import Quantization
from byoc.ops import layers
from byoc.tflite.operators import DETECTION, ROWS
from tests.support import Network, random_array

CASES = {}


class Case(Network):
    """A network that keeps an array for each of its inputs."""

    def __init__(self, dtype, seed):
        super().__init__(dtype, seed, ties=seed % 3 == 1)
        self.arrays = []

    def given(self, array, quant=None):
        self.arrays.append(np.asarray(array))
        return self.input(f"input{len(self.arrays)}", array.shape, array.dtype, quant)

    def data(self, *shape, like=None, positive=False, name=None):
        quant = like.type.quant if like is not None else self.quant()
        array = random_array(self.rng, self.dtype, shape)
        if self.dtype.itemsize > 2 and self.dtype.kind == "i":
            array = self.rng.integers(-50, 50, shape, self.dtype)
        if positive:
            zero = quant.zero_point if quant else 0
            array = np.where(array > zero, array, zero + 1).astype(self.dtype)
        return self.given(array * 3 if self.dtype.kind == "f" else array, quant)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def numbers(self, count, low, high):
        return tuple(self.number(low, high) for _ in range(count))

    def flag(self):
        return self.pick(False, True)

    def activation(self):
        return self.pick("none", "none", "relu", "relu6", "relu_n1_to_1")

    def tensor(self, rank=None, **options):
        return self.data(*self.numbers(rank or self.number(1, 4), 2, 7), **options)

    def axis(self, data):
        return self.number(-data.type.rank, data.type.rank - 1)

    def indices(self, extent, *shape):
        return self.given(self.rng.integers(0, extent, shape, self.pick(np.int32, np.int64)))

    def pair(self, same_scale=False, positive=False):
        left, right = self.pick(*[((2, 9, 7, 19), other) for other in [(2, 9, 7, 19), (19,), (9, 1, 1), ()]])[
            :: self.pick(1, -1)
        ]
        first = self.data(*left)
        return first, self.data(*right, like=first if same_scale else None, positive=positive)

    def about(self, greatest):
        """A scale for results up to about this size."""
        return self.quant(greatest / (32768 if self.dtype == np.int16 else 128))

    def window(self):
        return {
            "stride": self.numbers(2, 1, 3),
            "padding": self.pick("same", "valid"),
            "activation": self.activation(),
        }


def build(code, dtype, seed):
    """A graph of one operator, and its inputs."""
    net = Case(dtype, seed)
    results = CASES[code](net, ROWS[code].op)
    return net.build(*(results if isinstance(results, tuple) else [results])), net.arrays


def case(*codes):
    def register(function):
        CASES.update(dict.fromkeys(codes, function))
        return function

    return register


def every_value(net, positive=False):
    if net.dtype.itemsize > 2:
        return net.data(999, positive=positive)
    quant, limits = net.quant(net.pick(1, 1, 0.3, 4) * net.about(6).scale), np.iinfo(net.dtype)
    return net.given(
        np.arange(quant.zero_point if positive else limits.min, limits.max + 1).astype(net.dtype), quant
    )


@case("ABS", "ELU", "EXP", "HARD_SWISH", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
def function(net, op):
    data = every_value(net)
    return op(data, output=net.pick(data.type.quant, net.about(5), net.about(9)))


@case("LOG", "SQRT", "RSQRT")
def function_of_positives(net, op):
    return op(every_value(net, positive=True), output=net.about(3))


@case("LOGISTIC")
def logistic(net, op):
    return op(every_value(net), output=net.probability())


@case("TANH")
def tanh(net, op):
    scales = {"uint8": Quantization(2**-7, 128), "int8": Quantization(2**-7), "int16": Quantization(2**-15)}
    return op(every_value(net), output=scales.get(net.dtype.name))


@case("LEAKY_RELU")
def leaky_relu(net, op):
    return op(every_value(net), alpha=net.pick(0.1, 0.25, 0.3, 0.0, 1.5, -0.5), output=net.about(6))


@case("GELU")
def gelu(net, op):
    return op(every_value(net), approximate=net.flag(), output=net.about(6))


@case("CEIL", "FLOOR", "ROUND")
def rounding(net, op):
    return op(net.given(np.arange(-20, 20, dtype=np.float32) / 4))


@case("NEG", "SQUARE", "LOGICAL_NOT", "LOG_SOFTMAX", "DEQUANTIZE")
def plain_function(net, op):
    return op(net.tensor())


@case("L2_NORMALIZATION")
def l2_normalize(net, op):
    data = net.data(300, net.pick(1, 2, 7, 128))
    if data.type.quant:
        net.arrays[0][:100] = data.quant.zero_point + net.rng.integers(-1, 2, (100, data.shape[1]))
    return op(data, output=data.type.quant and Quantization(1 / 128, np.iinfo(net.dtype).min + 128))


@case("CAST")
def cast(net, op):
    data = net.given((net.rng.random(50) * 100).astype(net.dtype))
    return tuple(op(data, dtype=dtype) for dtype in ("float32", "uint8", "int16", "int32", "int64", "bool"))


@case("QUANTIZE")
def quantize(net, op):
    data = net.data(999)
    if net.dtype == np.int32:
        data = net.given(net.rng.integers(-(2**20), 2**20, 999, np.int32), Quantization(net.scale(1e-5)))
    kinds = {"uint8": ["uint8", "int8"], "int16": ["int8", "int16"], "int32": ["int8", "int16"]}
    dtypes = kinds.get(net.dtype.name, ["uint8", "int8", "int16"])
    return tuple(op(data, dtype=dtype, output=net.quant(dtype=dtype)) for dtype in dtypes)


@case("ADD", "SUB")
def add(net, op):
    left, right = net.pair()
    if net.dtype == np.int16 and net.ties:
        left, right = (
            net.given(net.arrays[0], Quantization(2.0**-exponent)) for exponent in net.pick((9, 11), (12, 9))
        )
        return op(left, right, activation=net.activation(), by_shifts=net.flag(), output=Quantization(2**-9))
    return op(left, right, activation=net.activation(), by_shifts=True, output=net.about(10))


@case("MUL")
def multiply(net, op):
    return op(*net.pair(), activation=net.activation(), output=net.about(20))


@case("DIV")
def divide(net, op):
    left, right = net.pair()
    # LiteRT's quantized kernel shifts past 31 bits for a small dividend, which gives junk.
    for at, (operand, least) in enumerate([(left, 17), (right, 1)]):
        zero, array = operand.quant.zero_point if operand.type.quant else 0, net.arrays[at]
        net.arrays[at] = np.where(abs(array - float(zero)) < least, zero + least, array).astype(net.dtype)
    return op(left, right, activation=net.activation(), output=net.about(net.pick(1, 8)))


@case("SQUARED_DIFFERENCE")
def squared_difference(net, op):
    return op(*net.pair(), output=net.about(100))


@case("PRELU")
def prelu(net, op):
    shape, dtype = net.pick((1, 1, 19), (9, 7, 19), (1,)), "int8" if net.dtype == np.int16 else net.dtype
    slopes = net.constant(random_array(net.rng, dtype, shape), net.quant(0.01, dtype))
    return op(net.data(2, 9, 7, 19), slopes, output=net.about(10))


@case("MAXIMUM", "MINIMUM")
def extreme(net, op):
    left, right = net.pair(same_scale=True)
    return op(left, right, output=left.type.quant)


@case("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "LOGICAL_AND", "LOGICAL_OR")
def comparison(net, op):
    return op(*net.pair(same_scale=net.flag()))


@case("FLOOR_DIV", "FLOOR_MOD")
def floor_division(net, op):
    return op(net.data(9, 7), net.given(net.rng.choice([-7, -2, 1, 3, 8], 7).astype(net.dtype), net.quant()))


@case("POW")
def power(net, op):
    return op(net.data(9, 7, positive=True), net.given(net.rng.uniform(-2, 3, 7).astype(net.dtype)))


@case("ADD_N")
def add_n(net, op):
    return op(*(net.data(3, 5) for _ in range(net.number(2, 4))))


@case("SELECT", "SELECT_V2")
def select(net, op):
    shape = net.pick((4, 5, 6), (4,) if op is layers.select_rows else (5, 1))
    condition, chosen = net.given(net.rng.random(shape) < 0.5), net.data(4, 5, 6)
    return op(condition, chosen, net.data(4, 5, 6, like=chosen), output=chosen.type.quant)


@case("CONV_2D")
def convolution(net, _):
    groups = 1 if net.dtype == np.uint8 else net.number(1, 3)
    data = net.data(2, 9, 11, groups * net.number(1, 5))
    size, dilation = net.numbers(2, 1, 3), net.numbers(2, 1, 2)
    return net.conv(data, groups * net.number(1, 9), size, groups=groups, dilation=dilation, **net.window())


@case("DEPTHWISE_CONV_2D")
def depthwise(net, _):
    return net.depthwise(
        net.data(2, 9, 11, 5), net.numbers(2, 1, 3), multiplier=net.number(1, 2), **net.window()
    )


@case("FULLY_CONNECTED")
def fully_connected(net, _):
    return net.dense(net.data(30, 17), 33, bias=net.flag(), activation=net.activation())


@case("TRANSPOSE_CONV")
def transposed_convolution(net, _):
    data, size, window = net.data(2, *net.numbers(2, 1, 6), 5), net.numbers(2, 1, 5), net.window()
    sides = (
        (extent - 1) * stride + (1 if window["padding"] == "same" else taps) + net.number(0, stride - 1)
        for extent, stride, taps in zip(data.shape[1:3], window["stride"], size, strict=True)
    )
    return net.transposed(data, (2, *sides, 7), size, bias=net.flag(), **window)


@case("BATCH_MATMUL")
def batch_matmul(net, op):
    flips = {"transpose_left": net.flag(), "transpose_right": net.flag()}
    left = net.data(*net.pick((), (2, 3), (2, 1)), *(21, 9)[:: -1 if flips["transpose_left"] else 1])
    right = net.data(*net.pick((), (1,), (3,)), *(9, 17)[:: -1 if flips["transpose_right"] else 1])
    if net.flag():
        right = net.constant(net.arrays[-1], right.type.quant)
    return op(left, right, output=net.about(100), **flips)


@case("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool(net, op):
    return op(net.data(2, 9, 7, 5), size=net.numbers(2, 1, 4), **net.window())


def reduced(net, data):
    return {"axes": [net.axis(data) for _ in range(net.number(1, 2))], "keepdims": net.flag()}


@case("MEAN", "SUM")
def summed(net, op):
    data = net.tensor(4)
    return op(data, **reduced(net, data), output=net.pick(data.type.quant, net.about(4), net.about(20)))


@case("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")
def reduction(net, op):
    data = net.tensor()
    return op(data, **reduced(net, data))


@case("REDUCE_PROD")
def product(net, op):
    return op(net.data(3, 2, 30, 2), axes=net.pick(0, 1, (1, 3)), keepdims=net.flag(), output=net.about(60))


@case("ARG_MAX", "ARG_MIN")
def position(net, op):
    data = net.tensor()
    return op(data, axis=net.axis(data), dtype=net.pick("int32", "int64"))


@case("SOFTMAX")
def softmax(net, _):
    return net.softmax(net.data(20, net.pick(1, 2, 10, 200)), beta=net.pick(1.0, 0.7, 2.0))


@case("TOPK_V2")
def top_k(net, op):
    return op(net.data(*net.pick((), (2, 3)), 60), count=net.number(1, 60))


@case("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(net, op):
    mode = net.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    return op(net.data(2, *net.numbers(2, 1, 12), net.pick(1, 3, 21)), size=net.numbers(2, 1, 30), **mode)


@case("CONCATENATION")
def concatenate(net, op):
    first = net.tensor()
    axis, like = net.axis(first), None if net.dtype == np.uint8 else first
    shapes = (np.where(np.arange(first.type.rank) == axis % first.type.rank, n, first.shape) for n in (1, 40))
    return op(first, *(net.data(*shape, like=like) for shape in shapes), axis=axis, output=first.type.quant)


@case("PACK")
def pack(net, op):
    first = net.tensor(3)
    return op(first, net.data(*first.shape, like=first), first, axis=net.number(-4, 3))


@case("UNPACK")
def unpack(net, op):
    data = net.tensor()
    return op(data, axis=(axis := net.axis(data)), count=data.shape[axis])


@case("SPLIT")
def split(net, op):
    return op(net.data(6, 12, 6), axis=net.number(-3, 2), count=net.number(1, 3))


@case("SPLIT_V")
def split_sizes(net, op):
    return op(net.data(6, 6, 6), axis=net.number(-3, 2), sizes=net.pick((1, -1, 2), (4, 2), (6,)))


@case("PAD", "PADV2", "MIRROR_PAD")
def pad(net, op):
    data = net.tensor()
    mode = net.pick("reflect", "symmetric")
    widths = [net.numbers(2, 0, extent - (mode == "reflect")) for extent in data.shape]
    return op(data, widths=widths, **{ops.pad: {"value": 1}, layers.mirror_pad: {"mode": mode}}.get(op, {}))


@case("SLICE")
def slice_box(net, op):
    data = net.tensor()
    starts = [net.number(0, extent - 1) for extent in data.shape]
    sizes = [net.pick(-1, net.number(1, extent - at)) for extent, at in zip(data.shape, starts, strict=True)]
    return op(data, starts=starts, sizes=sizes)


@case("STRIDED_SLICE")
def strided_slice(net, op):
    strides = [net.pick(1, 1, 2, -1, -3) for _ in range(3)]
    begin, end = zip(
        *((net.pick(0, 1, -5), net.pick(-1, 4, 99))[:: 1 if s > 0 else -1] for s in strides), strict=True
    )
    masks = {"begin_mask": net.number(0, 7), "end_mask": net.number(0, 7)}
    if special := net.pick(None, "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"):
        masks[special] = 1 << (at := net.number(0, 2))
        if special == "shrink_axis_mask":
            strides[at], begin = 1, (*begin[:at], net.number(-3, 3), *begin[at + 1 :])
    return op(net.data(6, 7, 6, 7), begin=begin, end=end, strides=strides, **masks)


@case("TRANSPOSE")
def transpose(net, op):
    data = net.tensor()
    return op(data, axes=net.rng.permutation(data.type.rank))


@case("REVERSE_V2")
def reverse(net, op):
    return op(net.tensor(4), axes=net.pick((0,), (-1,), (1, 2)))


@case("RESHAPE")
def reshape(net, op):
    return op(net.data(4, 6), shape=net.pick((-1,), (2, -1, 3)))


@case("SQUEEZE")
def squeeze(net, op):
    return op(net.data(1, 4, 1, 6), axes=net.pick((), (0,), (-2, 0)))


@case("EXPAND_DIMS")
def expand_dims(net, op):
    return op(net.tensor(2), axis=net.number(-3, 2))


@case("TILE")
def tile(net, op):
    data = net.tensor()
    return op(data, repeats=net.numbers(data.type.rank, 1, 3))


@case("BROADCAST_TO")
def broadcast(net, op):
    return op(net.data(*net.pick((4,), (3, 1), ())), shape=(2, 3, 4))


@case("FILL")
def fill(net, op):
    return op(net.data(), shape=net.numbers(2, 1, 5))


@case("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def blocks(net, op):
    return op(net.data(2, 6, 12, 36), block=net.number(1, 3))


@case("SPACE_TO_BATCH_ND")
def space_to_batch(net, op):
    rank = net.number(1, 2)
    return op(net.data(2, *[9] * rank, 3), blocks=net.numbers(rank, 2, 4), widths=[(1, 2), (3, 0)][:rank])


@case("BATCH_TO_SPACE_ND")
def batch_to_space(net, op):
    sizes = net.numbers(rank := net.number(1, 2), 2, 3)
    return op(net.data(2 * math.prod(sizes), *[4] * rank, 3), blocks=sizes, crops=[(1, 2), (0, 1)][:rank])


@case("GATHER")
def gather(net, op):
    data, shared = net.tensor(4), net.number(0, 2)
    axis = net.number(shared, 3)
    indices = net.indices(data.shape[axis], *data.shape[:shared], *net.pick((5,), (2, 3)))
    return op(data, indices, axis=net.pick(axis, axis - 4), batch_dims=shared)


@case("GATHER_ND")
def gather_nd(net, op):
    return op(net.tensor(3), net.indices(2, *net.pick((), (5,), (2, 3)), net.number(1, 3)))


@case("EMBEDDING_LOOKUP")
def embedding(net, op):
    indices = net.given(net.rng.integers(0, 9, 5, np.int32))
    if net.dtype == np.float32 or net.flag():
        return op(net.data(9, 4), indices, dtype=net.dtype)
    quant = Quantization(net.scale(0.1, net.pick(1, 9)), axis=0)
    return op(net.constant(random_array(net.rng, "int8", (9, 4)), quant), indices, dtype="float32")


def symmetric(net, dtype, reach, *shape):
    """Weights of about this size. Integers have one scale."""
    if np.dtype(dtype).kind == "f":
        return net.constant(net.rng.uniform(-reach, reach, shape).astype(dtype))
    greatest = np.iinfo(dtype).max
    values = net.rng.integers(-greatest, greatest, shape, dtype, endpoint=True)
    return net.constant(values, Quantization(net.scale(reach / greatest)))


def bias_of(net, count):
    if net.dtype == np.float32:
        return symmetric(net, net.dtype, 1, count)
    return net.constant(net.rng.integers(-3000, 3000, count, np.int32))


def zero_state(net, name, dtype, quant, *shape):
    if net.dtype == np.float32:
        return net.state(name, np.zeros(shape, np.float32))
    return net.state(name, np.full(shape, quant.zero_point, dtype), quant)


def with_state(net, op, data, states, *tensors, **attrs):
    result, *updates = op(data, *states, *tensors, **attrs)
    for state, update in zip(states, updates, strict=True):
        net.update(state, update)
    return result


@case("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(net, op, weight_type=None):
    is_float, weight_type = net.dtype == np.float32, weight_type or net.dtype
    batch, steps, features, cells = net.number(1, 3), net.number(1, 3), net.number(3, 20), net.number(5, 20)
    coupled, peepholes, projects, normalizes, time_major = (net.flag() for _ in range(5))
    width = net.number(3, 9) if projects and (is_float or not peepholes) else cells
    tensors = {}
    for gate in ("input", "forget", "cell", "output")[coupled:]:
        tensors[f"input_to_{gate}"] = symmetric(net, weight_type, 0.3, cells, features)
        tensors[f"hidden_to_{gate}"] = symmetric(net, weight_type, 0.5, cells, width)
        tensors[f"{gate}_bias"] = bias_of(net, cells)
        if peepholes and gate != "cell":
            tensors[f"cell_to_{gate}"] = symmetric(net, weight_type if is_float else "int16", 0.5, cells)
        if normalizes:
            tensors[f"{gate}_norm"] = symmetric(net, "float32" if is_float else "int16", 2, cells)
    if projects:
        tensors["projection"] = symmetric(net, weight_type, 0.5, width, cells)
        if net.flag():
            tensors["projection_bias"] = bias_of(net, width)
    hidden, cell = net.quant(0.01), Quantization(2.0 ** net.number(-15, -9))
    gates = [Quantization(net.scale(net.pick(1e-4, 1e-3))) if normalizes else None for _ in range(4)]
    return with_state(
        net,
        op,
        net.data(*((steps, batch) if time_major else (batch, steps)), features),
        [
            zero_state(net, "hidden", "int8", hidden, batch, width),
            zero_state(net, "cell", "int16", cell, batch, cells),
        ],
        *tensors.values(),
        roles=tuple(tensors),
        activation=net.pick("tanh", "tanh", "relu6") if is_float else "tanh",
        cell_clip=net.pick(0.0, 0.7, 10.0),
        projection_clip=net.pick(0.0, 0.5),
        time_major=time_major,
        asymmetric=net.flag(),
        inner=() if is_float else (*gates, net.quant(0.01) if projects else hidden),
        output=hidden,
    )


@case("SVDF")
def svdf(net, op, weight_type=None):
    is_float, weight_type = net.dtype == np.float32, weight_type or net.dtype
    batch, rank, units, features, memory = net.numbers(2, 1, 3) + net.numbers(3, 1, 9)
    return with_state(
        net,
        op,
        net.data(batch, features),
        [zero_state(net, "memory", "int16", Quantization(net.scale(0.01)), batch, rank * units * memory)],
        symmetric(net, weight_type, 0.5, rank * units, features),
        symmetric(net, weight_type if is_float else "int16", 0.5, rank * units, memory),
        bias_of(net, units) if net.flag() else None,
        rank=rank,
        activation=net.activation() if is_float else "relu",
        asymmetric=net.flag(),
        output=net.quant(0.03),
    )


@case(DETECTION)
def detection(net, op):
    classes, per_class = net.number(1, 4), net.flag()
    corners = net.rng.uniform(0.1, 0.9, (60, 4))
    if net.dtype == np.float32:
        anchors = net.constant(corners.astype(np.float32))
    else:
        anchors = net.constant((corners * 255).astype(np.uint8), Quantization(1 / 255))
    # Without `per_class`, LiteRT leaves unused places unwritten, and orders equal classes of a box at will.
    return op(
        net.data(1, 60, net.pick(4, 6)),
        net.given(random_array(net.rng, net.dtype, (1, 60, classes + net.flag())), net.probability()),
        anchors,
        scales=(10.0, 10.0, 5.0, 5.0),
        classes=classes,
        max_detections=net.number(1, 40 if per_class else 6),
        score_threshold=net.pick(0.3, 0.9) if per_class else -20.0,
        iou_threshold=0.4,
        classes_per_detection=1 if per_class or net.dtype != np.float32 else net.number(1, classes),
        detections_per_class=net.number(1, 20),
        per_class=per_class,
    )
