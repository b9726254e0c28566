"""MobileNet v2 in float32, from a checkpoint with timm's names."""

import math
import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from byoc.inputs import Pixels
from byoc.ir import Array, Graph, Shape, float32
from byoc.ops import Builder, Tensor, layers

Checkpoint = Callable[[str, Shape], Array]
"""Gives a parameter, in PyTorch's layout, by its name and shape."""

_STAGES = (  # expansion, channels, blocks, stride
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
_BATCH_NORM_EPSILON = 1e-5
_GREY = 115
"""The pixel that stands for 0, and so pads the photo: the mean of ImageNet's three channel means."""


def seeded_checkpoint(name: str, shape: Shape) -> Array:
    """Weights that keep activations near one in size, and batch norms that change little."""
    noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape)
    if len(shape) > 1:
        return noise * math.sqrt(1.5 / math.prod(shape[1:]))
    return 0.1 * noise + name.endswith((".weight", ".running_var"))


def build_mobilenet_v2(checkpoint: Checkpoint) -> Graph:
    """Batch norms are folded into the convolutions, and ImageNet's normalization into the first."""

    def folded(name: str, norm: str, shape: Shape) -> tuple[Array, Array]:
        gain, offset, mean, variance = (
            checkpoint(f"{norm}.{part}", shape[:1]).astype(np.float64)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain /= np.sqrt(variance + _BATCH_NORM_EPSILON)
        weights = checkpoint(f"{name}.weight", shape).transpose(0, 2, 3, 1)
        return weights * gain[:, None, None, None], offset - mean * gain

    def convolve(
        data: Tensor, name: str, weights: Array, bias: Array, stride: int = 1, linear: bool = False
    ) -> Tensor:
        if stride > 1:
            # PyTorch pads both sides, where TFLite's SAME would pad only the far one.
            data = layers.pad(data, widths=((0, 0), (1, 1), (1, 1), (0, 0)), name=f"{name}.pad")
        is_depthwise = weights.shape[3] == 1
        return (layers.depthwise if is_depthwise else layers.convolution)(
            data,
            (weights.swapaxes(0, 3) if is_depthwise else weights).astype(float32),
            bias.astype(float32),
            stride=stride,
            padding="valid" if stride > 1 else "same",
            activation="none" if linear else "relu6",
            name=name,
        )

    def pointwise(data: Tensor, name: str, norm: str, channels: int, linear: bool = False) -> Tensor:
        return convolve(data, name, *folded(name, norm, (channels, data.shape[3], 1, 1)), linear=linear)

    def block(data: Tensor, name: str, expansion: int, channels: int, stride: int) -> Tensor:
        norms, wide = (f"{name}.bn{number}" for number in (1, 2, 3)), data
        if expansion > 1:
            wide = pointwise(data, f"{name}.conv_pw", next(norms), data.shape[3] * expansion)
        filters = folded(f"{name}.conv_dw", next(norms), (wide.shape[3], 1, 3, 3))
        wide = convolve(wide, f"{name}.conv_dw", *filters, stride)
        projection = f"{name}.conv_pwl" if expansion > 1 else f"{name}.conv_pw"
        narrow = pointwise(wide, projection, next(norms), channels, linear=True)
        return layers.add(data, narrow, name=f"{name}.add") if narrow.shape == data.shape else narrow

    builder, trained_on = Builder(), Pixels.parse("imagenet")
    weights, bias = folded("conv_stem", "bn1", (32, 3, 3, 3))
    weights = weights / trained_on.std
    bias = bias + (weights * (_GREY - np.array(trained_on.mean))).sum((1, 2, 3))
    data = convolve(builder.input("image", (1, 224, 224, 3)), "conv_stem", weights, bias, stride=2)
    for stage, (expansion, channels, blocks, stride) in enumerate(_STAGES):
        for index in range(blocks):
            data = block(data, f"blocks.{stage}.{index}", expansion, channels, 1 if index else stride)
    features = layers.mean(pointwise(data, "conv_head", "bn2", 1280), axes=(1, 2), name="pool")
    logits = layers.fully_connected(
        features,
        checkpoint("classifier.weight", (1000, 1280)).astype(float32),
        checkpoint("classifier.bias", (1000,)).astype(float32),
        name="classifier",
    )
    graph = builder.build(layers.softmax(logits, name="scores"))
    return replace(graph, metadata={"pixels": [{"mean": [_GREY], "std": [1]}]})
