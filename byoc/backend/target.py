"""The contract between the compiler and any target."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from byoc import cache
from byoc.backend.launching import Launch
from byoc.backend.meter import Meter
from byoc.backend.parameters import Parameter, declared_parameters
from byoc.errors import TargetError
from byoc.ir import Array, Graph, Value, quoted
from byoc.pattern import Match, Pattern
from byoc.text import called

Kernel = Callable[[Sequence[Array], Meter], Sequence[Array]]
"""Runs a region: its inputs in order, to its outputs in order.

Inputs are C-contiguous and aligned, and must not be written to. Outputs are new arrays.
"""

Operands = Mapping[str, Array]
"""The arrays of the operands that a pattern captured, by name, constants included."""

Step = Callable[[Operands, Meter], Array | tuple[Array, ...]]
"""Runs one match. It gives a tuple only for an operator with several results."""


@dataclass(frozen=True, eq=False, repr=False)
class Region(Graph):
    """A part of a graph that one kernel runs. Constants are not among its inputs."""

    matches: tuple[Match, ...] = ()
    """What the target's patterns matched, in running order. They cover all the nodes."""

    @classmethod
    def of(cls, graph: Graph, matches: Sequence[Match]) -> "Region":
        nodes = tuple(node for match in matches for node in match.nodes)
        inputs, outputs = graph.boundary(nodes)
        return cls(inputs, nodes, outputs, matches=tuple(matches))


def operands_of(match: Match, known: Mapping[Value, Array]) -> Operands:
    """The captured values that exist before the match runs."""
    return {
        name: value.array if value.is_constant else known[value]
        for name, value in match.captures.items()
        if value.is_constant or value in known
    }


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class Target:
    """Something that runs parts of a graph. Subclass it, with no decorator.

    Annotated class attributes are its parameters. It lists `patterns`, and defines either `lower`
    for one match at a time or `compile` for whole regions.
    """

    name: ClassVar[str]
    """What profiles call it. By default the class's name in lower case."""
    counters: ClassVar[Mapping[str, str]] = {}
    """Its own counters and what each counts. Those named `stall_*` are causes of idle cycles."""
    is_host: ClassVar[bool] = False
    """A host has no patterns. It stands last among the targets, and compiles all that the others leave."""

    def __init_subclass__(cls) -> None:
        # These describe the target; they are no parameters, even where they are annotated.
        described = {"name", "patterns", "counters", "is_host", "peak_macs_per_cycle", "assumptions"}
        annotations = inspect.get_annotations(cls).items()
        cls.__annotations__ = {key: kind for key, kind in annotations if key not in described}
        dataclass(frozen=True, kw_only=True)(cls)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    def __post_init__(self) -> None:
        for declared in self.declared().values():
            try:
                object.__setattr__(self, declared.name, declared.accept(getattr(self, declared.name)))
            except ValueError as error:
                raise TargetError(f"target {self.name}: {error}") from None

    @property
    def patterns(self) -> Sequence[Pattern]:
        """What it can run. The first that matches wins. A plain list will do."""
        raise TargetError(f"target {self.name} lists no patterns")

    def lower(self, match: Match) -> Step:
        """Do a match's compile-time work, and return the function that runs it."""
        raise TargetError(f"target {self.name} defines neither lower nor compile")

    def compile(self, region: Region) -> Kernel:
        """Turn a region into a kernel. By default its matches run one after another."""
        steps = [self.lower(match) for match in region.matches]
        return partial(self.run_steps, region, steps)

    def run_steps(
        self, region: Region, steps: Sequence[Step], inputs: Sequence[Array], meter: Meter
    ) -> list[Array]:
        """Run a region's matches in order, each by its step."""
        known = dict(zip(region.inputs, inputs, strict=True))
        for match, step in zip(region.matches, steps, strict=True):
            known.update(self.results_of(match, step(operands_of(match, known), meter)))
        return [known[value] for value in region.outputs]

    def results_of(self, match: Match, returned: object) -> dict[Value, Array]:
        """A match's values from what a driver returned: an array, or a tuple where it has several."""
        values = match.root.outputs
        arrays = returned if isinstance(returned, tuple) and len(returned) == len(values) else (returned,)
        if len(arrays) != len(values):
            raise TargetError(
                f"target {self.name} must give {len(values)} arrays for layer {quoted(match.layer)}"
            )
        return {
            value: self.checked(value, match.layer, each) for value, each in zip(values, arrays, strict=True)
        }

    def checked(self, value: Value, layer: str, result: object) -> Array:
        """A kernel's result as a contiguous array, once it is known to have the right type."""
        if not isinstance(result, np.ndarray | np.generic) or not value.type.stores_like(np.asarray(result)):
            got = f"{result.dtype} {list(result.shape)}" if isinstance(result, np.ndarray) else repr(result)
            raise TargetError(
                f"target {self.name} must give {value.type} for layer {quoted(layer)}, not {got}"
            )
        return np.require(np.asarray(result), requirements=["C", "A"])

    def reference(self, match: Match, operands: Operands) -> Array | None:
        """What a match must give, for hardware whose arithmetic is not TFLite's. None where it is."""
        return None

    def export(self, region: Region) -> Sequence[Launch]:
        """How firmware has the hardware run a region, for `byoc export`."""
        raise TargetError(
            f"target {self.name} takes layer {quoted(region.nodes[0].layer)}, but its driver is Python and "
            "cannot be exported; leave the target out, or define its method export(self, region)"
        )

    def export_rtl(self) -> Mapping[str, str]:
        """The files that `byoc export --rtl` writes, by name. In each, `//` must start a comment."""
        raise TargetError(
            f"target {self.name} has no RTL to write, since it does not define export_rtl(self)"
        )

    @property
    def peak_macs_per_cycle(self) -> int | None:
        return None

    @property
    def assumptions(self) -> Mapping[str, float | str]:
        """What its cycle counts take for granted, such as bus bandwidth and latency."""
        return {}

    def fingerprint(self) -> str:
        """Changes whenever its results might, parameters aside. By default, with its Python source."""
        # A class from a notebook has no file.
        source = Path(getattr(sys.modules.get(type(self).__module__), "__file__", None) or "")
        return cache.digest(source.read_bytes() if source.is_file() else type(self).__qualname__)

    def _input_files(self) -> list[Path]:
        """The files that it reads, apart from its Python. A folder stands for all that is in it."""
        paths = (each.absolute() for each in self.parameters.values() if isinstance(each, Path))
        return [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]

    @classmethod
    def declared(cls) -> Mapping[str, Parameter]:
        """What each of its parameters accepts."""
        return declared_parameters(cls)

    @property
    def parameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def create(cls, /, **parameters: Any) -> Self:
        """Like calling the class, but it also reads numbers from text and explains wrong names."""
        declared = cls.declared()
        if unknown := [name for name in parameters if name not in declared]:
            known = f"it has {', '.join(declared)}" if declared else "it has none"
            raise TargetError(f"target {cls.name} has no parameter {quoted(unknown[0])}; {known}")
        for each in declared.values():
            if each.required and each.name not in parameters:
                raise TargetError(
                    f"target {cls.name} needs its parameter {each.name}: {each.help or each.expectation}"
                )
        parsed = {key: declared[key].parse(text) for key, text in parameters.items() if isinstance(text, str)}
        return cls(**{**parameters, **parsed})

    def to_dict(self) -> dict[str, Any]:
        """Its name and parameters as plain data."""
        plain = {key: str(each) if isinstance(each, Path) else each for key, each in self.parameters.items()}
        return {"name": self.name, "parameters": plain}

    def __str__(self) -> str:
        return called(self.name, self.parameters)
