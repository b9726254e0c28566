"""Settle the shapes of a model's inputs, where its file leaves some axes open."""

from collections.abc import Mapping, Sequence

from byoc.errors import GraphError
from byoc.frontend import limits
from byoc.ir import Graph, Shape, TensorType, Value, quoted
from byoc.ops.rules import require

Shapes = Mapping[str, Sequence[int]]


def input_shapes(
    declared: Graph, open_axes: Sequence[Sequence[int]], batch: int | None, shapes: Shapes
) -> list[Shape]:
    """The shape of each input of `declared`, whose extents on `open_axes` are only placeholders.

    `batch` sets each first axis that is open. `shapes` sets whole shapes by the inputs' names.
    """
    for name in shapes:
        require(
            declared.inputs_called(name),
            f"there is no input {quoted(name)} to give a shape; it has {declared.describe_inputs()}",
        )
    given = {value: shape for name, shape in shapes.items() for value in declared.inputs_called(name)}
    settled = []
    for value, axes in zip(declared.inputs, open_axes, strict=True):
        settled.append(_input_shape(value, axes, batch, given.get(value)))
        limits.check_tensor(TensorType(value.dtype, settled[-1]))
    return settled


def fits(shape: Shape, declared: Shape, open_axes: Sequence[int]) -> bool:
    """Whether a shape is the declared one on every axis that is not open."""
    return len(shape) == len(declared) and all(
        extent == declared[axis] or axis in open_axes for axis, extent in enumerate(shape)
    )


def _input_shape(
    value: Value, open_axes: Sequence[int], batch: int | None, given: Sequence[int] | None
) -> Shape:
    extents = [-1 if axis in open_axes else extent for axis, extent in enumerate(value.shape)]
    described = f"input {quoted(value.name)} is {extents}"
    if given is not None:
        shape = TensorType(value.dtype, given).shape
        if not (all(shape) and fits(shape, value.shape, open_axes)):
            is_batched = value.shape == (1, *shape[1:]) and shape[:1] > (1,)
            hint = "; set its batch with --batch, or with batch= in Python" * is_batched
            raise GraphError(f"{described}, so it cannot be {list(shape)}{hint}")
        return shape
    require(
        all(extent > 1 for axis, extent in enumerate(value.shape) if axis and axis in open_axes),
        f"{described}, with more open than its batch; give its shape with --shape NAME=1,2,..., "
        f"or with shapes={{{quoted(value.name)}: [...]}} in Python",
    )
    return (batch, *value.shape[1:]) if batch and 0 in open_axes else value.shape
