"""Each operator once, with its type rule and its NumPy meaning; the builder; the interpreter."""

from byoc.ops import layers, neural
from byoc.ops.arithmetic import add, bias_add, clamp, divide, reduce_sum
from byoc.ops.builder import OPERATORS, Builder, Tensor
from byoc.ops.convolution import conv2d, dense, depthwise_conv2d
from byoc.ops.define import Op, composite, is_builtin, operator
from byoc.ops.detection import decode_boxes, non_max_suppression, suppress_in_order
from byoc.ops.elementwise import (
    absolute,
    cast,
    equal,
    exp,
    floor,
    floor_divide,
    floor_divide_in_float64,
    less,
    less_equal,
    log,
    maximum,
    minimum,
    multiply,
    negate,
    power,
    remainder,
    round,
    sigmoid,
    sqrt,
    subtract,
    tanh,
    where,
)
from byoc.ops.external import c_operator
from byoc.ops.float_scaling import requantize_in_float
from byoc.ops.gradient import (
    average_pool_grad,
    batch_norm_grad,
    concatenate_grad,
    conv2d_data_grad,
    conv2d_filter_grad,
    max_pool_grad,
    relu_grad,
    sum_pool_grad,
)
from byoc.ops.interpreter import evaluate, interpret, trace
from byoc.ops.layout import (
    broadcast,
    concatenate,
    dilate,
    embedding_lookup,
    fill,
    gather,
    pad,
    reshape,
    strided_slice,
    transpose,
)
from byoc.ops.lookup import lookup
from byoc.ops.matrix import bitserial_dense, matmul, pack_bits, popcount_dense, quantized_matmul
from byoc.ops.neural import (
    average_pool_nchw,
    batch_norm,
    conv2d_nchw,
    max_pool_nchw,
    moments,
    relu,
    softmax_cross_entropy,
)
from byoc.ops.pooling import average_pool, max_pool
from byoc.ops.probability import quantized_softmax, softmax
from byoc.ops.quantized import dequantize, quantize, quantized_add, quantized_multiply, requantize
from byoc.ops.reduction import arg_max, arg_min, argsort, reduce_max, reduce_min, reduce_prod
from byoc.ops.resize import resize_bilinear
from byoc.ops.window import Window
