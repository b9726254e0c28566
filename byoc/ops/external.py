"""A C function as an operator. A Python function becomes one through `operator`."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from byoc.errors import InputError
from byoc.ir import Array, TensorType
from byoc.ops.define import Op


def c_operator(
    function: Any, *, infer: Callable[..., TensorType | tuple[TensorType, ...]], name: str | None = None
) -> Op:
    """Wrap a ctypes function `int f(const T *input..., T *output..., const int64_t *extents)`.

    It gets a pointer to each contiguous operand, then to each result, then to the operands' shapes
    laid end to end. It returns 0, or else a status that is raised as an error.
    """
    label = name or function.__name__

    def meaning(*operands: Array) -> tuple[Array, ...]:
        types = op.result_types([TensorType(each.dtype, each.shape) for each in operands], {})
        results = tuple(np.zeros(each.shape, each.dtype) for each in types)
        extents = np.array([extent for each in operands for extent in each.shape], np.int64)
        arrays = [*(np.require(each, requirements=["C", "A"]) for each in operands), *results, extents]
        call = ctypes.cast(function, ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * len(arrays)))
        if status := call(*(array.ctypes.data for array in arrays)):
            raise InputError(f"the C operator {label} returned {status}")
        return results

    op = Op(label, infer, meaning)
    return op
