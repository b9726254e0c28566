"""Whole operators as TFLite has them, with scales on their types.

The importer yields these, and the writer and the quantizer work on them. The compiler's first pass
splits each into the primitives of `byoc.ops`.
"""

from byoc.ops.layers.basic import add, average_pool, dequantize, max_pool, mean, pad, quantize, softmax
from byoc.ops.layers.weighted import convolution, depthwise, fully_connected

__all__ = [
    "add",
    "average_pool",
    "convolution",
    "depthwise",
    "dequantize",
    "fully_connected",
    "max_pool",
    "mean",
    "pad",
    "quantize",
    "softmax",
]
