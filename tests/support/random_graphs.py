"""Random graphs of all the operators that the NPU takes, with branches, joins and several outputs."""

import math

import numpy as np

from byoc import ops
from byoc.ir import Quantization
from byoc.ops import layers
from tests.support.networks import Network, random_array

MOST_ELEMENTS = 12_000


class RandomGraph:
    """Each method in `KINDS` adds one operator, or a few, on a tensor of any rank."""

    def __init__(self, rng, lanes):
        self.rng, self.lanes = rng, lanes
        self.net = Network(rng.choice(["int8", "uint8"]), rng.integers(2**32), ties=rng.random() < 0.3)
        self.signed = self.net.dtype == np.int8
        self.tensors = []

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def channels(self):
        lanes = self.lanes
        return self.pick(1, 2, 3, 8, lanes // 2, lanes - 1, lanes, lanes + 1, int(self.rng.integers(1, 80)))

    def axis(self, data):
        return int(self.rng.integers(data.type.rank))

    def build(self, length, kinds=None):
        outer = [self.pick(1, 1, 2, 3, 7, 12) for _ in range(self.pick(0, 1, 2, 2, 2, 2, 3))]
        shape = [self.pick(1, 1, 1, 2)] * (len(outer) > 1) + outer + [self.channels()]
        while math.prod(shape) > MOST_ELEMENTS // 2:
            shape[int(np.argmax(shape))] //= 2
        self.tensors = [self.net.data(*shape)]
        for _ in range(length):
            data = self.pick(*self.tensors[-1:] * 4, self.pick(*self.tensors))
            grows = data.type.size <= MOST_ELEMENTS // 4
            kind = self.pick(*(kinds or KINDS + GROWING_KINDS * grows))
            self.tensors.append(getattr(self, kind)(data))
        made = [tensor for tensor in self.tensors[1:] if tensor is not self.tensors[0]]
        made = made or [self.function(self.tensors[0])]
        return self.net.build(*dict.fromkeys([made[-1], self.pick(*made), self.pick(*made)]))

    def image(self, data):
        """The tensor with four axes."""
        *batch, height, width, channels = (1, 1, 1, *data.shape)
        return (
            data
            if data.type.rank == 4
            else ops.reshape(data, shape=(math.prod(batch), height, width, channels))
        )

    def tensor(self, shape, quant=None):
        """An earlier tensor of this shape, a new input or a constant."""
        earlier = [
            each for each in self.tensors if each.shape == tuple(shape) and quant in (None, each.quant)
        ]
        quant = quant or self.net.quant()
        if earlier and self.rng.random() < 0.6:
            return self.pick(*earlier)
        if self.rng.random() < 0.5:
            return self.net.constant(random_array(self.rng, self.net.dtype, shape), quant)
        return self.net.input(f"other{self.rng.integers(2**32)}", shape, self.net.dtype, quant)

    def operand_for(self, data, quant=None):
        shape = [extent if self.rng.random() < 0.6 else 1 for extent in data.shape]
        if self.rng.random() < 0.2 and data.type.size < 500:
            shape = [
                self.pick(1, 3) if extent == 1 else own for extent, own in zip(data.shape, shape, strict=True)
            ]
        return self.tensor(self.pick(data.shape, shape, shape, shape[self.axis(data) :], ()), quant)

    def function(self, data):
        net = self.net
        if self.rng.random() < 0.3:
            gate = layers.logistic(data, output=net.probability())
            return layers.multiply(data, gate, output=net.quant(data.quant.scale))
        return self.pick(
            lambda: layers.hard_swish(data, output=net.quant(data.quant.scale)),
            lambda: layers.tanh(data, output=Quantization(2**-7, 128 * (not self.signed))),
            lambda: layers.gelu(data, output=net.quant(data.quant.scale)),
            lambda: layers.leaky_relu(data, alpha=0.2, output=net.quant(data.quant.scale)),
            lambda: layers.relu(data, output=net.quant(data.quant.scale)),
        )()

    def arithmetic(self, data):
        left, right = self.pick(lambda *pair: pair, lambda *pair: pair[::-1])(data, self.operand_for(data))
        scales = left.quant.scale, right.quant.scale
        options = [(layers.add, sum(scales)), (layers.subtract, sum(scales)), (layers.prelu, scales[0] * 2)]
        options += [(layers.multiply, math.prod(scales) * 60)] * 2
        options += [(layers.squared_difference, sum(scales) ** 2 * 60)] * self.signed
        layer, about = self.pick(*options)
        return layer(left, right, output=self.net.quant(about))

    def extreme(self, data):
        other = self.operand_for(data, data.quant)
        return self.pick(layers.maximum, layers.minimum)(data, other, output=data.quant)

    def reduction(self, data):
        axes = tuple(axis for axis in range(data.type.rank) if self.rng.random() < 0.5) or (self.axis(data),)
        attrs = {"axes": axes, "keepdims": len(axes) == data.type.rank or self.rng.random() < 0.5}
        spread = math.sqrt(math.prod(data.shape[axis] for axis in axes))
        return self.pick(
            lambda: self.net.mean(data, **attrs),
            lambda: self.net.mean(data, **attrs),
            lambda: layers.total(data, output=self.net.quant(data.quant.scale * spread * 2), **attrs),
            lambda: self.pick(ops.reduce_max, ops.reduce_min)(data, **attrs),
        )()

    def softmax(self, data):
        if data.shape[-1] > 300:
            data = data[..., :300]
        return self.net.softmax(data, beta=self.pick(0.05, 1.0, 1.0, 4.0) * 0.05 / data.quant.scale)

    def product(self, data):
        if not self.signed or data.type.rank < 2:
            return self.dense(data)
        *batch, rows, depth = data.shape
        transpose_left, transpose_right = (bool(each) for each in self.rng.random(2) < (0.2, 0.5))
        rows, depth = (depth, rows) if transpose_left else (rows, depth)
        columns = min(
            self.channels(), MOST_ELEMENTS * depth // data.type.size + 1, MOST_ELEMENTS // depth + 1
        )
        batch = [extent if self.rng.random() < 0.8 else 1 for extent in batch]
        other = self.tensor((*batch, *((columns, depth) if transpose_right else (depth, columns))))
        output = self.net.quant(data.quant.scale * other.quant.scale * 100 * math.sqrt(depth))
        return layers.batch_matmul(
            data, other, transpose_left=transpose_left, transpose_right=transpose_right, output=output
        )

    def outputs_for(self, data):
        return min(self.channels(), MOST_ELEMENTS * data.shape[-1] // data.type.size + 1)

    def dense(self, data):
        return self.net.dense(data, self.outputs_for(data), keep_dims=True)

    def convolution(self, data):
        size = self.pick(1, 3, 3) if data.shape[-1] < 200 else 1
        return self.net.conv(self.image(data), self.outputs_for(data), size, stride=self.pick(1, 1, 2))

    def depthwise(self, data):
        return self.net.depthwise(self.image(data), self.pick(3, 3, 5), stride=self.pick(1, 1, 2))

    def pool(self, data):
        size, stride = self.pick(3, 3, 5, (7, 9)), self.pick(1, 1, 2)
        pool = self.pick(layers.max_pool, layers.average_pool)
        return pool(self.image(data), size=size, stride=stride, padding="same")

    def depth_to_space(self, data):
        data, block = self.image(data), self.pick(2, 2, 3)
        channels = data.shape[3] // block**2 * block**2
        return layers.depth_to_space(data[..., :channels], block=block) if channels else data

    def excite(self, data):
        data = self.image(data)
        squeezed = self.function(self.net.conv(self.net.mean(data, keepdims=True), 4))
        gate = layers.logistic(self.net.conv(squeezed, data.shape[3]), output=self.net.probability())
        return layers.multiply(data, gate, output=self.net.quant(data.quant.scale))

    def reshape(self, data):
        shape, left = [], data.type.size
        for _ in range(self.pick(0, 1, 2, 3, 4)):
            shape.append(self.pick(*(each for each in range(1, 30) if left % each == 0)))
            left //= shape[-1]
        return ops.reshape(data, shape=tuple(self.rng.permutation([*shape, left]).tolist()))

    def transpose(self, data):
        return ops.transpose(data, axes=tuple(self.rng.permutation(data.type.rank).tolist()))

    def slice(self, data):
        def part(extent):
            start, stop = sorted(self.rng.choice(extent + 1, 2, replace=False).tolist())
            return self.pick(
                slice(None), slice(start, stop), slice(start, stop), slice(None, None, self.pick(2, -1))
            )

        return data[tuple(part(extent) if self.rng.random() < 0.6 else slice(None) for extent in data.shape)]

    def gather(self, data):
        axis = self.axis(data)
        indices = self.rng.integers(0, data.shape[axis], min(data.shape[axis], 6), np.int32)
        return ops.gather(data, indices, axis=axis)

    def split_and_join(self, data):
        axis = self.pick(data.type.rank - 1, self.axis(data))
        if data.shape[axis] < 2:
            return self.concatenate(data)
        first, second = layers.split_sizes(data, axis=axis, sizes=(data.shape[axis] // 2, -1))
        third = layers.add(second, layers.relu(second, output=self.net.quant()), output=data.quant)
        return layers.concatenate(*self.pick((first, second, third), (third, first)), axis=axis)

    def concatenate(self, data):
        axis = self.pick(data.type.rank - 1, self.axis(data))
        other = (*data.shape[:axis], self.pick(1, data.shape[axis]), *data.shape[axis + 1 :])
        parts = [data, self.tensor(other, self.pick(None, data.quant)), self.function(data)][
            : self.pick(2, 3)
        ]
        return layers.concatenate(*self.pick(parts, parts[::-1]), axis=axis, output=data.quant)

    def pad(self, data):
        widths = [(0, 0)] * data.type.rank
        for axis in self.axis(data), self.pick(-1, self.axis(data)):
            widths[axis] = self.pick(0, 1), self.pick(1, min(data.shape[axis], 5))
        return layers.pad(data, widths=tuple(widths))

    def tile(self, data):
        repeats = [1] * data.type.rank
        repeats[self.axis(data)] = self.pick(2, 3)
        return layers.tile(data, repeats=tuple(repeats))

    def nearest(self, data):
        data = self.image(data)
        size = tuple(
            self.pick(2 * extent, 2 * extent, extent // 2 + 1, extent + 3) for extent in data.shape[1:3]
        )
        return layers.resize_nearest(data, size=size, half_pixel_centers=self.pick(False, True))

    def bilinear(self, data):
        data = self.image(data)
        factor, corners = self.pick(2, 3, 4) if data.type.size < 700 else 2, self.pick(False, False, True)
        size = tuple(factor * (extent - corners) + corners for extent in data.shape[1:3])
        # The NPU takes int8 at any size.
        if self.signed and self.rng.random() < 0.6:
            size = tuple(int(self.rng.integers(1, extent + 2)) for extent in size)
        centres = not corners and self.pick(False, True)
        return ops.resize_bilinear(data, size=size, align_corners=corners, half_pixel_centers=centres)

    def transposed_convolution(self, data):
        data, size = self.image(data), self.pick(2, 3, 4)
        batch, height, width, channels = data.shape
        shape = batch, 2 * height, 2 * width, min(self.channels(), channels)
        return self.net.transposed(data, shape, (size, size), stride=(2, 2), padding="same")


KINDS = [
    *["arithmetic"] * 3,
    *["function", "extreme", "reduction", "softmax", "product", "dense", "convolution", "depthwise", "pool"],
    *["excite", "reshape", "transpose", "slice", "gather", "depth_to_space"],
]
GROWING_KINDS = [
    "split_and_join",
    "concatenate",
    "pad",
    "tile",
    "nearest",
    "bilinear",
    "transposed_convolution",
]
"""Those whose results may be a few times the size of their operands."""


def random_graph(seed, npu, length, kinds=None):
    return RandomGraph(np.random.default_rng(seed), npu.lanes).build(length, kinds)
