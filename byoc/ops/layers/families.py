"""Groups of layers that passes treat alike."""

from byoc.ir import Operator
from byoc.ops import elementwise
from byoc.ops.layers import binary, conversion, unary, weighted

ELEMENTWISE: frozenset[Operator] = frozenset(
    {
        *(elementwise.cast, elementwise.floor, elementwise.negate, elementwise.power),
        *(conversion.quantize, conversion.dequantize),
        *(binary.add, binary.subtract, binary.multiply, binary.divide, binary.squared_difference),
        *(binary.floor_divide, binary.floor_mod, binary.maximum, binary.minimum, binary.prelu, binary.select),
        *(binary.is_equal, binary.is_not_equal, binary.is_less, binary.is_less_equal, binary.is_greater),
        *(binary.is_greater_equal, binary.logical_and, binary.logical_or, binary.logical_not),
        *(unary.relu, unary.relu6, unary.relu_0_to_1, unary.relu_n1_to_1, unary.leaky_relu, unary.elu),
        *(unary.logistic, unary.tanh, unary.hard_swish, unary.gelu, unary.exp, unary.log, unary.sqrt),
        *(unary.rsqrt, unary.square, unary.absolute, unary.ceil, unary.round_to_even),
    }
)
"""Each element of their results depends only on the elements at the same place, after broadcasting."""

WEIGHT_AXES: dict[Operator, int] = {
    weighted.convolution: 0,
    weighted.depthwise: 3,
    weighted.fully_connected: 0,
    weighted.transposed_convolution: 0,
}
"""The layers with weights, and the axis of the weights that runs along the output channels."""
