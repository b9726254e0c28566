"""What a graph is made of: operators, values and nodes. All are immutable and compare by identity."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from byoc.ir.types import Array, Quantization, Shape, TensorType


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """A primitive has a NumPy `meaning`. A composite has an `expansion` into other operators."""

    name: str
    infer: Callable[..., TensorType | tuple[TensorType, ...]]
    meaning: Callable[..., Any] | None = None
    expansion: Callable[..., Any] | None = None
    macs_per_output: Callable[..., int] | None = None
    commutative: bool = False
    whole: bool = False
    """Whether it is a layer as model files have it, which the first pass splits unless a target takes it."""
    pure: bool = False
    """Whether equal inputs give equal outputs, so that passes may fold or merge its nodes."""
    types: tuple[np.dtype, ...] = ()
    """The element types that its data may have in a model file. Empty if no model file has the operator."""
    data_operand: int = 0
    """Which operand is that data."""
    keeps_scale: bool = False
    """Whether its results are its operands' stored values, so that all of them need one scale."""
    updates: tuple[int, ...] = ()
    """Which operands are its state. It gives one result, and then the new value of each of those."""

    def result_types(self, types: Sequence[TensorType], attrs: Mapping[str, Any]) -> tuple[TensorType, ...]:
        results = self.infer(*types, **attrs)
        return results if isinstance(results, tuple) else (results,)

    def count_macs(self, types: Sequence[TensorType], attrs: Mapping[str, Any], results: int) -> int:
        return self.macs_per_output(*types, **attrs) * results if self.macs_per_output else 0

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor in a graph. It is a constant when it has `data`, which is read-only."""

    type: TensorType
    name: str = ""
    data: Array | None = None

    @classmethod
    def constant(cls, data: ArrayLike, name: str = "", quant: Quantization | None = None) -> "Value":
        """A constant that holds its own copy of `data`."""
        array = np.array(data, order="C")
        array.flags.writeable = False
        return cls(TensorType(array.dtype, array.shape, quant), name, array)

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def array(self) -> Array:
        """The data of a value that is known to be a constant."""
        if self.data is None:
            raise TypeError(f"{self!r} is not a constant")
        return self.data

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One use of an operator. `attrs` holds every attribute, defaults included."""

    op: Operator
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any]
    layer: str

    @property
    def output(self) -> Value:
        (output,) = self.outputs
        return output

    @property
    def macs(self) -> int:
        """Multiply-accumulates, counting those on padding."""
        return self.op.count_macs(
            [value.type for value in self.inputs], self.attrs, self.outputs[0].type.size
        )

    def __repr__(self) -> str:
        return f"<{self.op.name} in {self.layer}>"
