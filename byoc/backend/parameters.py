"""A target's parameters: typed fields with bounds, set from Python or from command-line text."""

import dataclasses
import math
import numbers
import os
import typing
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any

import numpy as np

_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_KINDS: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
    Path: (str | os.PathLike, "a path"),
}


def parameter(
    default: Any = MISSING,
    help: str = "",
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    choices: Sequence[Any] | None = None,
) -> Any:
    """Declare a parameter with its bounds: `lanes: int = parameter(4, "adders", minimum=1, maximum=64)`."""
    metadata = {"help": help, "minimum": minimum, "maximum": maximum, "choices": choices}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Parameter:
    """What one parameter accepts."""

    name: str
    kind: Any
    optional: bool
    required: bool
    help: str = ""
    minimum: float | None = None
    maximum: float | None = None
    choices: Sequence[Any] | None = None

    @property
    def expectation(self) -> str:
        if self.choices is not None:
            return f"one of {', '.join(map(str, self.choices))}"
        text = _KINDS[self.kind][1] if self.kind in _KINDS else "a value"
        if self.minimum is not None:
            return f"{text} from {self.minimum} {'up' if self.maximum is None else f'to {self.maximum}'}"
        return text if self.maximum is None else f"{text} up to {self.maximum}"

    def parse(self, text: str) -> Any:
        """The value that command-line text stands for. Text that stands for none is left to `accept`."""
        if self.kind is bool:
            return _BOOLEANS.get(text.lower(), text)
        if self.kind in (int, float):
            with suppress(ValueError):
                return self.kind(text)
        return text

    def accept(self, value: Any) -> Any:
        """The value in its declared type. Raises ValueError when it is out of bounds."""
        if value is None and self.optional:
            return None
        refusal = ValueError(f"{self.name} must be {self.expectation}, not {value!r}")
        if self.kind in _KINDS:
            if not isinstance(value, _KINDS[self.kind][0]) or isinstance(value, bool) != (self.kind is bool):
                raise refusal
            value = self.kind(value)
        if (
            (self.kind is float and not math.isfinite(value))
            or (self.choices is not None and value not in self.choices)
            or (self.minimum is not None and value < self.minimum)
            or (self.maximum is not None and value > self.maximum)
        ):
            raise refusal
        return value


def plain(value: Any) -> Any:
    """A parameter's value as JSON and spreadsheets hold it."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def declared_parameters(target_class: Any) -> dict[str, Parameter]:
    hints = typing.get_type_hints(target_class)
    declared = {}
    for field in dataclasses.fields(target_class):
        kinds = typing.get_args(hints[field.name])
        optional = len(kinds) == 2 and kinds[1] is type(None)
        required = field.default is MISSING and field.default_factory is MISSING
        kind = kinds[0] if optional else hints[field.name]
        declared[field.name] = Parameter(field.name, kind, optional, required, **field.metadata)
    return declared
