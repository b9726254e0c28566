"""Whole operators as TFLite has them, with scales on their types.

The importer yields these, and the writer and the quantizer work on them. The compiler's first pass
splits each into the primitives of `byoc.ops`.
"""

from byoc.ops.layers.binary import (
    add,
    add_n,
    divide,
    floor_divide,
    floor_mod,
    is_equal,
    is_greater,
    is_greater_equal,
    is_less,
    is_less_equal,
    is_not_equal,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    multiply,
    prelu,
    select,
    select_rows,
    squared_difference,
    subtract,
)
from byoc.ops.layers.conversion import dequantize, quantize
from byoc.ops.layers.indexing import embedding, gather, gather_nd, top_k
from byoc.ops.layers.movement import (
    batch_to_space,
    concatenate,
    depth_to_space,
    expand_dims,
    mirror_pad,
    pack,
    pad,
    resize_nearest,
    reverse,
    slice_box,
    space_to_batch,
    space_to_depth,
    split,
    split_sizes,
    squeeze,
    strided_slice,
    tile,
    unpack,
)
from byoc.ops.layers.normalizing import l2_normalize, log_softmax, softmax
from byoc.ops.layers.postprocess import detection_postprocess
from byoc.ops.layers.recurrent import lstm, svdf
from byoc.ops.layers.reducing import all_true, any_true, average_pool, max_pool, mean, product, total
from byoc.ops.layers.unary import (
    absolute,
    ceil,
    elu,
    exp,
    gelu,
    hard_swish,
    leaky_relu,
    log,
    logistic,
    relu,
    relu6,
    relu_0_to_1,
    relu_n1_to_1,
    round_to_even,
    rsqrt,
    sqrt,
    square,
    tanh,
)
from byoc.ops.layers.weighted import (
    batch_matmul,
    convolution,
    depthwise,
    fully_connected,
    transposed_convolution,
)
