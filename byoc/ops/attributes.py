"""Attributes are plain, hashable data of the type that the operator's signature declares."""

from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from byoc.ir import TensorType


def plain(key: str, value: Any) -> Any:
    """Lists and arrays become tuples, and NumPy's numbers Python's."""
    if key == "dtype" and value is not None:
        return TensorType(value, ()).dtype
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    return tuple(plain("", item) for item in value) if isinstance(value, (list, tuple)) else value


def simple_types(annotation: Any) -> frozenset[type]:
    """Types all of whose values conform to an annotation. Most values can be passed on that alone."""
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return frozenset(each for each in options if type(each) is type)


def conforms(value: Any, annotation: Any) -> bool:
    """Whether a value has a declared type. Attributes reach generated code, so none may be stray text."""
    if type(value) is annotation:
        return True
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(conforms(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(kinds) == len(value) and all(map(conforms, value, kinds))
    if annotation in (float, bool):
        return isinstance(value, (annotation, int))
    return annotation is Any or isinstance(value, origin or annotation)
