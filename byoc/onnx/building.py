"""The builder that ONNX operators are translated with, and helpers that their translations share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from byoc import ops
from byoc.errors import ByocError
from byoc.frontend import limits
from byoc.ir import Array, Node, Operator, Quantization, TensorType, Value, float32, int32
from byoc.ops import Builder, Tensor, Window, evaluate, layers
from byoc.ops.layers.movement import reshaped as reshaped
from byoc.ops.rules import require

Ints = tuple[int, ...]

LONGEST_LOOK_BACK = 48
"""How many layers are searched for the 8-bit source of a tensor. The search is recursive."""
_MOST_LAYERS = 5 * limits.MOST_OPERATORS
_SPARE_BYTES = 1 << 29
_MOST_BYTES_ADDED_BY_FOLDING = 1 << 24
_MOST_MACS_FOLDED = 1 << 27


class Unsupported(ByocError):
    """A form of an operator that byoc lacks. The message follows the operator's name, as in "on int8"."""


class LayerBuilder(Builder):
    """Builds only the layers that a .tflite file can hold, and computes those on constants at once.

    ONNX graphs work out shapes with ordinary operators, and later operators need the results as numbers.
    """

    def __init__(self, file_bytes: int) -> None:
        super().__init__()
        self.producers: dict[Value, Node] = {}
        """The node that gave each value, even if that node was replaced by constants."""
        self.error_functions: dict[Value, Tensor] = {}
        """The operand of each Erf, which takes several layers."""
        self._masks: set[Value] = set()
        self._bytes_left = limits.MOST_REUSE * file_bytes + _SPARE_BYTES

    def spend(self, kind: TensorType) -> None:
        """Allow for a constant of this type, before it is made."""
        limits.check_tensor(kind)
        self._bytes_left -= kind.nbytes
        require(self._bytes_left >= 0, "its constants are past the limit for a file of this size")

    def constant(self, data: ArrayLike, quant: Quantization | None = None, name: str = "") -> Tensor:
        array = np.asarray(data)
        self.spend(TensorType(array.dtype, array.shape))
        return super().constant(array, quant, name)

    def append(
        self, op: Operator, inputs: Sequence[Value], attrs: Mapping[str, Any], name: str = ""
    ) -> tuple[Tensor, ...]:
        assert op.types, f"no model file holds {op.name}"
        is_known = all(value.is_constant for value in inputs)
        if not is_known and (dtype := inputs[op.data_operand].dtype) not in op.types:
            raise Unsupported(f"on {dtype}")
        super().append(op, inputs, attrs, name)
        require(len(self.nodes) <= _MOST_LAYERS, f"the model is past the limit of {_MOST_LAYERS:,} layers")
        node = self.nodes.pop()
        for value in node.outputs:
            limits.check_tensor(value.type)
        if isinstance(attrs.get("padding"), tuple):
            limits.check_window(Window.of(node), inputs[0].type)
        if not any(value.type.size for value in node.outputs):
            node = self._with_data(node, [np.zeros(value.shape, value.dtype) for value in node.outputs])
        elif is_known and _is_worth_folding(node):
            for value in node.outputs:
                self.spend(value.type)
            node = self._with_data(node, evaluate(node, [value.array for value in inputs]))
        else:
            self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))
        if op.keeps_scale and self.nodes[-1:] == [node] and any(map(self.is_mask, inputs)):
            self._masks.update(value for value in node.outputs if value.dtype == float32)
        return tuple(Tensor(self, value) for value in node.outputs)

    def is_mask(self, value: Value) -> bool:
        """Whether a tensor may hold a -inf that the file itself gives, as an attention mask does."""
        if value.is_constant and value.dtype == float32:
            return bool(value.array.min(initial=0) == -np.inf)
        return value in self._masks

    def _with_data(self, node: Node, arrays: Sequence[Array]) -> Node:
        results = zip(node.outputs, arrays, strict=True)
        return replace(
            node, outputs=tuple(Value.constant(array, "", value.type.quant) for value, array in results)
        )

    def relabelled(self, data: Tensor, quant: Quantization | None) -> Tensor:
        """The same stored integers with another scale. In ONNX a scale belongs to a use, not to a tensor."""
        if data.type.quant == quant:
            return data
        value = Value(TensorType(data.dtype, data.shape, quant), "", data.value.data)
        if not value.is_constant:
            self.nodes.append(
                Node(ops.reshape, (data.value,), (value,), {"shape": data.shape}, self._layer or "")
            )
        return Tensor(self, value)


def _is_worth_folding(node: Node) -> bool:
    allowance = 8 * sum(value.type.nbytes for value in node.inputs) + _MOST_BYTES_ADDED_BY_FOLDING
    return sum(value.type.nbytes for value in node.outputs) <= allowance and node.macs <= _MOST_MACS_FOLDED


def builder_of(tensor: Tensor) -> LayerBuilder:
    assert isinstance(tensor.builder, LayerBuilder)
    return tensor.builder


def made_by(tensor: Tensor, op: Operator, activation: str = "none") -> list[Tensor]:
    """The operands of the layer that gave a tensor, if that layer is `op` with this activation. Else none."""
    node = builder_of(tensor).producers.get(tensor.value)
    if node is None or node.op is not op or node.attrs.get("activation", "none") != activation:
        return []
    return [Tensor(tensor.builder, value) for value in node.inputs]


def number_in(tensor: Tensor, rank: int = 0) -> float | None:
    """The one number of a constant that would add no axis to a tensor of this rank. Otherwise None."""
    is_number = tensor.value.is_constant and tensor.type.size == 1 and tensor.type.rank <= max(rank, 1)
    return tensor.value.array.item() if is_number else None


def constant_like(tensor: Tensor, data: ArrayLike) -> Tensor:
    return tensor.builder.constant(np.asarray(data).astype(tensor.dtype, copy=False))


def cast(data: Tensor, dtype: DTypeLike) -> Tensor:
    return data if data.dtype == dtype else ops.cast(data, dtype=dtype)


def floats(data: Tensor) -> Tensor:
    """The data of an operator that byoc has only in float32."""
    if data.dtype != float32:
        raise Unsupported(f"on {data.dtype}")
    return data


def widened(data: Tensor) -> Tensor:
    """Narrow integers as int32, since TFLite's layers take them to be quantized."""
    return cast(data, int32) if data.dtype.itemsize < 4 else data


def transposed(data: Tensor, *axes: int) -> Tensor:
    return data if axes == tuple(range(data.type.rank)) else ops.transpose(data, axes=axes)


def moved_axis(data: Tensor, source: int, destination: int) -> Tensor:
    """NumPy's `moveaxis`."""
    axes = list(range(data.type.rank))
    axes.insert(destination % len(axes), axes.pop(source))
    return transposed(data, *axes)


def joined(first: Tensor, *others: Tensor, axis: int) -> Tensor:
    parts = [each for each in (first, *others) if each.type.size] or [first, *others]
    if len({each.type.quant for each in parts}) > 1:
        parts = [builder_of(each).relabelled(each, None) for each in parts]
    return layers.concatenate(*parts, axis=axis) if len(parts) > 1 else parts[0]


def sliced(data: Tensor, runs: Mapping[int, range]) -> Tensor:
    """The elements at a run of indices along each of some axes."""
    whole = [range(extent) for extent in data.shape]
    picked = [runs.get(axis, each) for axis, each in enumerate(whole)]
    starts, sizes = [run.start for run in picked], [len(run) for run in picked]
    if picked == whole:
        return data
    if not all(sizes):
        return constant_like(data, np.zeros(sizes))
    steps = [run.step if len(run) > 1 else 1 for run in picked]
    if set(steps) == {1}:
        return layers.slice_box(data, starts=starts, sizes=sizes)
    ends = [run[-1] + (1 if step > 0 else -1) for run, step in zip(picked, steps, strict=True)]
    open_ends = sum((end < 0) << axis for axis, end in enumerate(ends))
    return layers.strided_slice(data, begin=starts, end=ends, strides=steps, end_mask=open_ends)


def padded(data: Tensor, widths: Sequence[Sequence[int]], value: float = 0) -> Tensor:
    """Pad each axis with a number. A negative width cuts elements off instead."""
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    if any(map(any, added)):
        is_real_zero = value == 0 and not data.type.quant
        data = layers.pad(data, widths=added) if is_real_zero else ops.pad(data, widths=added, value=value)
    kept = {
        axis: range(max(-before, 0), extent + min(after, 0))
        for axis, (extent, (before, after)) in enumerate(zip(data.shape, widths, strict=True))
    }
    return sliced(data, kept)


def taken(data: Tensor, indices: Array, axis: int) -> Tensor:
    """The entries at known indices along an axis."""
    if np.array_equal(indices, np.arange(data.shape[axis])):
        return data
    return layers.gather(data, data.builder.constant(indices.astype(int32)), axis=axis)


def check_shape(*shape: int) -> None:
    """Refuse a shape that is past byoc's limits, before any array of that size is made."""
    limits.check_tensor(TensorType(int32, shape))
