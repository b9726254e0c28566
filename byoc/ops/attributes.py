"""Attributes are plain, hashable data of the type that the operator's signature declares."""

from collections.abc import Callable
from functools import cache
from operator import call
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from byoc.ir import TensorType


def plain(key: str, value: Any) -> Any:
    """Lists and arrays become tuples, and NumPy's numbers Python's."""
    if value is None or (type(value) in (int, bool, str) and key != "dtype"):
        return value
    if key == "dtype":
        return TensorType(value, ()).dtype
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    return tuple(plain("", item) for item in value) if isinstance(value, (list, tuple)) else value


@cache
def type_test(annotation: Any) -> Callable[[Any], bool]:
    """The test of a declared type. Attributes reach generated code, so none may be stray text."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return arguments.__contains__
    if origin in (Union, UnionType):
        options = list(map(type_test, arguments))
        return lambda value: any(test(value) for test in options)
    if origin is tuple and arguments[-1] is ...:
        test = type_test(arguments[0])
        return lambda value: isinstance(value, tuple) and all(map(test, value))
    if origin is tuple:
        tests = list(map(type_test, arguments))
        return lambda value: (
            isinstance(value, tuple) and len(value) == len(tests) and all(map(call, tests, value))
        )
    kinds = (
        (annotation, int)
        if annotation in (float, bool)
        else object
        if annotation is Any
        else origin or annotation
    )
    return lambda value: isinstance(value, kinds)
