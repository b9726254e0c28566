"""A function of one 8- or 16-bit integer, as a table."""

import numpy as np

from byoc.ir import Array, TensorType
from byoc.ops.define import primitive
from byoc.ops.rules import QUANTIZED, limits, require, require_dtype


def every_value(dtype: np.dtype) -> Array:
    """A type's values in the order of a table's entries, as int64."""
    low, high = limits(dtype)
    return np.arange(low, high + 1, dtype=np.int64)


def _lookup_type(data: TensorType, table: TensorType) -> TensorType:
    require_dtype(data, QUANTIZED)
    entries = 256**data.dtype.itemsize
    require(table.shape == (entries,), f"takes a table of {entries} entries for {data.dtype}, not {table}")
    return TensorType(table.dtype, data.shape)


@primitive(infer=_lookup_type)
def lookup(data: Array, table: Array) -> Array:
    """The table's entry for each element. Its first entry is for the type's least value."""
    return table[data.astype(np.int32) - limits(data.dtype)[0]]
