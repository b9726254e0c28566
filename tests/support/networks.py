"""Seeded random networks of whole operators, scaled so that their results fill the range."""

import math

import numpy as np

from byoc.ir import Quantization
from byoc.ops import Builder, layers
from byoc.ops.convolution import sum_dtype
from byoc.ops.rules import QUANTIZED


def random_array(rng, dtype, shape):
    """Integers over their whole range, or normal floats."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return rng.integers(low, high, shape, dtype, endpoint=True)


def random_inputs(graph, seed=0):
    rng = np.random.default_rng(seed)
    return [random_array(rng, value.dtype, value.shape) for value in graph.inputs]


class Network(Builder):
    """uint8 has one scale and a weight zero point; int8 and int16 have a scale per channel.

    With `ties`, scales are powers of two, so that many results fall exactly between two steps.
    """

    def __init__(self, dtype="int8", seed=0, ties=False):
        super().__init__()
        self.dtype, self.rng, self.ties = np.dtype(dtype), np.random.default_rng(seed), ties

    def scale(self, about, count=None):
        scales = about * self.rng.uniform(0.7, 1.4, count)
        return 2.0 ** np.round(np.log2(scales)) if self.ties else scales

    def quant(self, about=None, dtype=None):
        """A scale near `about`, with a zero point in the middle half of the range."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype not in QUANTIZED:
            return None
        if dtype == np.int16:
            return Quantization(self.scale(about or 2e-4))
        return Quantization(self.scale(about or 0.05), np.iinfo(dtype).min + self.rng.integers(64, 192))

    def data(self, *shape, name=None):
        return self.input(name or f"input{len(self._inputs)}", shape, self.dtype, self.quant())

    def _weighted(self, layer, data, shape, axis, bias, /, **attrs):
        channels = shape[axis]
        spread = math.sqrt(math.prod(shape) / channels)
        if self.dtype.kind == "f":
            weights, bias_values = (
                random_array(self.rng, self.dtype, shape) / spread,
                random_array(self.rng, "f4", channels),
            )
            return layer(data, weights, bias_values if bias else None, **attrs)
        about = 1 / (70 * spread)
        if self.dtype == np.uint8:
            weights = self.constant(random_array(self.rng, "uint8", shape), self.quant(about))
        else:
            values = self.rng.integers(-127, 128, shape, np.int8)
            weights = self.constant(values, Quantization(self.scale(about, channels), axis=axis))
        reach = int(spread * 20 * 2 ** (8 * self.dtype.itemsize - 1))
        bias_values = self.rng.integers(-reach, reach, channels, sum_dtype(self.dtype))
        attrs.setdefault("output", self.quant(1.5 * data.quant.scale))
        return layer(data, weights, bias_values if bias else None, **attrs)

    def conv(self, data, channels, size=1, *, groups=1, bias=True, padding="same", **attrs):
        shape = (channels, *np.broadcast_to(size, 2).tolist(), data.shape[3] // groups)
        return self._weighted(layers.convolution, data, shape, 0, bias, padding=padding, **attrs)

    def depthwise(self, data, size=3, *, multiplier=1, bias=True, padding="same", **attrs):
        shape = (1, *np.broadcast_to(size, 2).tolist(), data.shape[3] * multiplier)
        return self._weighted(layers.depthwise, data, shape, 3, bias, padding=padding, **attrs)

    def transposed(self, data, shape, size, *, bias=True, **attrs):
        weights = (shape[3], *size, data.shape[3])
        return self._weighted(layers.transposed_convolution, data, weights, 0, bias, shape=shape, **attrs)

    def dense(self, data, units, *, bias=True, **attrs):
        return self._weighted(layers.fully_connected, data, (units, data.shape[-1]), 0, bias, **attrs)

    def add(self, left, right, **attrs):
        about = left.type.quant and left.quant.scale + right.quant.scale
        return layers.add(left, right, output=self.quant(about), **attrs)

    def mean(self, data, axes=(1, 2), **attrs):
        about = data.type.quant and data.quant.scale / 2
        return layers.mean(data, axes=axes, output=self.quant(about), **attrs)

    def softmax(self, data, **attrs):
        return layers.softmax(data, output=self.probability(), **attrs)

    def probability(self):
        """The scale that TFLite fixes for results from 0 to 1."""
        if self.dtype.kind == "f":
            return None
        return (
            Quantization(2**-15) if self.dtype == np.int16 else Quantization(2**-8, np.iinfo(self.dtype).min)
        )

    def flip_sign(self, data, **attrs):
        """uint8 to int8 or back, with the same real values."""
        dtype, offset = (np.int8, -128) if data.dtype == np.uint8 else (np.uint8, 128)
        output = Quantization(data.quant.scale, data.quant.zero_point + offset)
        return layers.quantize(data, dtype=dtype, output=output, **attrs)

    def small_mobilenet(self, size=12, classes=10):
        """A stem, a residual block and a classifier: one of each common layer."""
        stem = self.conv(
            self.data(1, size, size, 3, name="image"), 8, 3, stride=2, activation="relu6", name="stem"
        )
        wide = self.conv(stem, 24, activation="relu6", name="expand")
        narrow = self.conv(self.depthwise(wide, activation="relu6", name="depthwise"), 8, name="project")
        pooled = self.mean(self.add(stem, narrow, name="residual"), name="pool")
        return self.build(self.softmax(self.dense(pooled, classes, name="logits"), name="softmax"))
