"""What the NPU's tests share: its configurations, a checked run, and random networks."""

import math

from byoc.accelerators.npu import Npu
from byoc.accelerators.npu.codegen import compile_region
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.patterns import patterns_for
from byoc.compiler import plan
from byoc.ops import Window, layers, reshape
from tests.support.compare import run_like_interpreter
from tests.support.networks import Network

DEFAULT, SMALLEST = Npu(), Npu(lanes=4, sram_kib=32)
CONFIGURATIONS = [
    DEFAULT,
    SMALLEST,
    Npu(lanes=4, sram_kib=1024),
    Npu(lanes=64, sram_kib=32),
    Npu(lanes=64, sram_kib=1024),
]


class Sliver(Config):
    scratchpad_bytes, weight_rows, partials = 1536, 36, 4


class Cramped(Npu):
    """Compiles for a sliver of the memory that it has, so that small layers are tiled in every way."""

    name = "npu"

    @property
    def patterns(self):
        return patterns_for(Sliver(self.lanes, 0))

    def image(self, region):
        return compile_region(Sliver(self.lanes, 0), region)


CRAMPED = Cramped(lanes=4, sram_kib=32, read_latency=20, write_latency=60)


def run_on_npu(graph, npu=DEFAULT, **options):
    """Assert that the NPU runs every layer, exactly, and return the program."""
    program = run_like_interpreter(graph, [npu], **options)
    # The passes leave no layer of a transpose that moves nothing.
    assert {row.name: row.reason for row in program.placement if row.target != "npu"} == {}
    return program


def image_of(graph, npu=DEFAULT):
    """The image of a graph's first region."""
    return npu.image(plan(graph, [npu]).regions[0][1])


def random_chain(rng, npu, length, steps=6_000):
    """Layers of every kind, with channel counts around the lanes, each about `steps` cycles at most."""
    net = Network(rng.choice(["int8", "uint8"]), rng.integers(2**32), ties=rng.random() < 0.3)

    def pick(*options):
        return options[rng.integers(len(options))]

    def pair(*options):
        return (pick(*options),) * 2 if rng.random() < 0.6 else (pick(*options), pick(*options))

    def channels():
        lanes = npu.lanes
        return pick(1, 2, 3, 8, lanes // 2, lanes - 1, lanes, lanes + 1, 2 * lanes, int(rng.integers(1, 150)))

    def window(data, dilations=(1, 1, 1, 2, 3)):
        size, stride, dilation = pair(1, 2, 3, 3, 3, 4, 5, 7), pair(1, 1, 2, 2, 3), pair(*dilations)
        reach = [Window(size, dilation=dilation).reach(axis) for axis in (0, 1)]
        fits = all(each <= extent for each, extent in zip(reach, data.shape[1:3], strict=True))
        return size, {
            "stride": stride,
            "dilation": dilation,
            "padding": pick("same", "valid") if fits else "same",
        }

    def activation():
        return {"activation": pick("none", "none", "relu", "relu6")}

    def conv(data):
        size, attrs = window(data)
        groups = pick(1, 1, 1, math.gcd(data.shape[3], 6))
        room = steps * npu.lanes * 8 // (data.type.size * math.prod(size) * groups) + 1
        outputs = min(channels(), room) * groups
        return net.conv(data, outputs, size, groups=groups, bias=rng.random() < 0.8, **attrs, **activation())

    def pointwise(data):
        return net.conv(data, min(channels(), steps * npu.lanes * 8 // data.type.size + 1), **activation())

    def depthwise(data):
        size, attrs = window(data) if rng.random() < 0.6 else (3, {"stride": pick(1, 2)})
        multiplier = pick(1, 1, 1, 2, 5) if data.type.size < 2_000 else 1
        return net.depthwise(data, size, multiplier=multiplier, **attrs, **activation())

    def pool(data):
        size, attrs = window(data, dilations=[1])
        del attrs["dilation"]
        return pick(layers.average_pool, layers.max_pool)(data, size=size, **attrs, **activation())

    def residual(data):
        other = pick(lambda: net.depthwise(data), lambda: net.data(*data.shape), lambda: data)()
        return net.add(*pick((data, other), (other, data)), **activation())

    def dense(data):
        rows = reshape(data, shape=(-1, math.prod(data.shape[pick(1, 2, 3) :])))
        units = min(channels(), steps * npu.lanes * 8 // data.type.size + 1)
        return net.dense(reshape(rows, shape=(1, 1, *rows.shape)), units, keep_dims=True, **activation())

    def mean(data):
        return net.mean(data, pick((1, 2), (1, 2), (1,), (2,), (3,), (0, 1, 2)), keepdims=True)

    def pad(data):
        return layers.pad(data, widths=((0, 0), pair(0, 1, 4), pair(0, 1, 2), (0, 0)))

    def flip_twice(data):
        return layers.quantize(net.flip_sign(data), dtype=net.dtype, output=net.quant())

    batch, depth = pick(1, 1, 1, 2, 3), channels()
    pixels = max(1, min(steps * npu.lanes // 4, 40_000) // (batch * depth) // pick(1, 4, 32))
    height = int(rng.integers(1, 2 * math.isqrt(pixels) + 1))
    tensors = [net.data(batch, height, max(1, pixels // height), depth)]
    kinds = conv, conv, conv, pointwise, depthwise, depthwise, pool, residual, dense, mean, pad, flip_twice
    for _ in range(length):
        tensors.append(pick(*kinds)(tensors[-1]))
    return net.build(*dict.fromkeys([tensors[-1], pick(*tensors[1:], *tensors[-1:] * length)]))
