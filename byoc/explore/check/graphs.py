"""From a pattern and a case to a graph with its inputs.

Shapes and types are wished for from the root down, and nodes are then made and evaluated from the
leaves up, so that a requantization can be scaled to the sums that it will get.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import numpy as np

from byoc import ops
from byoc.errors import GraphError
from byoc.explore.check.cases import Case
from byoc.ir import Array, Graph, Shape, Value, float32, int32, int64
from byoc.ops import Builder, Op, Tensor, evaluate
from byoc.ops.fixed_point import quantize_multiplier
from byoc.ops.probability import exponential_table
from byoc.ops.rules import limits
from byoc.ops.window import Window
from byoc.pattern import Apply, Capture, Either, Pattern, Subpattern

_MOST_ELEMENTS = 150_000
_MOST_MACS = 2_000_000
_ANYTHING = Capture(None, constant_only=False)


def make_graph(pattern: Pattern, case: Case) -> tuple[Graph, dict[Value, Array]]:
    """Raises GraphError when the case makes no sense for the pattern, or would take long."""
    maker = _Maker(case)
    shape = (case["batch"], case["height"], case["width"], case["channels"])[4 - case["rank"] :]
    results = []
    for number in range(case["layers"]):
        maker.captured, maker.variant = {}, case["variant"]
        with maker.builder.layer(pattern.name + ("" if case["layers"] == 1 else f" {number + 1}")):
            results.append(maker.make(pattern.shape, shape, np.dtype(case["sums"])))
    graph = maker.builder.build(*results)
    return graph, {value: maker.known[value] for value in graph.inputs}


class _Maker:
    def __init__(self, case: Case) -> None:
        self.case, self.rng, self.builder = case, np.random.default_rng(case.seed), Builder()
        self.known: dict[Value, Array] = {}
        self.captured: dict[str, Tensor] = {}
        self.variant = 0

    def choose(self, options: tuple[Any, ...]) -> Any:
        self.variant, index = divmod(self.variant, len(options))
        return options[index]

    def make(self, part: Subpattern, shape: Shape, dtype: np.dtype, fixed: bool | Array = False) -> Tensor:
        """`fixed` asks for a constant, or gives its data, where the pattern leaves that open."""
        if math.prod(shape) > _MOST_ELEMENTS or min(shape, default=1) < 1:
            raise GraphError(f"a tensor of {list(shape)} is no size for a test")
        if isinstance(part, Either):
            return self.make(self.choose(part.alternatives), shape, dtype, fixed)
        assert isinstance(part, Apply | Capture)
        if part.name in self.captured:
            return self.captured[part.name]
        if isinstance(part, Apply):
            site = _Site(self, part, self.choose(part.choices), shape, dtype)
            tensor = _RECIPES.get(site.op, _elementwise)(site)
        else:
            data = self.draw(shape, dtype) if isinstance(fixed, bool) else fixed
            name = part.name or "operand"
            if part.constant_only or fixed is not False:
                tensor = self.builder.constant(data, name=name)
            else:
                taken = sum(value.name.startswith(name) for value in self.known)
                tensor = self.builder.input(f"{name}{taken + 1}" if taken else name, shape, dtype)
            self.known[tensor.value] = data
        if part.name:
            self.captured[part.name] = tensor
        return tensor

    def draw(self, shape: Shape, dtype: np.dtype) -> Array:
        rng, magnitude, negative = self.rng, self.case["magnitude"], self.case["negative"]
        if dtype.kind == "f":
            reals = rng.standard_normal(shape) * {"small": 1, "any": 4, "extreme": 16}[magnitude]
            return np.asarray(reals if negative else abs(reals), dtype)
        # Drawn as signed numbers: for uint8, "negative" is then the upper half.
        bits = 48 if dtype == int64 else 8 * dtype.itemsize
        high = 7 if magnitude == "small" else 2 ** (bits - 1) - 1
        low = -high - 1 if negative else 0
        values = rng.integers(low, high, shape, endpoint=True)
        if magnitude == "any" and bits > 8:
            values = values >> rng.integers(0, bits - 4)
        if magnitude == "extreme":
            # Runs of one extreme are what makes sums overflow.
            edges = rng.choice([low, high, high, low + 1, high - 1, 0], rng.integers(1, 5))
            values = np.where(rng.random(shape) < 0.9, rng.choice(edges, shape), values)
        return np.asarray(values).astype(dtype)


@dataclass
class _Site:
    """One operator of a pattern, and the result that is wished of it."""

    maker: _Maker
    part: Apply
    op: Op
    shape: Shape
    dtype: np.dtype

    def __getitem__(self, knob: str) -> Any:
        return self.maker.case[knob]

    def pair(self, knob: str) -> tuple[int, int]:
        rows, columns = self[knob].split("x")
        return int(rows), int(columns)

    def operand(self, index: int, shape: Shape, dtype: Any, fixed: bool | Array = False) -> Tensor:
        listed = self.part.operands
        return self.maker.make(
            listed[index] if index < len(listed) else _ANYTHING, shape, np.dtype(dtype), fixed
        )

    def zero_point(self, knob: str, dtype: np.dtype) -> int:
        if not self[knob] or dtype.itemsize > 1:
            return 0
        low, high = limits(dtype)
        return int(self.maker.rng.choice([low or high, high, *self.maker.rng.integers(low, high, 4)]))

    def bounds(self, dtype: np.dtype, middle: float) -> dict[str, Any]:
        if not self["clamp"]:
            return {}
        low, high = (-6, 6) if dtype.kind == "f" else limits(dtype)
        reach = self.maker.rng.integers(1, 60, 2)
        return {"minimum": int(max(low, middle - reach[0])), "maximum": int(min(high, middle + reach[1]))}

    def apply(self, *operands: Tensor, **attrs: Any) -> Tensor:
        results = self.op(*operands, **attrs)
        node, known = self.maker.builder.nodes[-1], self.maker.known
        if node.macs > _MOST_MACS:
            raise GraphError(f"{node.macs:,} MACs are too many for a test")
        known.update(zip(node.outputs, evaluate(node, [known[value] for value in node.inputs]), strict=True))
        return results if isinstance(results, Tensor) else results[0]


def _elementwise(site: _Site) -> Tensor:
    """Also the guess for an operator with no recipe: operands like the result, and default attributes."""
    parameters = site.op.signature.parameters.values()
    needed = [
        each for each in parameters if each.kind != Parameter.KEYWORD_ONLY and each.default is Parameter.empty
    ]
    shapes = {"none": site.shape, "channels": site.shape[-1:], "scalar": (), "first": site.shape}
    first = site.operand(0, site.shape[-1:] if site["broadcast"] == "first" else site.shape, site.dtype)
    count = max(len(needed), len(site.part.operands))
    return site.apply(
        first, *(site.operand(index, shapes[site["broadcast"]], first.dtype) for index in range(1, count))
    )


def _bias_add(site: _Site) -> Tensor:
    data = site.operand(0, site.shape, site.dtype)
    return site.apply(data, site.operand(1, data.shape[-1:], data.dtype, fixed=True))


def _clamp(site: _Site) -> Tensor:
    data = site.operand(0, site.shape, site.dtype)
    middle = float(np.median(site.maker.known[data.value]))
    return site.apply(
        data, **site.bounds(data.dtype, np.clip(middle, -5, 5) if data.dtype == float32 else middle)
    )


def _window(site: _Site, channels: int, dilation: tuple[int, int] = (1, 1)) -> tuple[Window, Shape]:
    """A window, and the input from which it makes the wished result."""
    if len(site.shape) != 4:
        raise GraphError("a window needs rank 4")
    bare, rng = Window(site.pair("kernel"), site.pair("stride"), dilation), site.maker.rng
    paddings, extents = [], []
    for axis, outputs in enumerate(site.shape[1:3]):
        reach, stride = bare.reach(axis), bare.stride[axis]
        spare = int(rng.integers(stride))
        covered = (outputs - 1) * stride + reach
        total = 0 if site["padding"] == "valid" else max(reach - 1 - spare, 0)
        before = int(rng.integers(total + 1)) if site["padding"] == "uneven" else total // 2
        paddings.append((before, total - before))
        extents.append(covered - total + (0 if total else spare))
    return Window(bare.size, bare.stride, dilation, (paddings[0], paddings[1])), (
        site.shape[0],
        *extents,
        channels,
    )


def _products(site: _Site, data_shape: Shape, weight_shape: Shape, **attrs: Any) -> Tensor:
    data = site.operand(0, data_shape, site["data"])
    natural = data.dtype if data.dtype.itemsize != 2 else "int8"
    weights = site.operand(
        1, weight_shape, natural if site["weights"] == "data" else site["weights"], fixed=True
    )
    attrs["data_zero_point"] = site.zero_point("zero_point", data.dtype)
    return site.apply(
        data, weights, weight_zero_point=site.zero_point("weight_zero_point", weights.dtype), **attrs
    )


def _convolution(site: _Site) -> Tensor:
    channels, groups, depthwise = site.shape[-1], site["groups"], site.op is ops.depthwise_conv2d
    window, data = _window(
        site, channels // groups if depthwise else site["depth"] * groups, site.pair("dilation")
    )
    weights = (1, *window.size, channels) if depthwise else (channels, *window.size, site["depth"])
    return _products(
        site, data, weights, stride=window.stride, dilation=window.dilation, padding=window.padding
    )


def _dense(site: _Site) -> Tensor:
    return _products(site, (*site.shape[:-1], site["depth"]), (site.shape[-1], site["depth"]))


def _matmul(site: _Site) -> Tensor:
    left = site.operand(0, (*site.shape[:-1], site["depth"]), site.dtype)
    return site.apply(left, site.operand(1, (site["depth"], site.shape[-1]), left.dtype))


def _stored_product(site: _Site) -> Tensor:
    """`quantized_matmul` or `quantized_multiply`, whose operands each have a zero point."""
    if site.op is ops.quantized_matmul:
        *batch, rows, columns = site.shape if site.shape[1:] else (1, *site.shape)
        shapes = [(*batch, rows, site["depth"]), (*batch, site["depth"], columns)]
    else:
        shapes = [site.shape, site.shape if site["broadcast"] == "none" else site.shape[-1:]]
    left, right = (site.operand(index, shape, site["data"]) for index, shape in enumerate(shapes))
    zero_points = site.zero_point("zero_point", left.dtype), site.zero_point("weight_zero_point", left.dtype)
    return site.apply(left, right, zero_points=zero_points)


def _pool(site: _Site) -> Tensor:
    window, shape = _window(site, site.shape[-1])
    return site.apply(
        site.operand(0, shape, site["data"]), size=window.size, stride=window.stride, padding=window.padding
    )


def _reduction(site: _Site) -> Tensor:
    """Over height and width, as a mean is."""
    data = site.operand(0, (site["batch"], site["height"], site["width"], site.shape[-1]), site["data"])
    attrs = {"zero_point": site.zero_point("zero_point", data.dtype)} if site.op is ops.reduce_sum else {}
    return site.apply(data, axes=(1, 2), keepdims=len(site.shape) == 4, **attrs)


def _output_dtype(site: _Site) -> np.dtype:
    return np.dtype(site["data"] if site["output"] == "data" else site["output"])


def _requantize(site: _Site) -> Tensor:
    sums, dtype, rng = site.operand(0, site.shape, site.dtype), _output_dtype(site), site.maker.rng
    if "f" in (sums.dtype.kind, dtype.kind):
        raise GraphError("requantize takes and gives integers")
    input_zero_point = site.zero_point("zero_point", sums.dtype)
    zero_point = site.zero_point("output_zero_point", dtype)
    # The greatest sum comes to most of the range, or well past it.
    greatest = max(float(abs(site.maker.known[sums.value].astype(float) - input_zero_point).max()), 1)
    wanted = min(limits(dtype)[1], 2**20) * (4 if site["saturate"] else 0.9) / greatest
    factor = min(wanted, 64 if site["saturate"] else 0.9) * rng.uniform(
        0.3, 1, sums.shape[-1:] if site["per_channel"] else ()
    )
    if sums.dtype.itemsize == 1 and rng.random() < 0.3:
        factor = np.ones_like(factor)  # between uint8 and int8
    multiplier, shift = quantize_multiplier(2 ** np.floor(np.log2(factor)) if site["ties"] else factor)
    return site.apply(
        sums,
        site.operand(1, multiplier.shape, int32, multiplier),
        site.operand(2, shift.shape, int32, shift),
        dtype=dtype,
        rounding="coarse" if sums.dtype == int64 else site["rounding"],
        input_zero_point=input_zero_point,
        zero_point=zero_point,
        **site.bounds(dtype, zero_point),
    )


def _quantized_add(site: _Site) -> Tensor:
    """With the multipliers that TFLite derives: exactly a half for the input of the larger scale."""
    left, rng = site.operand(0, site.shape, site["data"]), site.maker.rng
    right = site.operand(1, site.shape if site["broadcast"] == "none" else site.shape[-1:], left.dtype)
    other = 2.0 ** -rng.integers(1, 4) if site["ties"] else rng.uniform(0.05, 0.5)
    multipliers, shifts = quantize_multiplier(rng.permutation([0.5, other]))
    return site.apply(
        left,
        right,
        zero_points=tuple(site.zero_point("zero_point", left.dtype) for _ in range(2)),
        multipliers=tuple(multipliers.tolist()),
        shifts=tuple(shifts.tolist()),
        left_shift=20 if left.dtype.itemsize == 1 else 15,
    )


def _quantize(site: _Site) -> Tensor:
    dtype, scale = _output_dtype(site), 2.0**-5 if site["ties"] else 0.03
    if site.op is ops.dequantize:
        data = site.operand(0, site.shape, site["data"])
        return site.apply(data, scale=scale, zero_point=site.zero_point("zero_point", data.dtype))
    zero_point = site.zero_point("output_zero_point", dtype)
    return site.apply(site.operand(0, site.shape, float32), dtype=dtype, scale=scale, zero_point=zero_point)


def _softmax(site: _Site) -> Tensor:
    data, table = (
        site.operand(0, site.shape, site["data"]),
        exponential_table(site.maker.rng.uniform(0.02, 0.2)),
    )
    return site.apply(data, site.operand(1, table.shape, table.dtype, table))


def _pad(site: _Site) -> Tensor:
    widths = [(int(extent > 2), int(extent > 1)) for extent in site.shape]
    data = site.operand(
        0, tuple(extent - sum(pair) for extent, pair in zip(site.shape, widths, strict=True)), site.dtype
    )
    return site.apply(data, widths=tuple(widths), value=site.zero_point("zero_point", data.dtype))


def _reshape(site: _Site) -> Tensor:
    flat = (site.shape[0], 1, 1, math.prod(site.shape[1:]))
    return site.apply(site.operand(0, flat, site.dtype), shape=site.shape)


_RECIPES: dict[Op, Callable[[_Site], Tensor]] = {
    ops.average_pool: _pool,
    ops.bias_add: _bias_add,
    ops.cast: lambda site: site.apply(site.operand(0, site.shape, site.dtype), dtype=_output_dtype(site)),
    ops.clamp: _clamp,
    ops.conv2d: _convolution,
    ops.dense: _dense,
    ops.depthwise_conv2d: _convolution,
    ops.dequantize: _quantize,
    ops.matmul: _matmul,
    ops.max_pool: _pool,
    ops.pad: _pad,
    ops.quantize: _quantize,
    ops.quantized_add: _quantized_add,
    ops.quantized_matmul: _stored_product,
    ops.quantized_multiply: _stored_product,
    ops.quantized_softmax: _softmax,
    ops.reduce_max: _reduction,
    ops.reduce_min: _reduction,
    ops.reduce_sum: _reduction,
    ops.requantize: _requantize,
    ops.reshape: _reshape,
}
