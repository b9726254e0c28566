"""What a sweep measured. What was not measured is None, never 0."""

import json
import os
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from byoc import cache
from byoc.explore.analysis.cost import Cost
from byoc.runtime import HOST, LayerProfile

if TYPE_CHECKING:
    from byoc.explore.analysis.comparison import Comparison

RESOURCES = {"luts": "LUTs", "flip_flops": "flip-flops", "dsps": "DSPs", "brams": "BRAMs"}


@dataclass(frozen=True)
class ModelInfo:
    name: str
    sha256: str
    input: str
    """What it ran on."""


@dataclass(frozen=True, slots=True)
class TargetInfo:
    """One accelerator, as configured."""

    name: str
    parameters: Mapping[str, Any]
    fingerprint: str
    rtl: str | None
    """The hash of its Verilog with its parameters."""
    peak_macs_per_cycle: int | None
    assumptions: Mapping[str, Any]


@dataclass(frozen=True, eq=False, slots=True)
class Point:
    """One model on one configuration."""

    model: str
    parameters: Mapping[str, Any]
    """The swept ones. `targets` has them all."""
    targets: tuple[TargetInfo, ...] = field(repr=False)
    status: str = "ok"
    """Or "failed" for a target that is wrong, hangs or crashes, or "refused" for one that cannot run."""
    reason: str | None = None
    verified: bool = False
    inexact_layers: tuple[str, ...] = field(default=(), repr=False)
    """Those that equal the target's own reference, and not TFLite."""
    counters: Mapping[str, Any] = field(default_factory=dict)
    macs_by_target: Mapping[str, int] = field(default_factory=dict)
    area: Mapping[str, int] | None = None
    area_reason: str | None = field(default=None, repr=False)
    """Why synthesis failed."""
    placement: str | None = field(default=None, repr=False)
    """A hash that is equal where the same operators of the same layers were offloaded."""
    packed_layers: bytes = field(default=b"", repr=False)

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def cycles(self) -> int | None:
        return self.counters.get("cycles")

    @property
    def compute_cycles(self) -> int | None:
        return self.counters.get("compute_cycles")

    @property
    def macs(self) -> int | None:
        return sum(self.macs_by_target.values()) if self.ok else None

    @property
    def offloaded_macs(self) -> int | None:
        return None if self.macs is None else self.macs - self.macs_by_target.get(HOST, 0)

    @property
    def offloaded_share(self) -> float | None:
        return (self.offloaded_macs or 0) / self.macs if self.macs else None

    @property
    def cost(self) -> Cost:
        return Cost.of(self.counters, self.macs_by_target, self.targets)

    @property
    def layers(self) -> tuple[LayerProfile, ...]:
        """Unpacked on each use, so that thousands of points take little memory."""
        rows = json.loads(zlib.decompress(self.packed_layers)) if self.packed_layers else ()
        return tuple(LayerProfile(**row) for row in rows)

    def setting(self, key: str) -> Any:
        """The value of a parameter, swept or not, by NAME or TARGET.NAME. None if no target has it."""
        if key in self.parameters:
            return self.parameters[key]
        owner, _, name = key.rpartition(".")
        owners = [each for each in self.targets if name in each.parameters and owner in ("", each.name)]
        return owners[0].parameters[name] if owners else None


def measured(counters: Mapping[str, Any], layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The fields of a `Point` that follow from its profile."""
    macs: Counter[str] = Counter()
    # Accelerators go by their order of appearance, so that a renamed one can be a baseline.
    numbers = {HOST: 0}
    for row in layers:
        macs[row["target"]] += row["macs"]
        numbers.setdefault(row["target"], len(numbers))
    placed = sorted((row["name"], row["op"], row["macs"], numbers[row["target"]]) for row in layers)
    return {
        "counters": counters,
        "macs_by_target": dict(macs),
        "placement": cache.digest(repr(placed)),
        "packed_layers": zlib.compress(json.dumps(layers).encode(), 1),
    }


@dataclass(frozen=True, eq=False, repr=False)
class SweepResults(Sequence[Point]):
    """The points of a sweep, by model and then in the grid's order."""

    points: tuple[Point, ...]
    parameters: tuple[str, ...]
    """The names of the swept ones."""
    models: tuple[ModelInfo, ...]
    counter_meanings: Mapping[str, str]
    tools: Mapping[str, str]
    clock_mhz: float | None = None
    baseline: "SweepResults | None" = None
    reused: int = 0
    """How many points an earlier sweep had measured."""
    remarks: tuple[str, ...] = ()
    """Such as how a photo was scaled."""

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: Any) -> Any:
        return self.points[index]

    def __iter__(self) -> Iterator[Point]:
        return iter(self.points)

    @cached_property
    def comparison(self) -> "Comparison":
        """Placements, speed-ups, the Pareto front and the baseline's counterparts."""
        from byoc.explore.analysis.comparison import Comparison

        return Comparison(self)

    def rows(self) -> list[dict[str, Any]]:
        """The rows of results.csv, as `pandas.DataFrame` takes them."""
        from byoc.explore.reports.spreadsheets import result_rows

        return list(result_rows(self))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write results.json, results.csv, layers.csv, report.html and the charts."""
        from byoc.explore.sweeps.storage import save_sweep

        save_sweep(self, folder)

    def __repr__(self) -> str:
        return f"<sweep of {len(self)} points: {', '.join(each.name for each in self.models)}>"

    def _repr_html_(self) -> str:
        from byoc.explore.reports.sweep_page import notebook_table

        return notebook_table(self)
