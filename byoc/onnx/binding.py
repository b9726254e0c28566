"""Call the function that translates an operator. The function's signature says what the operator takes.

Positional parameters are the operator's inputs. One that is not declared a `Tensor` must be a constant, and
arrives as an array, a tuple or a number. Later opsets turned some attributes into inputs, so an attribute
may fill such a parameter too. Keyword-only parameters are attributes, except for three that the
translator fills: `opset` is the version of the operator set, `results` is the number of the node's outputs,
and `forms` is the graph's `StoredForms`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin

from byoc.ir import Array
from byoc.onnx.building import Ints, Unsupported
from byoc.ops import Tensor
from byoc.ops.attributes import type_test
from byoc.ops.rules import require
from byoc.text import printable

Translation = Callable[..., Any]
NodeInput = Tensor | list[Tensor]
"""A list is one of ONNX's sequences."""

_signature = cache(inspect.signature)


def with_attributes_of(source: Translation) -> Callable[[Translation], Translation]:
    """Declare that a function's `**` parameter stands for the attributes of another function."""

    def decorate(translation: Translation) -> Translation:
        own = inspect.signature(translation)
        kept = [each for each in own.parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [each for each in _signature(source).parameters.values() if each.kind == each.KEYWORD_ONLY]
        translation.__signature__ = own.replace(parameters=kept + added)  # type: ignore[attr-defined]
        return translation

    return decorate


def _kinds(parameter: inspect.Parameter) -> tuple[Any, ...]:
    is_union = get_origin(parameter.annotation) in (Union, UnionType)
    return get_args(parameter.annotation) if is_union else (parameter.annotation,)


def check_attributes(translation: Translation, attributes: Mapping[str, Any]) -> None:
    parameters = _signature(translation).parameters
    for name, value in attributes.items():
        if name not in parameters or not type_test(parameters[name].annotation)(value):
            shown = repr(value) if isinstance(value, str | int | float) else "..."
            raise Unsupported(printable(f"with {name}={shown[:40]}"))


def _positional(translation: Translation, count: int) -> list[inspect.Parameter]:
    """The parameter that takes each of `count` inputs."""
    listed = [each for each in _signature(translation).parameters.values() if each.kind != each.KEYWORD_ONLY]
    if listed and listed[-1].kind == inspect.Parameter.VAR_POSITIONAL:
        listed += listed[-1:] * count
    require(count <= len(listed), f"it takes at most {len(listed)} inputs, not {count}")
    return listed[:count]


def _takes_tensors(parameter: inspect.Parameter) -> bool:
    return not {Tensor, list[Tensor]}.isdisjoint(_kinds(parameter))


def constant_inputs(translation: Translation, count: int) -> list[int]:
    """Which of an operator's `count` inputs must be constants."""
    return [at for at, each in enumerate(_positional(translation, count)) if not _takes_tensors(each)]


def _argument(parameter: inspect.Parameter, operand: NodeInput | None) -> Any:
    kinds = _kinds(parameter)
    if operand is None:
        require(
            parameter.default is not parameter.empty or type(None) in kinds, f"it lacks its {parameter.name}"
        )
        return None if parameter.default is parameter.empty else parameter.default
    if isinstance(operand, list) or list[Tensor] in kinds:
        require(
            (list[Tensor] if isinstance(operand, list) else Tensor) in kinds, f"its {parameter.name} is amiss"
        )
        return operand
    if Tensor in kinds:
        return operand
    if not operand.value.is_constant:
        raise Unsupported(f"with {parameter.name} known only at run time")
    array = operand.value.array
    if Array in kinds:
        return array
    numbers = tuple(array.reshape(-1).tolist())
    value = numbers if Ints in kinds or tuple[float, ...] in kinds or len(numbers) != 1 else numbers[0]
    require(type_test(parameter.annotation)(value), f"its {parameter.name} cannot be {operand.type}")
    return value


def call(
    translation: Translation,
    operands: Sequence[NodeInput | None],
    attributes: Mapping[str, Any],
    **context: Any,
) -> Any:
    signature = _signature(translation)
    arguments = list(map(_argument, _positional(translation, len(operands)), operands))
    keywords = {
        **{name: each for name, each in context.items() if name in signature.parameters},
        **attributes,
    }
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        require(False, f"its inputs and attributes are amiss: {error}")
    return translation(*arguments, **keywords)
