"""Turn what a caller passes into the arrays that kernels take, with no cast that changes a value."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from byoc.errors import InputError
from byoc.ir import Array, Graph, Value, quoted


def in_order(graph: Graph, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """One argument for each input, from some in order and the rest by name."""
    given = dict(zip(graph.inputs, positional, strict=False))
    for name, argument in named.items():
        called = graph.inputs_called(name)
        free = [value for value in called if value not in given]
        if not free:
            problem = "was given twice" if called else "does not exist"
            raise InputError(
                f"input {quoted(name)} {problem}; the model's inputs are {graph.describe_inputs()}"
            )
        if len(free) > 1:
            raise InputError(f"several inputs are called {quoted(name)}; pass them in order")
        given[free[0]] = argument
    if (count := len(positional) + len(named)) != len(graph.inputs):
        raise InputError(
            f"got {count} inputs, but the model takes {len(graph.inputs)}: {graph.describe_inputs()}"
        )
    return [given[value] for value in graph.inputs]


def as_array(graph: Graph, value: Value, given: Any) -> Array:
    """A contiguous, aligned array of the value's type. It is `given` itself where that will do."""
    if isinstance(given, str | os.PathLike):
        from byoc.inputs import read_input

        given = read_input(given, value, graph)
    kind = "input" if value in graph.inputs else "parameter" if value in graph.parameters else "state"
    role = f"{kind} {quoted(value.name)} takes {value.type}"
    try:
        is_foreign = hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray)
        array = np.from_dlpack(given) if is_foreign else np.asarray(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{role}, and the {type(given).__name__} given is no array on the CPU: {error}"
        ) from error
    if isinstance(given, list | tuple | int | float) and array.dtype.kind in "biuf":
        # Python's numbers have no width of their own, so they take the input's if they fit it.
        with np.errstate(all="ignore"):
            narrowed = array.astype(value.dtype)
        array = narrowed if value.dtype.kind == "f" or np.array_equal(narrowed, array) else array
    if array.dtype.newbyteorder("=") != value.dtype or array.shape != value.shape:
        raise InputError(f"{role}, got {array.dtype} {list(array.shape)}{_way_out(value, array)}")
    return np.require(array, value.dtype, ["C", "A"])


def _way_out(value: Value, array: Array) -> str:
    if array.dtype.kind == "f" and value.type.quant:
        photo = "pass a photo's path or " if value.type.rank == 4 else ""
        return f"; {photo}quantize first ({value.type.quant})"
    if (1, *array.shape) == value.shape:
        return "; add the batch axis with array[None]"
    return f"; convert it with astype(np.{value.dtype}) if it fits" if array.shape == value.shape else ""
