"""Build a graph by calling operators on tensors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from byoc.errors import GraphError
from byoc.ir import (
    Array,
    Graph,
    Node,
    Operator,
    Quantization,
    Shape,
    State,
    TensorType,
    Value,
    float32,
    quoted,
    verify,
)
from byoc.ops.rules import require

OPERATORS: dict[str, Any] = {}
"""The operators of `byoc.ops` by name, which is how a saved graph refers to them."""


def _calls(name: str, reflected: bool = False) -> Callable[..., "Tensor"]:
    def method(*operands: Any) -> "Tensor":
        return OPERATORS[name](*operands[:: -1 if reflected else 1])

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A value in the graph that a builder is making. Python's arithmetic on it adds nodes."""

    builder: "Builder"
    value: Value

    @property
    def type(self) -> TensorType:
        return self.value.type

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def quant(self) -> Quantization:
        """The scales of a tensor that must be quantized."""
        if self.type.quant is None:
            raise GraphError(f"needs a scale on its {self.type} operand")
        return self.type.quant

    __add__, __radd__ = _calls("add"), _calls("add", reflected=True)
    __sub__, __rsub__ = _calls("subtract"), _calls("subtract", reflected=True)
    __mul__, __rmul__ = _calls("multiply"), _calls("multiply", reflected=True)
    __truediv__, __rtruediv__ = _calls("divide"), _calls("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _calls("floor_divide"), _calls("floor_divide", reflected=True)
    __pow__, __rpow__ = _calls("power"), _calls("power", reflected=True)
    __matmul__, __rmatmul__ = _calls("matmul"), _calls("matmul", reflected=True)
    __lt__, __gt__ = _calls("less"), _calls("less", reflected=True)
    __le__, __ge__ = _calls("less_equal"), _calls("less_equal", reflected=True)
    __neg__, __abs__ = _calls("negate"), _calls("absolute")
    # Makes `array + tensor` come here, not to NumPy.
    __array_ufunc__ = None

    def __getitem__(self, index: Any) -> "Tensor":
        """NumPy's basic indexing: integers, slices, `...` and None."""
        return _indexed(self, index)

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[index] for index in range(self.shape[0]))

    def __bool__(self) -> bool:
        raise GraphError("a tensor has no value until the graph runs; use ops.where to choose by one")

    def __repr__(self) -> str:
        return repr(self.value)


def _indexed(data: Tensor, index: Any) -> Tensor:
    """What NumPy's basic indexing selects."""
    parts = index if isinstance(index, tuple) else (index,)
    basic = all(part is None or part is ... or isinstance(part, slice | int | np.integer) for part in parts)
    require(
        basic, "a tensor is indexed by integers, slices, ... and None; use ops.gather for an array of indices"
    )
    try:
        shape = np.broadcast_to(False, data.shape)[parts].shape
    except (IndexError, TypeError, ValueError) as error:
        raise GraphError(f"cannot index {data.type}: {error}") from error
    parts = tuple(part for part in parts if part is not None)
    gap = parts.index(...) if ... in parts else len(parts)
    before, after = parts[:gap], parts[gap + 1 :]
    per_axis = (*before, *[slice(None)] * (data.type.rank - len(before) - len(after)), *after)
    picked = [range(extent)[part] for extent, part in zip(data.shape, per_axis, strict=True)]
    runs = [each if isinstance(each, range) else range(each, each + 1) for each in picked]
    if runs != [range(extent) for extent in data.shape]:
        starts, steps = [max(run.start, 0) for run in runs], [run.step if len(run) > 1 else 1 for run in runs]
        data = OPERATORS["strided_slice"](data, starts=starts, steps=steps, shape=[len(run) for run in runs])
    return data if data.shape == shape else OPERATORS["reshape"](data, shape=shape)


class Builder:
    """Collects inputs, constants and nodes. Each node's types are checked as it is added."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._inputs: list[Value] = []
        self._parameters: dict[Value, Array] = {}
        self._state: dict[Value, State] = {}
        self._layer: str | None = None

    def input(
        self, name: str, shape: Sequence[int], dtype: DTypeLike = float32, quant: Quantization | None = None
    ) -> Tensor:
        """Declare the next input of the graph."""
        self._inputs.append(Value(TensorType(dtype, shape, quant), name))
        return Tensor(self, self._inputs[-1])

    def constant(self, data: ArrayLike, quant: Quantization | None = None, name: str = "") -> Tensor:
        """Copy an array into the graph."""
        return Tensor(self, Value.constant(data, name, quant))

    def fill(self, shape: Sequence[int], value: float, dtype: DTypeLike = float32) -> Tensor:
        """A tensor that holds one number everywhere."""
        return OPERATORS["fill"](self.constant(np.array(value, dtype)), shape=shape)

    def parameter(self, name: str, data: ArrayLike, quant: Quantization | None = None) -> Tensor:
        """Copy an array into the graph as a parameter that `Program.set` can replace."""
        if any(value.name == name for value in self._parameters):
            raise GraphError(f"there is already a parameter called {quoted(name)}")
        first = Value.constant(data, name, quant)
        value = replace(first, data=None)
        self._parameters[value] = first.array
        return Tensor(self, value)

    def state(self, name: str, initial: ArrayLike, quant: Quantization | None = None) -> Tensor:
        """Declare a tensor that lasts from run to run. The first run finds a copy of `initial` in it."""
        first = Value.constant(initial, name, quant)
        value = replace(first, data=None)
        self._state[value] = State(value, first.array, value)
        return Tensor(self, value)

    def update(self, state: Tensor, tensor: Tensor) -> None:
        """Say what a run leaves in a state for the next run."""
        if state.value not in self._state or not isinstance(tensor, Tensor) or tensor.builder is not self:
            raise GraphError("update takes a tensor from this builder's `state`, and another of its tensors")
        self._state[state.value] = replace(self._state[state.value], update=tensor.value)

    @contextmanager
    def layer(self, name: str) -> Iterator[None]:
        """Make the nodes added inside one layer, which is what profiles and errors speak of."""
        outer, self._layer = self._layer, name
        try:
            yield
        finally:
            self._layer = outer

    def append(
        self, op: Operator, inputs: Sequence[Value], attrs: Mapping[str, Any], name: str = ""
    ) -> tuple[Tensor, ...]:
        """Add a node whose attributes are complete. Calling an operator completes them."""
        types = op.result_types([value.type for value in inputs], attrs)
        layer = self._layer or name or f"{op.name.rpartition('.')[2]}_{len(self.nodes)}"
        name = name or ("" if self._layer else layer)
        names = [name] if len(types) == 1 else [name and f"{name}.{index}" for index in range(len(types))]
        outputs = tuple(map(Value, types, names))
        self.nodes.append(Node(op, tuple(inputs), outputs, dict(attrs), layer))
        return tuple(Tensor(self, value) for value in outputs)

    def define(self, value: Value, tensor: Tensor, since: int = 0, keep: Sequence[Value] = ()) -> bool:
        """Make the node that computes `tensor` compute `value` instead, to give it a name or scales.

        Only nodes from index `since` on are touched, and no value in `keep`. Returns whether it was done.
        """
        if not value.type.stores_like(tensor.type):
            raise GraphError(f"gives {tensor.type}, not {value.type}")
        if tensor.value in keep or not any(tensor.value in node.outputs for node in self.nodes[since:]):
            return False

        def swap(values: tuple[Value, ...]) -> tuple[Value, ...]:
            return tuple(value if each is tensor.value else each for each in values)

        self.nodes[since:] = [
            replace(node, inputs=swap(node.inputs), outputs=swap(node.outputs)) for node in self.nodes[since:]
        ]
        return True

    def build(self, *outputs: Tensor, **named_outputs: Tensor) -> Graph:
        """The verified graph that computes these outputs, in this order."""
        tensors = [*outputs, *named_outputs.values()]
        if not tensors or not all(
            isinstance(tensor, Tensor) and tensor.builder is self for tensor in tensors
        ):
            raise GraphError("build takes one or more tensors of this builder")
        names = (*(tensor.value.name for tensor in outputs), *named_outputs)
        values = tuple(tensor.value for tensor in tensors)
        inputs, state = tuple(self._inputs), tuple(self._state.values())
        graph = Graph(inputs, tuple(self.nodes), values, names, dict(self._parameters), state=state)
        verify(graph)
        return graph
