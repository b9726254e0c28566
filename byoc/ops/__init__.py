"""Each operator once, with its type rule and its NumPy meaning; the builder; the interpreter."""

from byoc.ops import layers
from byoc.ops.arithmetic import add, bias_add, clamp, divide, reduce_sum
from byoc.ops.builder import Builder, Tensor
from byoc.ops.convolution import conv2d, dense, depthwise_conv2d
from byoc.ops.define import OPERATORS, Op, composite, operator
from byoc.ops.interpreter import evaluate, interpret, trace
from byoc.ops.layout import pad, reshape
from byoc.ops.pooling import average_pool, max_pool
from byoc.ops.probability import quantized_softmax, softmax
from byoc.ops.quantized import dequantize, quantize, quantized_add, requantize
from byoc.ops.window import Window

__all__ = [
    "OPERATORS",
    "Builder",
    "Op",
    "Tensor",
    "Window",
    "add",
    "average_pool",
    "bias_add",
    "clamp",
    "composite",
    "conv2d",
    "dense",
    "depthwise_conv2d",
    "dequantize",
    "divide",
    "evaluate",
    "interpret",
    "layers",
    "max_pool",
    "operator",
    "pad",
    "quantize",
    "quantized_add",
    "quantized_softmax",
    "reduce_sum",
    "requantize",
    "reshape",
    "softmax",
    "trace",
]
