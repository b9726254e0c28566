"""What byoc imports at most. Each is well above real models, and is checked before any work."""

import math

from byoc.errors import GraphError
from byoc.ir import TensorType
from byoc.ops import Window
from byoc.ops.rules import require

MOST_FILE_BYTES = 1 << 30
MOST_OPERATORS = 20_000
MOST_OPERANDS = 1024
"""Of one operator, each way, and of the model."""
MOST_ELEMENTS = 1 << 27
LONGEST_AXIS = 1 << 24
GREATEST_RANK = 8
MOST_REUSE = 16
"""Tensors can share names, scales and buffers. Unshared, all that may be this many times the file."""


def check_tensor(kind: TensorType) -> None:
    if kind.rank > GREATEST_RANK:
        raise GraphError(f"a rank of {kind.rank} is past the limit of {GREATEST_RANK}")
    # An empty tensor counts too: a reduction or a pad can make its other axes real.
    elements = math.prod(extent or 1 for extent in kind.shape)
    if elements > MOST_ELEMENTS:
        raise GraphError(f"{kind} is past the limit of {MOST_ELEMENTS:,} elements in a tensor")
    if max(kind.shape, default=0) > LONGEST_AXIS:
        raise GraphError(f"{kind} is past the limit of {LONGEST_AXIS:,} on an axis")


def check_window(window: Window, data: TensorType) -> None:
    """A window far larger than its data would spend its time and memory on padding."""
    for axis, extent in enumerate(data.shape[1:3]):
        most = max(4 * extent, 256)
        size = max(window.reach(axis), window.stride[axis], window.dilation[axis])
        require(size <= most, f"a window or stride of {size} is past the limit of {most} for {data}")
