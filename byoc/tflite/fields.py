"""Where a file keeps each attribute of an operator. A field both reads and writes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from byoc.errors import GraphError
from byoc.ir import Node, Value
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


class Choice(Field):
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


class Padding(Choice):
    def __init__(self) -> None:
        super().__init__("Padding", tflite.Padding)

    def write(self, attribute: Any, node: Node, sink: FileOperator) -> None:
        same = Window.of(node).same_padding(*node.inputs[0].shape[1:3])
        require(
            attribute in (NO_PADDING, same), f"TFLite pads only SAME or VALID, not {attribute}; add a pad"
        )
        super().write("valid" if attribute == NO_PADDING else "same", node, sink)


@dataclass
class Operand(Field):
    """A constant int32 operand that is an attribute in the graph."""

    index: int

    def read(self, source: FileOperator) -> Any:
        value = source.inputs[self.index] if self.index < len(source.inputs) else None
        if value is None or not value.is_constant or value.dtype.kind != "i":
            raise GraphError(f"its operand {self.index} must be constant integers")
        return value.array.tolist()

    def write(self, attribute: Any, node: Node, sink: FileOperator) -> None:
        sink.inputs.insert(self.index, Value.constant(np.array(attribute, np.int32)))


@dataclass
class Result(Field):
    """The `quant`, `dtype` or `shape` that the file declares for the result."""

    part: str

    def read(self, source: FileOperator) -> Any:
        return getattr(source.outputs[0].type, self.part)


class NewShape(Operand):
    """Converters keep it in an operand, in the options or both. The result's shape is always there."""

    def read(self, source: FileOperator) -> Any:
        return source.outputs[0].shape
