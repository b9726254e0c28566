"""Define an operator from one function: its signature gives the operands and the attributes."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from byoc.errors import GraphError
from byoc.ir import Operator, TensorType, Value, float32, int32, quoted
from byoc.ops.attributes import conforms, plain
from byoc.ops.builder import OPERATORS, Builder, Tensor

Canonical = Callable[..., dict[str, Any]]
"""Given operand types and attributes, returns those attributes that it has put in their one form."""


@dataclass(frozen=True, eq=False, repr=False)
class Op(Operator):
    """An operator that adds a node when it is called on tensors.

    Arrays and numbers among the operands become constants. `name` names the result.
    """

    canonical: Canonical | None = field(default=None, kw_only=True)

    @cached_property
    def signature(self) -> inspect.Signature:
        function = self.meaning or self.expansion
        assert function is not None
        return inspect.signature(function)

    def __call__(self, *operands: Any, name: str = "", **attrs: Any) -> Any:
        tensors = [operand for operand in operands if isinstance(operand, Tensor)]
        if not tensors or any(tensor.builder is not tensors[0].builder for tensor in tensors):
            raise GraphError(f"{self.name} needs at least one tensor among its operands, all of one Builder")
        try:
            while operands[-1] is None:
                operands = operands[:-1]
            dtype = next((tensor.dtype for tensor in tensors if tensor.dtype.kind != "b"), float32)
            inputs = [_as_value(operand, dtype) for operand in operands]
            results = tensors[0].builder.append(self, inputs, self.complete(inputs, attrs), name)
        except GraphError as error:
            raise GraphError(f"{self.name}{f' {quoted(name)}' if name else ''}: {error}") from error
        return results[0] if len(results) == 1 else results

    def complete(self, inputs: list[Value], attrs: dict[str, Any]) -> dict[str, Any]:
        """All the attributes of a node, in their one form, from those that a caller gave."""
        try:
            bound = self.signature.bind(*inputs, **attrs)
        except TypeError as error:
            raise GraphError(str(error)) from error
        bound.apply_defaults()
        complete = {key: plain(key, value) for key, value in bound.kwargs.items()}
        if self.canonical is not None:
            try:
                complete.update(self.canonical(*(value.type for value in inputs), **complete))
            except (AttributeError, TypeError) as error:
                raise GraphError(f"cannot use these operands with {attrs}: {error}") from error
        for key, value in complete.items() if is_builtin(self) else ():
            declared = self.signature.parameters[key].annotation
            if not conforms(value, declared):
                raise GraphError(f"{key} must be {inspect.formatannotation(declared)}, not {value!r}")
        return complete


def _as_value(operand: Any, dtype: np.dtype) -> Value:
    """As in NumPy, a Python number takes the type of the tensor beside it."""
    if isinstance(operand, Tensor):
        return operand.value
    if isinstance(operand, np.ndarray | np.generic):
        return Value.constant(operand)
    exact = np.asarray(operand)
    if exact.dtype.kind not in "biuf":
        raise GraphError(f"an operand is a tensor, an array or a number, not {type(operand).__name__}")
    if exact.ndim:
        dtype = {"f": float32, "i": int32}.get(exact.dtype.kind, exact.dtype)
    with np.errstate(all="ignore"):
        converted = exact.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(converted, exact):
        raise GraphError(f"{operand} does not fit {dtype}")
    return Value.constant(converted)


def is_builtin(op: Operator) -> bool:
    """Whether it is byoc's. A user's own primitive runs by a call of its function."""
    return OPERATORS.get(op.name) is op


def _defined_here(function: Callable[..., Any]) -> bool:
    return function.__module__.startswith(f"{__package__}.")


def _register(op: Op, function: Callable[..., Any]) -> Op:
    object.__setattr__(op, "__doc__", function.__doc__)
    if _defined_here(function):
        assert op.name not in OPERATORS, f"two operators are called {op.name}"
        OPERATORS[op.name] = op
    return op


def operator(
    *,
    infer: Callable[..., TensorType | tuple[TensorType, ...]],
    name: str | None = None,
    canonical: Canonical | None = None,
    macs_per_output: Callable[..., int] | None = None,
    commutative: bool = False,
    pure: bool = False,
) -> Callable[[Callable[..., Any]], Op]:
    """Make a primitive of its NumPy meaning. Keyword-only parameters are its attributes.

    `infer`, `canonical` and `macs_per_output` take the operands' types and all the attributes. A
    user's function is called on every run, unless `pure` lets passes fold and merge its nodes.
    """

    def decorate(meaning: Callable[..., Any]) -> Op:
        op = Op(
            name or meaning.__name__,
            infer,
            meaning,
            macs_per_output=macs_per_output,
            commutative=commutative,
            pure=pure or _defined_here(meaning),
            canonical=canonical,
        )
        return _register(op, meaning)

    return decorate


def composite(
    *, prefix: str = "", canonical: Canonical | None = None, macs_per_output: Callable[..., int] | None = None
) -> Callable[[Callable[..., Any]], Op]:
    """Make an operator of a function that builds it from others. Its type rule and meaning are theirs.

    The function sees its operands' types, never their data. An attribute called `output` holds the
    scales of its result. Those with a `prefix` are whole operators.
    """

    def decorate(expansion: Callable[..., Any]) -> Op:
        @lru_cache(maxsize=1024)
        def infer(*types: TensorType, **attrs: Any) -> tuple[TensorType, ...]:
            builder = Builder()
            results = expansion(*(Tensor(builder, Value(each)) for each in types), **attrs)
            if not isinstance(results, Tensor):
                return tuple(result.type for result in results)
            return (TensorType(results.dtype, results.shape, attrs.get("output") or results.type.quant),)

        op = Op(
            prefix + expansion.__name__,
            infer,
            expansion=expansion,
            macs_per_output=macs_per_output,
            whole=bool(prefix),
            pure=_defined_here(expansion),
            canonical=canonical,
        )
        return _register(op, expansion)

    return decorate
