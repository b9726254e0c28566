"""Collects a region's operations, and moves bytes only where no layout can describe what is asked for."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from byoc.accelerators.npu.isa import Base
from byoc.accelerators.npu.layouts import ByteLayout, ByteStorage, Home, View
from byoc.accelerators.npu.operations import Elementwise, Operation, Transposition
from byoc.ir import Shape, Value

_LONGEST_REPEATED_ROW = 4096
_MOST_CHANNEL_GROUPS = 8


def nhwc(shape: Shape) -> Shape:
    """The last three axes as an image, and the others as its batch."""
    *batch, height, width, channels = (1, 1, 1, *shape)
    return math.prod(batch), height, width, channels


def _all_reshaped(layouts: Sequence[ByteLayout], shape: Shape) -> list[ByteLayout] | None:
    """Layouts in another shape, if strides can describe every one of them."""
    reshaped = [each for layout in layouts if (each := layout.reshaped(shape))]
    return reshaped if len(reshaped) == len(layouts) else None


def _in_four_axes(layouts: Sequence[ByteLayout]) -> Iterator[list[ByteLayout]]:
    """Layouts of one shape as batches of images: one batch each, or several if strides do not allow it."""
    shape = layouts[0].shape
    *outer, columns, channels = (1, 1, *shape)
    for attempt in shape, (*(extent for extent in outer if extent > 1), columns, channels):
        if merged := _all_reshaped(layouts, nhwc(attempt)):
            yield merged
            return
    # Join two of the outer axes if all strides allow it, and otherwise take the shortest an entry at a time.
    for axis in range(len(shape) - 3):
        fewer = *shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]
        if merged := _all_reshaped(layouts, fewer):
            yield from _in_four_axes(merged)
            return
    shortest = shape.index(min(shape[:-2]))
    for index in range(shape[shortest]):
        yield from _in_four_axes([_at(each, shortest, index) for each in layouts])


def _at(layout: ByteLayout, axis: int, index: int) -> ByteLayout:
    """One entry of an axis, without that axis."""
    others = [each for each in range(len(layout.shape)) if each != axis]
    return layout.along(axis, index, 1).transposed(others)


def _by_channel_group(source: ByteLayout, target: ByteLayout) -> list[tuple[ByteLayout, ByteLayout]]:
    """Cuts a copy that sends each pixel's groups of channels to different rows, as depth to space does.

    The copy of one group writes whole rows. A single copy would write a few bytes at a time.
    """
    if len(source.shape) > 3:
        *_, columns, groups, channels = source.shape
        is_in_pixel = source.strides[-2:] == (channels, 1) and 1 < groups <= _MOST_CHANNEL_GROUPS
        if is_in_pixel and columns > groups and target.strides[-3] == channels:
            axis = len(source.shape) - 2
            return [(_at(source, axis, group), _at(target, axis, group)) for group in range(groups)]
    return [(source, target)]


def _unrepeated(layout: ByteLayout) -> ByteLayout:
    """An operand with its broadcast rows, columns and channels at extent 1."""
    image = (
        extent if stride else 1 for extent, stride in zip(layout.shape[1:], layout.strides[1:], strict=True)
    )
    return layout._replace(shape=(layout.shape[0], *image))


class Mover:
    def __init__(self, lanes: int) -> None:
        self.operations: list[Operation] = []
        self.layouts: dict[Value, ByteLayout] = {}
        self.layer = ""
        """The name that new operations get."""
        self._lanes = lanes
        self._written_as: dict[ByteStorage, Shape] = {}

    def add(
        self, kind: type[Operation], inputs: Sequence[ByteLayout], output: ByteLayout, **fields: Any
    ) -> Operation:
        operation = kind(name=self.layer, inputs=list(map(View, inputs)), output=View(output), **fields)
        self.operations.append(operation)
        self._written_as[output.storage] = output.shape
        return operation

    def dense(self, layout: ByteLayout, order: Sequence[int] | None = None) -> ByteLayout:
        """A copy on a new storage. A constant is copied now, and anything else when the region runs."""
        result = ByteLayout.dense(layout.shape, order)
        if layout.storage.base is Base.CONSTANTS:
            ordered = layout if order is None else layout.transposed(order)
            return result._replace(storage=ByteLayout.constant(ordered.array).storage)
        self.copy(layout, result)
        return result

    def reshaped(self, layout: ByteLayout, shape: Shape) -> ByteLayout:
        result = layout.reshaped(shape) or self.dense(layout).reshaped(shape)
        assert result is not None
        return result

    def images(self, layout: ByteLayout, shape: Shape | None = None) -> ByteLayout:
        """A layout that an operation can read, in an NHWC shape."""
        shape = nhwc(layout.shape if shape is None else shape)
        result = layout.reshaped(shape)
        return result if result and View.suits(result) else self.reshaped(self.dense(layout), shape)

    def copy(self, source: ByteLayout, target: ByteLayout) -> None:
        source, target = source.transposed(target.order), target.transposed(target.order)
        long = [axis for axis, extent in enumerate(source.shape) if extent > 1]
        inner = next((axis for axis in long if source.strides[axis] == 1), None)
        across = max(long, default=0)
        # Bytes lie side by side along `inner` in the source, but along `across` in the target.
        if inner is not None and inner != across and target.strides[across] == 1 and source.strides[across]:
            axes = [
                *(axis for axis in range(len(source.shape)) if axis not in (across, inner)),
                across,
                inner,
            ]
            for read, written in _in_four_axes([source.transposed(axes), target.transposed(axes)]):
                self.add(Transposition, [read], written.transposed((0, 1, 3, 2)))
            return
        # The outer axes follow the source, so that its tiles may still be on chip.
        last = len(source.shape) - 1
        axes = [*(axis for axis in source.order if axis != last), *[last] * (last >= 0)]
        for read, written in _by_channel_group(source.transposed(axes), target.transposed(axes)):
            self._elementwise([read], written)

    def elementwise(self, operands: Sequence[ByteLayout], shape: Shape, **fields: Any) -> ByteLayout:
        """The result lies in the order of the largest operand, so that a transposed one stays where it is."""
        main = max(operands, key=lambda each: (each.size, each.storage.base is not Base.CONSTANTS))
        order = main.broadcast(shape).order
        result = ByteLayout.dense(shape, order)
        ordered = []
        for operand in operands:
            own = operand.broadcast((1,) * (len(shape) - len(operand.shape)) + operand.shape).transposed(
                order
            )
            if own.axes and own.axes[-1][1] not in (0, 1):
                own = self.dense(own)
            ordered.append(own.broadcast(result.transposed(order).shape))
        target = result.transposed(order)
        # The shape in which the operand was made lets the two operations share a stage.
        made_as = self._written_as.get(main.storage)
        if made_as and math.prod(made_as) == target.size:
            target, *ordered = _all_reshaped([target, *ordered], made_as) or [target, *ordered]
        self._elementwise(ordered, target, **fields)
        return result

    def _elementwise(self, operands: Sequence[ByteLayout], target: ByteLayout, **fields: Any) -> None:
        layouts = [target, *operands]
        # Bytes that do not lie side by side become pixels of one channel.
        if target.shape and not all(View.suits(each) or not each.strides[-1] for each in layouts):
            layouts = [each._replace(shape=(*each.shape, 1), strides=(*each.strides, 1)) for each in layouts]
        for written, *read in _in_four_axes(layouts):
            self.add(Elementwise, [self._operand(each) for each in read], written, **fields)

    def _operand(self, layout: ByteLayout) -> ByteLayout:
        """A constant for few channels is repeated along the row, which then fills the lanes as one run."""
        operand, (_, _, width, channels) = _unrepeated(layout), layout.shape
        is_narrow = channels < self._lanes and width * channels <= _LONGEST_REPEATED_ROW
        if (
            layout.storage.base is Base.CONSTANTS
            and is_narrow
            and operand.shape[2:] not in ((1, 1), layout.shape[2:])
        ):
            return self.dense(operand.broadcast((*operand.shape[:2], width, channels)))
        return operand

    def concatenated(self, parts: Sequence[ByteLayout], axis: int, in_order: bool = False) -> ByteLayout:
        """Operations write their results straight into it where they can. `in_order` makes it dense."""
        parts = _rejoined(parts, axis)
        if len(parts) == 1:
            return parts[0]
        shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])
        largest = max(parts, key=lambda part: (part.storage.base is Base.WORKSPACE, part.size))
        order = list(range(len(shape))) if in_order else largest.order
        result, start = ByteLayout.dense(shape, order), 0
        storages = [part.storage for part in parts]
        for part in parts:
            target, start = result.along(axis, start, part.shape[axis]), start + part.shape[axis]
            stride = result.strides[axis]
            home = Home(result.storage, target.offset, part.shape[axis] * stride, shape[axis] * stride)
            is_own = part.storage.base is Base.WORKSPACE and storages.count(part.storage) == 1
            if not (is_own and part.transposed(order).fills_storage and self._move(part.storage, home)):
                self.copy(part, target)
        return result

    def _move(self, storage: ByteStorage, home: Home) -> bool:
        """Make a storage part of another, unless some operation or value could then not describe it."""
        values = {value: each.moved(home) for value, each in self.layouts.items() if each.storage is storage}
        views = {
            view: view.layout.moved(home)
            for operation in self.operations
            for view in (*operation.inputs, operation.output)
            if view.storage is storage
        }
        moved = {view: View(layout) for view, layout in views.items() if layout and View.suits(layout)}
        if len(moved) < len(views) or not all(values.values()):
            return False
        self.layouts |= {value: layout for value, layout in values.items() if layout}
        for operation in self.operations:
            operation.inputs = [moved.get(view, view) for view in operation.inputs]
            operation.output = moved.get(operation.output, operation.output)
        return True

    def padded(self, layout: ByteLayout, widths: Sequence[tuple[int, int]], byte: int) -> ByteLayout:
        filler = ByteLayout.constant(np.array(byte % 256, np.uint8))
        for axis, (before, after) in reversed(list(enumerate(widths))):
            ends = (filler.broadcast(layout.along(axis, 0, width).shape) for width in (before, after))
            parts = next(ends), layout, next(ends)
            layout = self.concatenated([part for part in parts if part.shape[axis]], axis)
        return layout


def _rejoined(parts: Sequence[ByteLayout], axis: int) -> list[ByteLayout]:
    """Neighbours that were cut from one tensor become one part again."""
    joined = [parts[0]]
    for part in parts[1:]:
        last = joined[-1]
        if last.along(axis, last.shape[axis], part.shape[axis]) == part:
            joined[-1] = last.along(axis, 0, last.shape[axis] + part.shape[axis])
        else:
            joined.append(part)
    return joined
