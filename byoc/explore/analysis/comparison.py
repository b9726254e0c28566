"""Which points may be compared, and how they compare.

A point that leaves layers to the CPU counts fewer cycles for doing less. So points are only ever
compared within one placement of one model, unless the host's cycles are counted too.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase

import numpy as np

from byoc.explore.analysis.points import ModelInfo, Point
from byoc.tables import grouped


@dataclass(frozen=True)
class Difference:
    """A layer that runs elsewhere than in the model's first placement."""

    layer: str
    here: str
    there: str
    reason: str | None
    label: str
    """The layer's name, shortened."""


@dataclass(frozen=True, eq=False)
class Placement:
    """The points of one model that offload the same. A is the one that offloads the most.

    Points whose cycles cover the whole inference are all in one placement, whatever each offloads.
    """

    letter: str
    points: Sequence[Point]
    differences: Sequence[Difference]

    @property
    def timed(self) -> list[Point]:
        return [point for point in self.points if point.cycles]


@dataclass(frozen=True)
class LayerGain:
    """One layer's cycles, on all of its targets together, in the baseline and now."""

    before: int
    after: int
    offloaded: bool
    """Whether an accelerator runs some of the layer now, and none did in the baseline."""

    @property
    def gain(self) -> float | None:
        return self.before / self.after if self.before and self.after else None

    @property
    def slower_offloaded(self) -> bool:
        return self.offloaded and self.after > self.before


def _layer_cycles(point: Point) -> tuple[Counter[str], set[str]]:
    """The cycles of each layer, and the layers that are offloaded."""
    rows, cycles = tuple(point.layers), Counter[str]()
    for row in rows:
        cycles[row.name] += row.cycles or 0
    return cycles, {row.name for row in rows if row.offloaded}


def _letter(index: int) -> str:
    return ascii_uppercase[index % 26] + (str(index // 26 + 1) if index >= 26 else "")


def _offloaded_work(point: Point) -> tuple[int, int]:
    return point.offloaded_macs, sum(len(row.operators) for row in point.layers if row.offloaded)


def differences(point: Point, reference: Point) -> list[Difference]:
    def homes(of: Point) -> dict[str, str]:
        parts = grouped(of.layers, lambda row: row.name)
        return {
            name: rows[0].target
            if len(rows) == 1
            else " and ".join(f"{row.target} ({row.op})" for row in rows)
            for name, rows in parts.items()
        }

    here, there = homes(point), homes(reference)
    reasons = {row.name: row.reason for row in point.layers if row.reason}
    return [
        Difference(name, here.get(name, "no target"), there.get(name, "no target"), reasons.get(name), label)
        for name, label in (reference.labels | point.labels).items()
        if here.get(name) != there.get(name)
    ]


def _placements(points: Iterable[Point]) -> list[Placement]:
    def key(point: Point) -> Hashable:
        # Two accelerators may swap layers, which the hash alone would not show.
        return point.scope if point.is_whole else (point.scope, *point.macs_by_target)

    alike = grouped((each for each in points if each.ok), key)
    groups = sorted(alike.values(), key=lambda group: _offloaded_work(group[0]), reverse=True)
    return [
        Placement(_letter(index), group, differences(group[0], groups[0][0]))
        for index, group in enumerate(groups)
    ]


def pareto_front(points: Sequence[Point]) -> list[Point]:
    """The points that no other point beats. To beat one is to be better in some cost and worse in none."""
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
        """The placements of each model, by its name."""
        self.all_placements = [each for placements in self.placements.values() for each in placements]
        self.placement_of = {point: each for each in self.all_placements for point in each.points}
        self.mixed = any(len(each) > 1 for each in self.placements.values())
        """Whether some model has more than one placement."""
        self.varying = [name for name in parameters if len({each.parameters[name] for each in points}) > 1]

    @cached_property
    def speedups(self) -> dict[Point, float]:
        """Each point's speed-up over the first point of its placement."""
        groups = [each.timed for each in self.all_placements]
        return {point: group[0].cycles / point.cycles for group in groups for point in group}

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
        """A Pareto front for each placement and each memory, since a memory's area is not counted."""
        return [
            pareto_front(group)
            for placement in self.all_placements
            for group in grouped(
                (point for point in placement.timed if point.area),
                lambda point: tuple(point.parameters[name] for name in self.surroundings),
            ).values()
        ]

    @cached_property
    def on_front(self) -> set[Point]:
        return {point for front in self.fronts for point in front}

    def is_on_front(self, point: Point) -> bool | None:
        """None for a point that lacks an area or cycles."""
        return point in self.on_front if point.area and point.cycles else None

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
        """The baseline's point with the same values of all that either sweep varies.

        A baseline on the host alone lacks the accelerator's parameters, and so serves for all their values.
        """
        baseline, found = self._baseline, {}
        varied = [*self.varying, *(baseline.varying if baseline else ())]
        for model, placements in self.placements.items():
            points = self.baseline_of(model)
            names = [
                n for n in varied if any(not each.is_whole or each.setting(n) is not None for each in points)
            ]
            earlier = {tuple(map(point.setting, names)): point for point in points}
            for point in (point for placement in placements for point in placement.timed):
                if counterpart := earlier.get(tuple(map(point.setting, names))):
                    found[point] = counterpart
        return found

    def _fair_counterpart(self, point: Point) -> Point | None:
        earlier = self.counterparts.get(point)
        return earlier if earlier and earlier.scope == point.scope else None

    def gain_over_baseline(self, point: Point) -> float | None:
        """The speed-up, or None if the baseline has no counterpart whose cycles cover the same work."""
        earlier = self._fair_counterpart(point)
        return None if earlier is None else earlier.cycles / point.cycles

    def layer_gains(self, point: Point) -> dict[str, LayerGain]:
        """Each layer's gain, by its name. This is empty wherever `gain_over_baseline` is None."""
        if (earlier := self._fair_counterpart(point)) is None:
            return {}
        (before, was_offloaded), (after, offloaded) = map(_layer_cycles, (earlier, point))
        return {
            name: LayerGain(before[name], cycles, name in offloaded and name not in was_offloaded)
            for name, cycles in after.items()
            if cycles or before[name]
        }
