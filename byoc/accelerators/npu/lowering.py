"""Turns a region's matches into operations. Each pattern has the method of its name."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from byoc import ops
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import Base, Formula, Mode
from byoc.accelerators.npu.layouts import ByteLayout, ByteStorage
from byoc.accelerators.npu.moving import Mover, nhwc
from byoc.accelerators.npu.operations import (
    Centre,
    Finish,
    MatrixProduct,
    Operation,
    Resampling,
    Sliding,
    Softmax,
    Taps,
)
from byoc.accelerators.npu.resizing import resize
from byoc.accelerators.npu.scaling import finish_of, pair_of
from byoc.backend import Match, Region, Window
from byoc.ir import Array, Shape, Value
from byoc.ops.rules import limits
from byoc.passes.tables import sole_source, tabulate


class Lowered(NamedTuple):
    operations: list[Operation]
    inputs: dict[Value, ByteStorage]
    outputs: dict[Value, ByteStorage]


def lower(region: Region, config: Config) -> Lowered:
    lowering = _Lowering(region, config)
    mover = lowering.mover
    for value in region.inputs:
        mover.layouts[value] = ByteLayout.dense(value.shape, base=Base.INPUTS)
    inputs = {value: mover.layouts[value].storage for value in region.inputs}
    outputs = {}
    for match in region.matches:
        mover.layer = match.layer
        layout = mover.layouts[match.output] = lowering.result(match)
        if region.is_output(match.output):
            # Each output needs bytes of its own, which an operation writes.
            if layout.storage.base is not Base.WORKSPACE or not layout.fills_storage:
                source, layout = layout, ByteLayout.dense(layout.shape)
                mover.copy(source, layout)
            layout.storage.base, outputs[match.output] = Base.OUTPUTS, layout.storage
    return Lowered(mover.operations, inputs, {value: outputs[value] for value in region.outputs})


class _Lowering:
    def __init__(self, region: Region, config: Config) -> None:
        self.mover, self._region, self._config = Mover(config.lanes), region, config
        self._finishes: dict[Value, set[Finish]] = {}
        """The finishes that make a value's bytes, if those bytes reach other layers only through it."""

    def result(self, match: Match) -> ByteLayout:
        source = sole_source(match.nodes)
        if source is not None:
            return self._through_table(match, source, tabulate(match.nodes, source))
        layout: ByteLayout = getattr(self, match.pattern.name)(match)
        return layout

    def _layout(self, value: Value) -> ByteLayout:
        if value not in self.mover.layouts:
            self.mover.layouts[value] = ByteLayout.constant(value.array)
        return self.mover.layouts[value]

    def _inherit_finishes(self, match: Match, operands: Sequence[Value]) -> set[Finish]:
        """The match takes over its operands' finishes, if each has some and no other layer reads it."""
        for value in operands:
            is_shared = self._region.is_output(value) or set(self._region.users(value)) - set(match.nodes)
            if is_shared or value not in self._finishes:
                return set()
        self._finishes[match.output] = {finish for value in operands for finish in self._finishes[value]}
        return self._finishes[match.output]

    def _add(
        self, match: Match, kind: type[Operation], inputs: Sequence[ByteLayout], shape: Shape, **fields: Any
    ) -> ByteLayout:
        """One operation that writes the match's whole result, in an NHWC shape."""
        result = ByteLayout.dense(nhwc(shape))
        operation = self.mover.add(kind, inputs, result, **fields)
        # A softmax needs the tables itself.
        if kind is not Softmax:
            self._finishes[match.output] = {operation.finish}
        return self.mover.reshaped(result, match.output.shape)

    def _elementwise(
        self, match: Match, operands: Sequence[ByteLayout], finish: Finish, **fields: Any
    ) -> ByteLayout:
        self._finishes[match.output] = {finish}
        return self.mover.elementwise(operands, match.output.shape, finish=finish, **fields)

    def _through_table(self, match: Match, source: Value, table: Array) -> ByteLayout:
        """A function of one value goes behind the operations that feed it, unless others read them too."""
        by_bits = np.roll(table, limits(source.dtype)[0]).view(np.uint8)
        layout = self.mover.reshaped(self._layout(source), match.output.shape)
        finishes = self._inherit_finishes(match, [source])
        if not finishes:
            return self._elementwise(match, [layout], Finish(table=by_bits))
        for finish in finishes:
            finish.table = by_bits if finish.table is None else by_bits[finish.table]
        return layout

    # Layouts

    def _rearranged(self, match: Match, layout: ByteLayout) -> ByteLayout:
        self._inherit_finishes(match, [match["data"]])
        return layout

    def reshape(self, match: Match) -> ByteLayout:
        return self._rearranged(match, self.mover.reshaped(self._layout(match["data"]), match.output.shape))

    def transpose(self, match: Match) -> ByteLayout:
        return self._rearranged(match, self._layout(match["data"]).transposed(match.root.attrs["axes"]))

    def slice(self, match: Match) -> ByteLayout:
        return self._rearranged(match, self._layout(match["data"]).sliced(**match.root.attrs))

    def broadcast(self, match: Match) -> ByteLayout:
        return self._rearranged(match, self._layout(match["data"]).broadcast(match.output.shape))

    def concatenate(self, match: Match) -> ByteLayout:
        values = [value for value in match.root.inputs if value.type.size]
        self._inherit_finishes(match, values)
        parts = list(map(self._layout, values))
        return self.mover.concatenated(parts, match.root.attrs["axis"], self._region.is_output(match.output))

    def pad(self, match: Match) -> ByteLayout:
        data, widths, value = match["data"], match.root.attrs["widths"], int(match.root.attrs["value"])
        if len(widths) != 4 or any(widths[0] + widths[3]):
            return self.mover.padded(self._layout(data), widths, value)
        return self._sliding(
            match,
            window=Window((1, 1), padding=widths[1:3]),
            centres=(Centre.of(data.dtype, value),),
            finish=Finish(zero_point=value, bounds=limits(data.dtype)),
        )

    def gather(self, match: Match) -> ByteLayout:
        data, axis, indices = match["data"], match.root.attrs["axis"], match["indices"].array.ravel()
        shape, along = data.shape, axis - 1
        if len(shape) != 4 or axis not in (1, 2):
            shape, along = (1, math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])), 1
        firsts = [indices if each == along else np.arange(shape[1 + each]) for each in (0, 1)]
        taps = tuple(map(Taps.copying, firsts))
        source = self.mover.images(self._layout(data), shape)
        return self._add(match, Resampling, [source], (shape[0], *map(len, firsts), shape[3]), taps=taps)

    def bilinear(self, match: Match) -> ByteLayout:
        result = resize(self.mover, self._config, match.root, self.mover.images(self._layout(match["data"])))
        self._finishes[match.output] = {self.mover.operations[-1].finish}
        return result

    # Windows

    def _sliding(self, match: Match, **fields: Any) -> ByteLayout:
        source = self.mover.images(self._layout(match["data"]))
        return self._add(match, Sliding, [source], match.output.shape, **fields)

    def weighted(self, match: Match) -> ByteLayout:
        node, data = match.nodes[0], match["data"]
        centre = Centre.of(match["weights"].dtype, node.attrs["weight_zero_point"])
        weights = match["weights"].array.view(np.uint8) - np.uint8(centre.zero_point)
        centres = Centre.of(data.dtype, node.attrs["data_zero_point"]), centre
        fields = {"centres": centres, "finish": finish_of(match)}
        if node.op is ops.dense:
            return self._sliding(match, mode=Mode.DOT, weights=weights[:, None, None], **fields)
        if node.op is ops.depthwise_conv2d:
            weights = weights.transpose(3, 1, 2, 0)
        mode = Mode.LANEWISE if weights.shape[3] == 1 and len(weights) == data.shape[3] else Mode.DOT
        return self._sliding(match, mode=mode, window=Window.of(node), weights=weights, **fields)

    def requantize(self, match: Match) -> ByteLayout:
        """Only a scale for each channel comes here. With one scale, it is a function of one value."""
        centre = Centre.of(match["data"].dtype, match.root.attrs["input_zero_point"])
        return self._sliding(match, centres=(centre,), finish=finish_of(match))

    def pool(self, match: Match) -> ByteLayout:
        data, node, clamp = match["data"], match.nodes[0], match.find(ops.clamp)
        bounds = (clamp.attrs["minimum"], clamp.attrs["maximum"]) if clamp else limits(data.dtype)
        averages = node.op is ops.average_pool
        # Counted from the least value, a maximum's padding is 0 and never wins.
        zero_point = 0 if averages else limits(data.dtype)[0]
        fields: dict[str, Any] = {
            "formula": Formula.SUM if averages else Formula.MAX,
            "averages": averages,
            "centres": (Centre.of(data.dtype, zero_point),),
        }
        finish = Finish(zero_point=zero_point, bounds=bounds)
        source, window = self.mover.images(self._layout(data)), Window.of(node)
        if not averages and (passes := _separated(window)):
            down, window = passes
            maxima = ByteLayout.dense((*match.output.shape[:2], *data.shape[2:]))
            self.mover.add(Sliding, [source], maxima, window=down, finish=replace(finish), **fields)
            source = maxima
        return self._add(match, Sliding, [source], match.output.shape, window=window, finish=finish, **fields)

    def sum(self, match: Match) -> ByteLayout:
        attrs = match.nodes[0].attrs
        centres = (Centre.of(match["data"].dtype, attrs["zero_point"]),)
        return self._reduced(match, attrs["axes"], Formula.SUM, centres=centres, finish=finish_of(match))

    def extreme(self, match: Match) -> ByteLayout:
        data, is_max = match["data"], match.root.op is ops.reduce_max
        start = limits(data.dtype)[0 if is_max else 1]
        return self._reduced(
            match,
            match.root.attrs["axes"],
            Formula.MAX if is_max else Formula.MIN,
            centres=(Centre.of(data.dtype, start),),
            finish=Finish(zero_point=start, bounds=limits(data.dtype)),
        )

    def _reduced(self, match: Match, axes: Sequence[int], formula: Formula, **fields: Any) -> ByteLayout:
        """A reduction is a window over an image. Neighbouring axes that are reduced or kept form runs.

        From the last run back, they become the channels, the window's width, the result's columns, the
        window's height and the batch. With more than five runs, the reduced axes are first moved to the end.
        """
        layout = self._layout(match["data"])
        long = [axis for axis, extent in enumerate(layout.shape) if extent > 1]
        runs = [[layout.shape[axis] for axis in run] for _, run in groupby(long, lambda axis: axis in axes)]
        runs += [[]] * (not long or long[-1] in axes)
        if len(runs) > 5:
            kept = [axis for axis in range(len(layout.shape)) if axis not in axes]
            layout = layout.transposed([*kept, *axes])
            runs = [list(layout.shape[: len(kept)]), list(layout.shape[len(kept) :]), []]
        while len(runs) < 5:
            runs.insert(0, [])
        _, above, between, inner, _ = runs
        batch, height, columns, width, depth = map(math.prod, runs)
        shape: Shape = batch, height, columns * width, depth
        result = batch, 1, columns, depth
        mode, window = Mode.LANEWISE, Window((height, width), stride=(1, width))
        if depth == 1 and formula is Formula.SUM:
            mode, window = Mode.DOT, Window((height, 1))
            shape = (batch, height, columns, width) if above else nhwc((*between, width))
            result = (shape[0], shape[1] // height, shape[2], 1)
        elif not above and len(inner) > 1:
            shape, result = (columns, width // inner[-1], inner[-1], depth), (columns, 1, 1, depth)
            window = Window(shape[1:3])
        elif not above:
            shape, result, window = (1, columns, width, depth), (1, columns, 1, depth), Window((1, width))
        source = self.mover.images(layout, shape)
        return self._add(
            match, Sliding, [source], result, mode=mode, window=window, formula=formula, **fields
        )

    # Two activations

    def pair(self, match: Match) -> ByteLayout:
        pair = pair_of(match)
        operands, centres = [self._layout(value) for value in pair.operands], pair.centres
        # The factor that stays the same for longer is the one to hold.
        if pair.formula is Formula.MULTIPLY and operands[0].size < operands[1].size:
            operands, centres = operands[::-1], centres[::-1]
        # Only bytes that each lane reads for itself can be told by their sign.
        if pair.formula is Formula.PRELU:
            operands[0] = operands[0].broadcast(match.output.shape)
            if not all(stride for _, stride in operands[0].axes):
                operands[0] = self.mover.dense(operands[0])
        return self._elementwise(
            match, operands, pair.finish, formula=pair.formula, centres=centres, input_scales=pair.scales
        )

    def product(self, match: Match) -> ByteLayout:
        node = match.nodes[0]
        left, right = (self._layout(value) for value in node.inputs)
        if node.op is ops.dense:
            left = self.mover.reshaped(left, (left.size // left.shape[-1], left.shape[-1]))
            zero_points = node.attrs["data_zero_point"], node.attrs["weight_zero_point"]
            batch: Shape = ()
        else:
            zero_points, batch = node.attrs["zero_points"], node.output.shape[:-2]
            left = _swapped(left) if node.attrs["transpose_left"] else left
            right = right if node.attrs["transpose_right"] else _swapped(right)
        sources = [self.mover.images(each.broadcast((*batch, *each.shape[-2:]))) for each in (left, right)]
        centres = tuple(map(Centre.of, (value.dtype for value in node.inputs), zero_points))
        shape = (*batch, left.shape[-2], right.shape[-2])
        return self._add(match, MatrixProduct, sources, shape, centres=centres, finish=finish_of(match))

    def softmax(self, match: Match) -> ByteLayout:
        data = match["data"]
        least, _ = limits(data.dtype)
        return self._add(
            match,
            Softmax,
            [self.mover.images(self._layout(data))],
            data.shape,
            exponentials=match["table"].array,
            centres=(Centre.of(data.dtype, least),),
            finish=Finish(zero_point=least, bounds=limits(data.dtype)),
        )


def _separated(window: Window) -> tuple[Window, Window] | None:
    """A maximum as one down each column and then one across, if that takes at most half the steps."""
    (height, width), (down, across), (above, beside) = window.size, window.stride, window.padding
    if 2 * (height * across + width) > height * width:
        return None
    return (
        Window((height, 1), stride=(down, 1), padding=(above, (0, 0))),
        Window((1, width), stride=(1, across), padding=((0, 0), beside)),
    )


def _swapped(matrices: ByteLayout) -> ByteLayout:
    rank = len(matrices.shape)
    return matrices.transposed((*range(rank - 2), rank - 1, rank - 2))
