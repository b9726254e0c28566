"""Where a file keeps each attribute of an operator. A field both reads and writes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import tflite

from byoc.frontend.limits import MOST_OPERANDS
from byoc.ir import Node, TensorType, Value, float32, int8, int16, int32
from byoc.ops import Window
from byoc.ops.rules import require
from byoc.ops.window import NO_PADDING
from byoc.tflite.schema import FileOperator, enum_names


class Field:
    options: tuple[str, ...] = ()
    """The members of the operator's options that it reads."""

    def read(self, source: FileOperator) -> Any:
        raise NotImplementedError

    def write(self, attribute: Any, node: Node, sink: FileOperator) -> None:
        """By default nothing, for what the result's type already says."""


class Option(Field):
    """One member of the options, or several as a tuple."""

    def __init__(self, *options: str) -> None:
        self.options = options

    def read(self, source: FileOperator) -> Any:
        values = tuple(source.options[name] for name in self.options)
        return values if len(values) > 1 else values[0]

    def write(self, attribute: Any, node: Node, sink: FileOperator) -> None:
        sink.options.update(
            zip(self.options, attribute if len(self.options) > 1 else [attribute], strict=True)
        )


class EnumOption(Field):
    """An enumeration, by its names in lower case."""

    def __init__(self, option: str, enum: type) -> None:
        self.options = (option,)
        self._names: Mapping[int, str] = {number: name.lower() for number, name in enum_names(enum).items()}

    def read(self, source: FileOperator) -> str:
        number = source.options[self.options[0]]
        require(number in self._names, f"{self.options[0]} cannot be {number}")
        return self._names[number]

    def write(self, attribute: Any, node: Node, sink: FileOperator) -> None:
        sink.options[self.options[0]] = next(
            number for number, name in self._names.items() if name == attribute
        )


class PaddingOption(EnumOption):
    def __init__(self) -> None:
        super().__init__("Padding", tflite.Padding)

    def write(self, attribute: Any, node: Node, sink: FileOperator) -> None:
        same = Window.of(node).same_padding(*node.inputs[0].shape[1:3])
        require(
            attribute in (NO_PADDING, same), f"TFLite pads only SAME or VALID, not {attribute}; add a pad"
        )
        super().write("valid" if attribute == NO_PADDING else "same", node, sink)


class Vector(Option):
    """A member of the options that is a list of integers."""

    def read(self, source: FileOperator) -> list[int]:
        return source.options[self.options[0]].tolist()

    def write(self, attribute: Any, node: Node, sink: FileOperator) -> None:
        super().write(np.array(attribute, int32), node, sink)


@dataclass
class InOperand(Field):
    """A constant operand of integers that is an attribute in the graph."""

    index: int
    form: Literal["number", "list", "pairs"] = "list"

    def read(self, source: FileOperator) -> Any:
        array = constant_operand(source, self.index)
        shapes: dict[str, Any] = {"number": (), "list": (array.size,), "pairs": (array.size // 2, 2)}
        fits = array.dtype.kind == "i" and np.prod(shapes[self.form]) == array.size
        require(
            fits,
            f"its operand {self.index} must be integers as {self.form}, not {source.inputs[self.index].type}",
        )
        return array.reshape(shapes[self.form]).tolist()

    def write(self, attribute: Any, node: Node, sink: FileOperator) -> None:
        sink.inputs[self.index] = Value.constant(np.array(attribute, int32))


def constant_operand(source: FileOperator, index: int) -> np.ndarray:
    require(index in source.inputs, f"it lacks operand {index}")
    value = source.inputs[index]
    require(value.is_constant, f"its operand {index} is known only at run time, but byoc's shapes are static")
    require(value.type.size <= MOST_OPERANDS, f"its operand {index} cannot be {value.type}")
    return value.array


@dataclass
class StoredValue(Field):
    """A constant operand that is one element of the data's type."""

    index: int

    def read(self, source: FileOperator) -> Any:
        array = constant_operand(source, self.index)
        require(array.size == 1, f"its operand {self.index} must be one number, not {array.size}")
        return array.item()

    def write(self, attribute: Any, node: Node, sink: FileOperator) -> None:
        sink.inputs[self.index] = Value.constant(
            np.array(attribute, node.output.dtype), "", node.output.type.quant
        )


@dataclass
class Declared(Field):
    """What the file's tensors already say, such as the scale of the result."""

    reading: Callable[[FileOperator], Any]

    def read(self, source: FileOperator) -> Any:
        return self.reading(source)


class Int32Sums(Field):
    """Whether the bias is said to be int32, which matters where there is none to show it."""

    options = ("QuantizedBiasType",)

    def read(self, source: FileOperator) -> bool:
        return source.options["QuantizedBiasType"] == tflite.TensorType.INT32

    def write(self, attribute: Any, node: Node, sink: FileOperator) -> None:
        if attribute and len(node.inputs) == 2:
            sink.options["QuantizedBiasType"] = tflite.TensorType.INT32


class ResultShape(InOperand):
    """An operand that holds the result's shape. If only a run knows it, the declared shape stands."""

    def read(self, source: FileOperator) -> Any:
        operand = source.inputs.get(self.index)
        if operand and operand.type.rank == 1 and operand.is_constant:
            return super().read(source)
        return source.outputs[0].shape


class NewShape(ResultShape):
    """Old converters keep it in the options instead."""

    options = ("NewShape",)

    def read(self, source: FileOperator) -> Any:
        operand, listed = source.inputs.get(self.index), source.options["NewShape"].tolist()
        return listed if any(listed) and not (operand and operand.type.rank == 1) else super().read(source)


class Roles(Field):
    """Which of its optional operands an operator has, by their names."""

    def __init__(self, names: Sequence[str], places: Sequence[int]) -> None:
        self.places = dict(zip(names, places, strict=True))

    def read(self, source: FileOperator) -> list[str]:
        return [name for name, at in self.places.items() if at in source.inputs]

    def write(self, attribute: Any, node: Node, sink: FileOperator) -> None:
        for at in self.places.values():
            sink.inputs.pop(at, None)
        given = zip(attribute, node.inputs[-len(attribute) :], strict=True)
        sink.inputs.update({self.places[name]: value for name, value in given})


class InnerScales(Field):
    """The scales of an LSTM's four gates, which are int16, and of its hidden state, which is int8."""

    def read(self, source: FileOperator) -> list[Any]:
        return [value.type.quant for value in source.intermediates]

    def write(self, attribute: Any, node: Node, sink: FileOperator) -> None:
        for quant, dtype in zip(attribute, [int16] * 4 + [int8], strict=False):
            sink.intermediates.append(Value(TensorType(dtype if quant else float32, (0,), quant)))
