"""List a sweep's points and the tasks behind them. Nothing is built here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from byoc import cache
from byoc.backend import Target
from byoc.errors import TargetError
from byoc.explore.analysis.blame import describe_error
from byoc.explore.sweeps.grid import Configuration, Grid
from byoc.explore.sweeps.tasks import Outcome, Task, create_targets, hardware_of
from byoc.explore.sweeps.workload import Workload, digest_of_object
from byoc.rtl.running.probes import Conditions
from byoc.runtime import HOST, TargetInfo
from byoc.text import settings


@dataclass(frozen=True)
class Planned:
    """One point. It has either a task, or the refusal of its configuration."""

    model: str
    swept: dict[str, object]
    targets: tuple[TargetInfo, ...] = ()
    run: Task | None = None
    area: Task | None = None
    refusal: Outcome | None = None


def plan_points(grid: Grid, workload: Workload, *, verify: bool, area: bool) -> list[Planned]:
    """The points, by model and then in the grid's order. Raises if no configuration at all can be made."""
    source = cache.digest(workload.compiler, *(each.key for each in workload.targets))
    columns: list[list[Planned]] = []
    syntheses: dict[tuple[str | None, ...], Task] = {}
    first_error: Exception | None = None
    for configuration in grid:
        try:
            targets = create_targets(grid.classes, configuration.parameters)
            described = _describe(targets, workload.conditions)
        except Exception as error:
            first_error, refusal = first_error or error, Outcome.of_error(error)
            columns.append(
                [Planned(each.info.name, configuration.swept, refusal=refusal) for each in workload.models]
            )
            continue
        hardware = tuple(each.rtl for each in described)
        # An array, a function or a path among the parameters is more than its text.
        values = [value for each in targets for value in each.parameters.values() if not _is_plain(value)]
        objects = [value.absolute() if isinstance(value, Path) else value for value in values]
        own = not objects and all(type(each).__module__.startswith("byoc.") for each in targets)
        if area and hardware not in syntheses:
            syntheses[hardware] = _synthesis(workload, configuration, described, own)
        key = cache.digest(source, repr((described, verify)), digest_of_object(objects, "a parameter"))
        columns.append([])
        for index, model in enumerate(workload.models):
            label = f"{model.info.name if len(workload.models) > 1 else ''} {settings(configuration.swept)}"
            run = Task(
                cache.digest(key, model.key),
                own and model.self_contained,
                label.strip() or model.info.name,
                configuration.parameters,
                hardware,
                index,
                verify,
            )
            columns[-1].append(
                Planned(model.info.name, configuration.swept, described, run, syntheses.get(hardware))
            )
    if first_error and all(column[0].refusal for column in columns):
        raise TargetError(describe_error(first_error)) from first_error
    return [point for row in zip(*columns, strict=True) for point in row]


def _is_plain(value: object) -> bool:
    return value is None or type(value) in (bool, int, float, str)


def _describe(targets: Sequence[Target], conditions: Conditions) -> tuple[TargetInfo, ...]:
    """Cycles under stalls are not the design's own, so such conditions stand among the assumptions."""
    accelerators = [each for each in targets if each.name != HOST]
    assumed = asdict(conditions) if conditions.stalls or conditions.random_state or conditions.strict else {}

    def described(target: Target, rtl: str | None) -> TargetInfo:
        info = TargetInfo.of(target)
        return replace(
            info, assumptions={**info.assumptions, **assumed}, fingerprint=target.fingerprint(), rtl=rtl
        )

    return tuple(map(described, accelerators, hardware_of(accelerators)))


def _synthesis(
    workload: Workload, configuration: Configuration, targets: Sequence[TargetInfo], own: bool
) -> Task:
    if without := [each.name for each in targets if each.rtl is None]:
        raise TargetError(f"area comes from synthesis, and target {without[0]} has no RTL")
    hardware = tuple(each.rtl for each in targets)
    key = cache.digest("area", workload.compiler, repr(hardware))
    return Task(key, own, settings(configuration.swept) or "area", configuration.parameters, hardware)


def ordered_tasks(points: Sequence[Planned]) -> list[Task]:
    """Each design's first run leads, so that builds overlap and no worker waits for another's.

    Synthesis comes last, since it takes longest and cycles are of use without it.
    """
    seen: Counter[tuple[str | None, ...]] = Counter()

    def repeats_a_design(task: Task) -> bool:
        seen[task.hardware] += 1
        return seen[task.hardware] > 1

    runs = [point.run for point in points if point.run]
    syntheses = dict.fromkeys(point.area for point in points if point.area)
    return [*sorted(runs, key=repeats_a_design), *syntheses]
