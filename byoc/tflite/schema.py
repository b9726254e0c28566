"""A TFLite model as plain data, between the flatbuffer and the graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tflite import TensorType as Code

from byoc import ir

DTYPES = {
    Code.BOOL: ir.bool_,
    Code.INT8: ir.int8,
    Code.UINT8: ir.uint8,
    Code.INT16: ir.int16,
    Code.INT32: ir.int32,
    Code.INT64: ir.int64,
    Code.FLOAT16: ir.float16,
    Code.FLOAT32: ir.float32,
}
DTYPES_BY_NAME = {dtype.name: dtype for dtype in DTYPES.values()}
TYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}


@dataclass
class FileOperator:
    """One operator as the file has it, with its operands by position."""

    code: str
    inputs: dict[int, ir.Value]
    outputs: list[ir.Value]
    options: dict[str, Any] = field(default_factory=dict)
    """By the names in the `tflite` package, such as "StrideH". Vectors are arrays."""
    intermediates: list[ir.Value] = field(default_factory=list)
    """Tensors with no data, which only carry the scales of values inside the operator."""


@cache
def enum_names(enum: type) -> Mapping[int, str]:
    """The names in one of the schema's enumerations, by number."""
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}
