"""The geometry of a window that slides over height and width: convolutions and pools share it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from byoc.ir import Array, Node, Shape, TensorType
from byoc.ops.rules import require, require_rank

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]
"""((top, bottom), (left, right))"""

NO_PADDING: Padding = ((0, 0), (0, 0))


@dataclass(frozen=True)
class Window:
    """Each pair is (height, width)."""

    size: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = NO_PADDING

    @classmethod
    def of(cls, node: Node) -> "Window":
        """The window of a convolution or a pool."""
        attrs = node.attrs
        size = attrs.get("size") or (node.inputs[1].shape[1], node.inputs[1].shape[2])
        return cls(size, attrs["stride"], attrs.get("dilation", (1, 1)), attrs["padding"])

    def reach(self, axis: int) -> int:
        """How many rows (axis 0) or columns (axis 1) one window spans."""
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def output_size(self, height: int, width: int) -> Pair:
        rows, columns = (
            (extent + sum(self.padding[axis]) - self.reach(axis)) // self.stride[axis] + 1
            for axis, extent in enumerate((height, width))
        )
        require(
            rows > 0 and columns > 0,
            f"a {self.reach(0)}x{self.reach(1)} window does not fit {height}x{width}",
        )
        return rows, columns

    def same_padding(self, height: int, width: int) -> Padding:
        """TensorFlow's SAME: ceil(extent / stride) outputs, with any odd pixel at the end."""

        def along(axis: int, extent: int) -> Pair:
            total = max(self.reach(axis) - (extent - 1) % self.stride[axis] - 1, 0)
            return total // 2, total - total // 2

        return along(0, height), along(1, width)

    def taps(self, data: Array, fill: float) -> Iterator[tuple[int, int, Array]]:
        """For each place in the window, the NHWC pixels that it sees from all outputs."""
        rows, columns = self.output_size(*data.shape[1:3])
        return self._views(np.pad(data, ((0, 0), *self.padding, (0, 0)), constant_values=fill), rows, columns)

    def spread(self, shares: Iterable[Array], shape: Shape) -> Array:
        """The reverse of `taps`: add each tap's share to the pixels that it saw, in an NHWC array."""
        padded = np.pad(np.zeros(shape), ((0, 0), *self.padding, (0, 0)))
        for (_, _, pixels), share in zip(
            self._views(padded, *self.output_size(*shape[1:3])), shares, strict=True
        ):
            pixels += share
        return padded[:, self.padding[0][0] :, self.padding[1][0] :][:, : shape[1], : shape[2]]

    def _views(self, padded: Array, rows: int, columns: int) -> Iterator[tuple[int, int, Array]]:
        for y, x in np.ndindex(self.size):
            view = padded[:, y * self.dilation[0] :: self.stride[0], x * self.dilation[1] :: self.stride[1]]
            yield y, x, view[:, :rows, :columns]


def _pair(role: str, value: Any, least: int) -> Pair:
    pair = (value, value) if isinstance(value, int) else value
    well_formed = isinstance(pair, tuple) and len(pair) == 2 and all(isinstance(each, int) for each in pair)
    require(well_formed and min(pair) >= least, f"{role} is one or two integers from {least} up, not {value}")
    return pair


def canonical_window(
    data: TensorType, weights: TensorType | None = None, *_: Any, **attrs: Any
) -> dict[str, Any]:
    """A number becomes a pair, and "same" or "valid" becomes pixels on each side."""
    require_rank(data, 4)
    pairs: dict[str, Pair] = {
        key: _pair(key, attrs[key], 1) for key in ("size", "stride", "dilation") if key in attrs
    }
    if weights is not None:
        require_rank(weights, 4, "weights")
    size = pairs["size"] if weights is None else _pair("a kernel's size", weights.shape[1:3], 1)
    padding = attrs["padding"]
    if padding == "same":
        padding = Window(size, pairs["stride"], pairs.get("dilation", (1, 1))).same_padding(*data.shape[1:3])
    elif padding == "valid":
        padding = NO_PADDING
    elif isinstance(padding, int):
        padding = (padding, padding)
    require(
        isinstance(padding, tuple) and len(padding) == 2,
        f'padding is "same", "valid", a number or ((top, bottom), (left, right)), not {padding!r}',
    )
    return {**pairs, "padding": tuple(_pair("padding", side, 0) for side in padding)}
