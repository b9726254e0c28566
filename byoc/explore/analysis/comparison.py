"""Which points may be compared, and how they compare.

A point that leaves layers to the CPU counts fewer cycles for doing less. So points are only ever
compared within one placement of one model.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase
from typing import TypeVar

import numpy as np

from byoc.explore.analysis.points import ModelInfo, Point

Key = TypeVar("Key", bound=Hashable)


def grouped(points: Iterable[Point], key: Callable[[Point], Key]) -> dict[Key, list[Point]]:
    groups = defaultdict(list)
    for point in points:
        groups[key(point)].append(point)
    return dict(groups)


@dataclass(frozen=True)
class Difference:
    """A layer that runs elsewhere than in the model's first placement."""

    layer: str
    here: str
    there: str
    reason: str | None


@dataclass(frozen=True, eq=False)
class Placement:
    """The points of one model that offload the same. A is the one that offloads the most."""

    letter: str
    points: Sequence[Point]
    differences: Sequence[Difference]

    @property
    def share(self) -> float | None:
        return self.points[0].offloaded_share

    @property
    def timed(self) -> list[Point]:
        return [point for point in self.points if point.cycles]


def _letter(index: int) -> str:
    return ascii_uppercase[index % 26] + (str(index // 26 + 1) if index >= 26 else "")


def _offloaded_work(point: Point) -> tuple[int, int]:
    return point.offloaded_macs, sum(len(row.operators) for row in point.layers if row.offloaded)


def differences(point: Point, reference: Point) -> list[Difference]:
    def homes(of: Point) -> dict[str, str]:
        parts = defaultdict(list)
        for row in of.layers:
            parts[row.name].append(row)
        return {
            name: rows[0].target
            if len(rows) == 1
            else " and ".join(f"{row.target} ({row.op})" for row in rows)
            for name, rows in parts.items()
        }

    here, there = homes(point), homes(reference)
    reasons = {row.name: row.reason for row in point.layers if row.reason}
    return [
        Difference(name, here.get(name, "no target"), there.get(name, "no target"), reasons.get(name))
        for name in {**there, **here}
        if here.get(name) != there.get(name)
    ]


def _placements(points: Iterable[Point]) -> list[Placement]:
    # Two accelerators may swap layers, which the hash alone would not show.
    alike = grouped((each for each in points if each.ok), lambda each: (each.placement, *each.macs_by_target))
    groups = sorted(alike.values(), key=lambda group: _offloaded_work(group[0]), reverse=True)
    return [
        Placement(_letter(index), group, differences(group[0], groups[0][0]))
        for index, group in enumerate(groups)
    ]


def pareto_front(points: Sequence[Point]) -> list[Point]:
    """Those that no other equals or beats in cycles and in every resource, and beats in one."""
    costs = np.array([[point.cycles, *(point.area or {}).values()] for point in points])
    return [
        point
        for point, own in zip(points, costs, strict=True)
        if not ((costs <= own).all(axis=1) & (costs < own).any(axis=1)).any()
    ]


class Comparison:
    def __init__(
        self,
        points: Sequence[Point],
        parameters: Sequence[str],
        models: Sequence[ModelInfo],
        baseline: "Comparison | None",
    ) -> None:
        self._points, self._models, self._baseline = points, models, baseline
        by_model = grouped(points, lambda point: point.model)
        self.placements: Mapping[str, Sequence[Placement]] = {
            model: _placements(points) for model, points in by_model.items()
        }
        """By model."""
        self._all = [each for placements in self.placements.values() for each in placements]
        self.placement_of = {point: each for each in self._all for point in each.points}
        self.mixed = any(len(each) > 1 for each in self.placements.values())
        """Whether some model has more than one placement."""
        self.varying = [name for name in parameters if len({each.parameters[name] for each in points}) > 1]

    @cached_property
    def speedups(self) -> dict[Point, float]:
        """Over the first point of the same placement."""
        groups = [each.timed for each in self._all]
        return {
            point: group[0].counters["cycles"] / point.counters["cycles"]
            for group in groups
            for point in group
        }

    @cached_property
    def surroundings(self) -> list[str]:
        """The parameters that change what a target assumes and not its RTL, such as memory bandwidth."""

        def changes(name: str, field: str) -> bool:
            lines = self.lines_along(name, (point for point in self._points if point.targets))
            return any(
                len({repr([getattr(each, field) for each in point.targets]) for point in line}) > 1
                for line in lines
            )

        return [name for name in self.varying if changes(name, "assumptions") and not changes(name, "rtl")]

    @cached_property
    def fronts(self) -> list[list[Point]]:
        """One for each placement and each kind of memory: a faster memory costs area that we do not count."""
        return [
            pareto_front(group)
            for placement in self._all
            for group in grouped(
                (point for point in placement.timed if point.area),
                lambda point: tuple(point.parameters[name] for name in self.surroundings),
            ).values()
        ]

    @cached_property
    def on_front(self) -> set[Point]:
        return {point for front in self.fronts for point in front}

    def lines_along(self, name: str, points: Iterable[Point]) -> list[list[Point]]:
        """Groups of points that differ in this parameter alone."""

        def rest(point: Point) -> Hashable:
            return point.model, *(value for key, value in point.parameters.items() if key != name)

        return list(grouped(points, rest).values())

    def baseline_of(self, model: str) -> list[Point]:
        """The baseline's points for the same file or, failing that, for a model of the same name."""
        baseline = self._baseline
        if baseline is None:
            return []
        sha256 = next(each.sha256 for each in self._models if each.name == model)
        name = next((each.name for each in baseline._models if each.sha256 == sha256), model)
        return [point for point in baseline._points if point.model == name and point.cycles]

    @cached_property
    def counterparts(self) -> dict[Point, Point]:
        """The baseline's point with the same values of all that either sweep varies."""
        baseline = self._baseline
        names = [*self.varying, *(baseline.varying if baseline else ())]
        earlier = {
            (model, *map(point.setting, names)): point
            for model in self.placements
            for point in self.baseline_of(model)
        }
        return {
            point: found
            for point in self._points
            if point.cycles and (found := earlier.get((point.model, *map(point.setting, names))))
        }

    def gain_over_baseline(self, point: Point) -> float | None:
        """None without a counterpart that offloads the same."""
        earlier = self.counterparts.get(point)
        if earlier is None or earlier.placement != point.placement:
            return None
        return earlier.counters["cycles"] / point.counters["cycles"]
