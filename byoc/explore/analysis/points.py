"""One point of a sweep: its parameters, its status, its area and the profile of its run."""

import pickle
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from byoc import cache
from byoc.explore.analysis.cost import Cost
from byoc.runtime import LayerProfile, Profile

RESOURCES = {"luts": "LUTs", "flip_flops": "flip-flops", "dsps": "DSPs", "brams": "BRAMs"}
"""What area is counted in, and how each is shown."""


@dataclass(frozen=True)
class ModelInfo:
    name: str
    sha256: str
    input: str
    """What the model ran on."""


class _PackedLayers(Sequence[LayerProfile]):
    """Rows that are unpacked on each use, so that thousands of points take little memory."""

    def __init__(self, rows: Sequence[LayerProfile]) -> None:
        self._count = len(rows)
        self._packed = zlib.compress(pickle.dumps(tuple(rows)), 1)

    def __iter__(self) -> Iterator[LayerProfile]:
        return iter(pickle.loads(zlib.decompress(self._packed)))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)


def packed(profile: Profile) -> Profile:
    return replace(profile, layers=_PackedLayers(profile.layers))


@dataclass(frozen=True, eq=False)
class Point:
    """One model on one configuration. The attributes of its profile, such as `cycles`, are its own too."""

    model: str
    parameters: Mapping[str, Any]
    """The swept parameters. The profile's `targets` has the others too."""
    profile: Profile = field(repr=False)
    """If the point did not run, this has no layers and no counters."""
    status: str = "ok"
    """It is "failed" if the target is wrong, hangs or crashes, and "refused" if it cannot run."""
    reason: str | None = None
    verified: bool = False
    inexact_layers: tuple[str, ...] = field(default=(), repr=False)
    """The layers that equal the target's own reference, and not TFLite."""
    area: Mapping[str, int] | None = None
    area_reason: str | None = field(default=None, repr=False)
    """Why synthesis failed."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "profile":
            raise AttributeError(name)
        return getattr(self.profile, name)

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @cached_property
    def cost(self) -> Cost:
        return Cost.of_run(self.profile)

    @cached_property
    def placement(self) -> str:
        """A hash that is equal where the same operators of the same layers were offloaded."""
        # Accelerators go by their order of appearance, so that a renamed one can be a baseline.
        numbers = {name: at for at, name in enumerate({self.profile.host: 0, **self.profile.macs_by_target})}
        rows = self.profile.layers
        return cache.digest(repr(sorted((row.name, row.op, row.macs, numbers[row.target]) for row in rows)))

    @property
    def scope(self) -> str:
        """What its cycles cover. Points may be compared only where this is equal."""
        return "whole" if self.profile.is_whole else self.placement

    @property
    def assumptions(self) -> dict[str, Any]:
        """What all its targets assume. With several targets, each name begins with its target's."""
        targets = self.profile.targets
        return {
            f"{each.name}.{name}" if len(targets) > 1 else name: value
            for each in targets
            for name, value in each.assumptions.items()
        }

    def setting(self, key: str) -> Any:
        """The value of a parameter, swept or not, by NAME or TARGET.NAME. None if no target has it."""
        if key in self.parameters:
            return self.parameters[key]
        owner, _, name = key.rpartition(".")
        owners = [each for each in self.targets if name in each.parameters and owner in ("", each.name)]
        return owners[0].parameters[name] if owners else None
