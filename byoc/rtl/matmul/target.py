"""The base of targets whose hardware multiplies matrices."""

import inspect
import numbers
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from byoc import ops
from byoc.backend import Match, Pattern, Reject, constant, op, optional, parameter, value
from byoc.errors import TargetError
from byoc.ir import Array
from byoc.rtl.matmul.products import OPERATORS, product_of, zero_points
from byoc.rtl.matmul.tile import Encoding, Extent, TileFormat
from byoc.rtl.matmul.tiling import Tiling
from byoc.rtl.running.device import Device
from byoc.rtl.target import RtlTarget

_OPERANDS = (value("data"), value("weights"))
_SHAPES = {
    "convolution": optional(
        ops.bias_add, op([ops.conv2d, ops.depthwise_conv2d], *_OPERANDS), constant("bias")
    ),
    "dense": optional(ops.bias_add, op(ops.dense, *_OPERANDS), constant("bias")),
    "matmul": op(ops.quantized_matmul, *_OPERANDS),
}
_MULTIPLY = "multiply(self, device, data, weights)"
_ZERO_POINTS = ("data_zero_point", "weight_zero_point")
_depthwise = partial(parameter, help="whether it takes depthwise convolutions too")


class MatmulTarget(RtlTarget):
    """A subclass states its tile, and defines `design` and `multiply`.

    docs/matmul.md explains each attribute. An attribute may be a plain value, a property, or a parameter.
    """

    rows: ClassVar[int]
    columns: ClassVar[int]
    depth: ClassVar[int]
    """The most products that one sum of a tile may have."""
    row_step: ClassVar[int | None] = None
    """If it is given, a tile may have fewer rows than `rows`, in multiples of this."""
    column_step: ClassVar[int | None] = None
    depth_step: ClassVar[int | None] = 1
    data_type: ClassVar[DTypeLike | Sequence[DTypeLike]] = np.int8
    weight_type: ClassVar[DTypeLike | Sequence[DTypeLike]] = np.int8
    sum_bits: ClassVar[int] = 32
    layout: ClassVar[str] = "rd,dc->rc"
    """The order of the rows, columns and depth in the data, the weights and the sums."""

    depthwise: bool = _depthwise(False)

    def __init_subclass__(cls) -> None:
        # A dataclass would ignore a plain `depthwise = True`, so that becomes the parameter's default.
        annotations = inspect.get_annotations(cls)
        if "depthwise" in vars(cls) and "depthwise" not in annotations:
            cls.__annotations__, cls.depthwise = {**annotations, "depthwise": bool}, _depthwise(cls.depthwise)
        super().__init_subclass__()

    def __post_init__(self) -> None:
        super().__post_init__()
        # A wrong description is reported now, not when the first layer is matched.
        self._extents(), self._axes(), self._count("sum_bits")
        self._types("data_type"), self._types("weight_type")

    def multiply(self, device: Device, data: Array, weights: Array, /, *_: Any, **zero_points: Any) -> Array:
        """Put a batch of tiles through the device. With the default layout, return `data @ weights`.

        If the hardware subtracts zero points, add the arguments `data_zero_point` and `weight_zero_point`.
        """
        raise TargetError(f"target {self.name} must define {_MULTIPLY}")

    @property
    def patterns(self) -> Sequence[Pattern]:
        return [Pattern(name, shape, self.check) for name, shape in _SHAPES.items()]

    def check(self, match: Match) -> Reject | None:
        """Why the hardware cannot run a match, if it cannot. Extend this to decline more."""
        if match.find(ops.depthwise_conv2d) and not self.depthwise:
            return Reject("it takes depthwise convolutions only with depthwise=true")
        tile = self._format(match)
        return tile if isinstance(tile, Reject) else None

    def drive(
        self, device: Device, match: Match, data: Array, weights: Array, bias: Array | None = None
    ) -> Array:
        node, tile = match.node(*OPERATORS), self._format(match)
        if isinstance(tile, Reject):
            raise TargetError(f"target {self.name} accepted a layer that it cannot run: {tile.reason}")
        product = product_of(node, data, weights, tile)
        tiling = Tiling(product, tile)
        tiling.run(partial(self._batch, device, tile))
        device.charge(host_bytes=tiling.host_bytes(node.inputs[1].is_constant))
        return product.result if bias is None else np.add(product.result, bias, out=product.result)

    def _batch(self, device: Device, tile: TileFormat, data: Array, weights: Array) -> Array:
        """Call `multiply`, and make sure that it gave a sum for each row and column of each tile."""
        encodings = zip(_ZERO_POINTS, (tile.data, tile.weights), strict=True)
        wanted = {name: each.zero_point for name, each in encodings if each.in_hardware}
        try:
            inspect.signature(self.multiply).bind(device, data, weights, **wanted)
        except TypeError as error:
            raise TargetError(f"target {self.name} must define {_MULTIPLY}: {error}") from None
        returned = self.multiply(device, data, weights, **wanted)
        sizes = dict(zip(tile.axes[0] + tile.axes[1], data.shape[1:] + weights.shape[1:], strict=True))
        shape, sums = (len(data), *(sizes[axis] for axis in tile.axes[2])), np.asarray(returned)
        if sums.dtype.kind not in "iu" or sums.squeeze().shape != tuple(size for size in shape if size > 1):
            got = "None" if returned is None else f"{sums.dtype} {list(sums.shape)}"
            raise TargetError(
                f"target {self.name}: multiply must return integer sums of the shape {list(shape)}, not {got}"
            )
        device._end_batch()
        return sums.reshape(shape)

    def _format(self, match: Match) -> TileFormat | Reject:
        """How the hardware takes the tiles of a match, or why it cannot."""
        node, arguments = match.node(*OPERATORS), inspect.signature(self.multiply).parameters
        if not all(operand.type.size for operand in node.inputs):
            return Reject("an operand is empty")
        encodings = []
        for operand, zero_point, role, argument in zip(
            node.inputs, zero_points(node), ("data_type", "weight_type"), _ZERO_POINTS, strict=True
        ):
            offered, is_integer = self._types(role), operand.dtype.kind in "iu"
            encoding = is_integer and Encoding.choose(
                operand.dtype, zero_point, offered, argument in arguments
            )
            if not encoding:
                return Reject(
                    f"its {role} is {' or '.join(map(str, offered))}, which cannot hold {operand.dtype}"
                )
            encodings.append(encoding)
        (rows, columns, depth), (data, weights) = self._extents(), encodings
        # Sums that are as wide as the layer's wrap as the layer's do. Narrower ones must never overflow.
        if self.sum_bits < 8 * node.output.dtype.itemsize:
            safe = (2 ** (self.sum_bits - 1) - 1) // (data.magnitude * weights.magnitude)
            if safe < depth.step:
                return Reject(f"its sums of {self.sum_bits} bits could overflow at a depth of {depth.step}")
            depth = Extent(min(depth.greatest, safe), depth.step)
        return TileFormat(rows, columns, depth, data, weights, self._axes())

    def _extents(self) -> list[Extent]:
        extents = []
        for name, step_name in (("rows", "row_step"), ("columns", "column_step"), ("depth", "depth_step")):
            greatest = self._count(name)
            step = greatest if getattr(self, step_name) is None else self._count(step_name)
            if step > greatest:
                raise TargetError(
                    f"target {self.name}: {step_name} is {step}, more than {name} at {greatest}"
                )
            extents.append(Extent(greatest, step))
        return extents

    def _count(self, name: str) -> int:
        if not hasattr(self, name):
            raise TargetError(f"target {self.name} must state the {name} of its tile, as in `{name} = 8`")
        count = getattr(self, name)
        if not isinstance(count, numbers.Integral) or count < 1:
            raise TargetError(f"target {self.name}: {name} must be an integer from 1 up, not {count!r}")
        return int(count)

    def _types(self, name: str) -> list[np.dtype]:
        given = getattr(self, name)
        with suppress(TypeError):
            types = [np.dtype(each) for each in (given if isinstance(given, tuple | list) else [given])]
            if types and all(each.kind in "iu" and each.itemsize <= 4 for each in types):
                return types
        raise TargetError(
            f'target {self.name}: {name} must be an integer type of 8 to 32 bits, such as "int8", '
            f"or a tuple of them, not {given!r}"
        )

    def _axes(self) -> tuple[str, ...]:
        if found := re.fullmatch("(rd|dr),(dc|cd)->(rc|cr)", str(self.layout).replace(" ", "")):
            return found.groups()
        raise TargetError(
            f'target {self.name}: layout must be "rd,dc->rc", with the letters of each pair in either '
            f"order, not {self.layout!r}"
        )
