"""Turn a float graph of whole operators into an integer one, and measure how far the two agree."""

from byoc.quantize.agreement import Agreement, compare
from byoc.quantize.pipeline import Quantized, float_layers, quantize, quantize_and_explain, share_in_8_bits
from byoc.quantize.search import Widened

__all__ = [
    "Agreement",
    "Quantized",
    "Widened",
    "compare",
    "float_layers",
    "quantize",
    "quantize_and_explain",
    "share_in_8_bits",
]
