"""Turn a float graph of whole operators into an int8 one, and measure how far the two agree."""

from byoc.quantize.agreement import Agreement, compare
from byoc.quantize.convert import float_layers, quantize

__all__ = ["Agreement", "compare", "float_layers", "quantize"]
