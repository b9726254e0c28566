"""Define an operator from one function: its signature gives the operands and the attributes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from byoc.errors import GraphError
from byoc.ir import Operator, TensorType, Value, float32, int32, quoted
from byoc.ops.attributes import plain, type_test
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

    @cached_property
    def _type_tests(self) -> dict[str, Callable[[Any], bool]]:
        return {key: type_test(each.annotation) for key, each in self.signature.parameters.items()}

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

    def count_macs(self, types: Sequence[TensorType], attrs: Mapping[str, Any], results: int) -> int:
        if self.expansion and not self.macs_per_output:
            return _dry_run(self.expansion, *types, **attrs)[1]
        return super().count_macs(types, attrs, results)

    def complete(self, inputs: list[Value], attrs: dict[str, Any]) -> dict[str, Any]:
        """All the attributes of a node, in their one form, from those that a caller gave."""
        complete = _defaults(self, len(inputs), *attrs) | attrs
        complete = {key: plain(key, value) for key, value in complete.items()}
        if self.canonical is not None:
            try:
                complete.update(self.canonical(*(value.type for value in inputs), **complete))
            except (AttributeError, TypeError) as error:
                raise GraphError(f"cannot use these operands with {attrs}: {error}") from error
        for key, value in complete.items() if is_builtin(self) else ():
            if not self._type_tests[key](value):
                declared = inspect.formatannotation(self.signature.parameters[key].annotation)
                raise GraphError(f"{key} must be {declared}, not {value!r}")
        return complete


@lru_cache(maxsize=4096)
def _defaults(op: Op, operands: int, *given: str) -> dict[str, Any]:
    """Every attribute of an operator, in order, once a call with this form is known to be allowed."""
    try:
        bound = op.signature.bind(*[None] * operands, **dict.fromkeys(given))
    except TypeError as error:
        raise GraphError(str(error)) from error
    bound.apply_defaults()
    if operand := next((name for name in given if name not in bound.kwargs), None):
        raise GraphError(f"{operand} is an operand, so it is given by position and not by name")
    return bound.kwargs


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


Definition = Callable[[Callable[..., Any]], Op]


def _documented(op: Op, function: Callable[..., Any]) -> Op:
    object.__setattr__(op, "__doc__", function.__doc__)
    return op


def operator(
    *, infer: Callable[..., TensorType | tuple[TensorType, ...]], name: str | None = None, **facts: Any
) -> Definition:
    """Make a primitive from its NumPy meaning. The function's keyword-only parameters are its attributes.

    `facts` are further fields of `Op`. `infer`, `canonical` and `macs_per_output` take the operands' types
    and all the attributes. The function is called on every run, unless `pure=True` lets passes fold it.
    """
    return lambda meaning: _documented(Op(name or meaning.__name__, infer, meaning, **facts), meaning)


class DryRun(Builder):
    """Its nodes only show a composite's types and check its operands. They are never run."""


@lru_cache(maxsize=4096)
def _dry_run(
    expansion: Callable[..., Any], /, *types: TensorType, **attrs: Any
) -> tuple[tuple[TensorType, ...], int]:
    """The types of a composite's results, and the multiply-accumulates of its parts."""
    builder = DryRun()
    results = expansion(*(Tensor(builder, Value(each)) for each in types), **attrs)
    macs = sum(node.macs for node in builder.nodes)
    if not isinstance(results, Tensor):
        return tuple(result.type for result in results), macs
    return (TensorType(results.dtype, results.shape, attrs.get("output") or results.type.quant),), macs


def composite(*, name: str | None = None, **facts: Any) -> Definition:
    """Make an operator from a function that builds it out of other operators.

    The function sees its operands' types, never their data. An attribute called `output` holds the
    scales of its result.
    """

    def decorate(expansion: Callable[..., Any]) -> Op:
        def infer(*types: TensorType, **attrs: Any) -> tuple[TensorType, ...]:
            results = _dry_run(expansion, *types, **attrs)[0]
            if updates := facts.get("updates"):
                first = TensorType(results[0].dtype, results[0].shape, attrs.get("output"))
                return first, *(types[at] for at in updates)
            return results

        return _documented(Op(name or expansion.__name__, infer, expansion=expansion, **facts), expansion)

    return decorate


def _builtin(define: Callable[..., Definition], **options: Any) -> Definition:
    def decorate(function: Callable[..., Any]) -> Op:
        op = define(pure=True, **options)(function)
        assert op.name not in OPERATORS, f"two operators are called {op.name}"
        OPERATORS[op.name] = op
        return op

    return decorate


# byoc's own operators are defined with these. They are pure, and saved programs find them by name.
primitive = partial(_builtin, operator)
builtin_composite = partial(_builtin, composite)
