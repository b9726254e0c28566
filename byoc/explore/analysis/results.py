"""All that a sweep measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from byoc.explore.analysis.comparison import Comparison
from byoc.explore.analysis.points import ModelInfo, Point
from byoc.runtime import TargetInfo


@dataclass(frozen=True, eq=False, repr=False)
class Measurements(Sequence[Point]):
    """The points of a sweep, by model and then in the grid's order."""

    points: tuple[Point, ...]
    parameters: tuple[str, ...]
    """The names of the swept parameters."""
    models: tuple[ModelInfo, ...]
    counter_meanings: Mapping[str, str]
    tools: Mapping[str, str]
    clock_mhz: float | None = None
    baseline: "Measurements | None" = None
    reused: int = 0
    """How many points an earlier sweep had measured."""
    remarks: tuple[str, ...] = ()
    """Notes for the user, such as how a photo was scaled."""
    folder: Path | None = None
    """Where the sweep wrote its files, if it did."""

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: Any) -> Any:
        return self.points[index]

    @cached_property
    def comparison(self) -> Comparison:
        """Placements, speed-ups, the Pareto front and the baseline's counterparts."""
        baseline = None if self.baseline is None else self.baseline.comparison
        return Comparison(self.points, self.parameters, self.models, baseline)

    @property
    def targets(self) -> tuple[TargetInfo, ...]:
        """The targets of the first point that has any."""
        return next((point.targets for point in self if point.targets), ())

    @property
    def target_names(self) -> str:
        return " + ".join(each.name for each in self.targets)

    @property
    def is_whole(self) -> bool:
        """Whether the host's cycles were counted too."""
        return any(point.is_whole for point in self)

    @property
    def has_area(self) -> bool:
        return any(point.area or point.area_reason for point in self)

    def __repr__(self) -> str:
        return f"<sweep of {len(self)} points: {', '.join(each.name for each in self.models)}>"
