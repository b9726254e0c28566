"""Turn targets and a grid of their parameters into the configurations to run."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from byoc import plugins
from byoc.backend import Parameter, Target
from byoc.backend.choosing import assign_parameters
from byoc.backend.parameters import plain
from byoc.errors import InputError, TargetError
from byoc.runtime import HOST

MOST_POINTS = 100_000

TargetChoice = Target | type[Target] | str | os.PathLike[str]


@dataclass(frozen=True)
class Axis:
    """One parameter of one target, and the values that it takes."""

    name: str
    """As the user wrote it."""
    target: int
    parameter: str
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Configuration:
    """One combination of the axes' values."""

    swept: dict[str, Any]
    """Plain data, by the name of the axis."""
    parameters: tuple[dict[str, Any], ...]
    """What to create each target with."""


class Grid:
    """Iterates over configurations, with the last axis changing fastest."""

    def __init__(self, targets: TargetChoice | Iterable[TargetChoice], values: Mapping[str, Any]) -> None:
        listed = (
            list(targets) if isinstance(targets, Iterable) and not isinstance(targets, str) else [targets]
        )
        self.classes = [_class_of(each) for each in listed]
        if all(each.name == HOST for each in self.classes):
            raise TargetError(
                "a sweep counts an accelerator's cycles, so it needs a target such as vadd or npu"
            )
        self._fixed = [each.parameters if isinstance(each, Target) else {} for each in listed]
        names = [
            each if isinstance(each, str) else kind.name
            for each, kind in zip(listed, self.classes, strict=True)
        ]
        self.axes = [
            Axis(key, index, name, _accepted(self.classes[index], name, values[key]))
            for key, (index, name) in assign_parameters(values, names, self.classes).items()
        ]

    def size(self) -> int:
        return math.prod(len(axis.values) for axis in self.axes)

    def __iter__(self) -> Iterator[Configuration]:
        for values in itertools.product(*(axis.values for axis in self.axes)):
            parameters = tuple(dict(each) for each in self._fixed)
            swept = {}
            for axis, value in zip(self.axes, values, strict=True):
                parameters[axis.target][axis.parameter] = value
                swept[axis.name] = plain(value)
            yield Configuration(swept, parameters)


def check_size(points: int) -> None:
    if points > MOST_POINTS:
        raise InputError(f"a sweep has at most {MOST_POINTS:,} points, and this one has more")


def _class_of(choice: object) -> type[Target]:
    if isinstance(choice, str | os.PathLike):
        return plugins.target_class(choice)
    kind = choice if isinstance(choice, type) else type(choice)
    if not issubclass(kind, Target):
        raise TargetError(f"a target is a name, a Python file or a Target, not {choice!r}")
    return kind


def _accepted(target: type[Target], name: str, given: Any) -> tuple[Any, ...]:
    """The distinct values, in their declared type. One that is out of bounds refuses the sweep."""
    declared = target.declared()[name]
    several = isinstance(given, Iterable) and not isinstance(given, str | Path)
    accepted: list[Any] = []
    for item in given if several else [given]:
        for value in _spelled(declared, item) if isinstance(item, str) else [item]:
            check_size(len(accepted) + 1)
            try:
                accepted.append(declared.accept(value))
            except ValueError as error:
                raise TargetError(f"target {target.name}: {error}") from None
    if not accepted:
        raise TargetError(f"target {target.name}: no value is given for {name}")
    return tuple({repr(value): value for value in accepted}.values())


def _spelled(declared: Parameter, text: str) -> Iterable[Any]:
    """One value, or for integers all of LOW..HIGH."""
    ends = re.fullmatch(r"(-?\d{1,18})\.\.(-?\d{1,18})", text)
    if ends and declared.kind is int and int(ends[1]) <= int(ends[2]):
        return range(int(ends[1]), int(ends[2]) + 1)
    return [declared.parse(text)]
