"""All that a target is written with. `vadd` and `npu` use this and `byoc.rtl`, like any other."""

from byoc.backend.convolution import Span, Tile, fold_bias, pack_weights, pad_with_zero_point, span, tiles
from byoc.backend.launching import Alarm, Bits, Block, Launch
from byoc.backend.meter import COUNTERS, LayerTimes, Meter
from byoc.backend.parameters import Parameter, parameter
from byoc.backend.target import Kernel, Operands, Region, Step, Target, operands_of
from byoc.ops.fixed_point import quantize_multiplier
from byoc.ops.window import Window
from byoc.pattern import Match, Pattern, Reject, constant, either, op, optional, value

__all__ = [
    "COUNTERS",
    "Alarm",
    "Bits",
    "Block",
    "Kernel",
    "Launch",
    "LayerTimes",
    "Match",
    "Meter",
    "Operands",
    "Parameter",
    "Pattern",
    "Region",
    "Reject",
    "Span",
    "Step",
    "Target",
    "Tile",
    "Window",
    "constant",
    "either",
    "fold_bias",
    "op",
    "operands_of",
    "optional",
    "pack_weights",
    "pad_with_zero_point",
    "parameter",
    "quantize_multiplier",
    "span",
    "tiles",
    "value",
]
