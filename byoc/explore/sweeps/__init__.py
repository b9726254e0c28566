"""Run models on every configuration in a grid, in parallel, and keep what each cost."""

import dataclasses
import os
import platform
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from byoc.cpu.target import usable_cores
from byoc.errors import InputError
from byoc.explore.clock import check_clock
from byoc.explore.results import Point, SweepResults, measured
from byoc.explore.storage import load_sweep, prepare_folder
from byoc.explore.sweeps.cluster import files_to_send, run_on_cluster
from byoc.explore.sweeps.grid import Choice, Grid, check_size
from byoc.explore.sweeps.local import run_locally
from byoc.explore.sweeps.plan import Planned, ordered_tasks, plan_points
from byoc.explore.sweeps.sources import compiler_digest
from byoc.explore.sweeps.store import Store
from byoc.explore.sweeps.tasks import Outcome, Task
from byoc.explore.sweeps.workload import Models, PackedTarget, Workload, pack_models


def sweep(
    models: Models,
    targets: Choice | Iterable[Choice],
    grid: Mapping[str, Any] | None = None,
    *,
    inputs: Any = (),
    area: bool = False,
    out: str | os.PathLike[str] | None = None,
    baseline: SweepResults | str | os.PathLike[str] | None = None,
    clock_mhz: float | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    verify: bool = True,
    fresh: bool = False,
    batch: int | None = None,
    pixels: str | None = None,
    on_progress: Callable[[str], None] | None = None,
) -> SweepResults:
    """Run each model at each combination of `grid`, as in `sweep("net.tflite", "npu", {"lanes": [8, 16]})`.

    A point that fails becomes a row with its reason. One that an earlier sweep measured is reused,
    unless `fresh` is set. `inputs` are arrays or files for every model, or a dict of those by model.
    `cluster` is a Dask address, cluster or client. `out` gets the tables, the report and its charts.
    """
    check_clock(clock_mhz)
    if jobs is not None and jobs < 1:
        raise InputError(f"a sweep needs at least 1 job, not {jobs}")
    configurations = Grid(targets, grid or {})
    packed = pack_models(models, inputs, batch, pixels)
    check_size(configurations.size() * len(packed))
    earlier = baseline if baseline is None or isinstance(baseline, SweepResults) else load_sweep(baseline)
    classes = configurations.classes
    workload = Workload(
        packed, [PackedTarget.of(each) for each in classes], compiler_digest(), str(Path.cwd())
    )
    planned = plan_points(configurations, workload, verify=verify, area=area)
    if out is not None:
        prepare_folder(out)

    tally = _Tally(ordered_tasks(planned), fresh, on_progress or (lambda status: None))
    if tally.waiting:
        tally.collect(workload, jobs or usable_cores(), cluster)
    results = SweepResults(
        points=tuple(tally.point(each, verify) for each in planned),
        parameters=tuple(axis.name for axis in configurations.axes),
        models=tuple(each.info for each in packed),
        counter_meanings={name: str(text) for each in classes for name, text in each.counters.items()},
        tools={**_versions(workload.compiler), **tally.tools},
        clock_mhz=clock_mhz,
        baseline=earlier and dataclasses.replace(earlier, baseline=None),
        reused=sum(1 for each in planned if each.run and each.run.key in tally.reused),
        remarks=tuple(dict.fromkeys(note for each in packed for note in each.notes) | tally.remarks),
    )
    if out is not None:
        results.save(out)
    return results


def _versions(compiler: str) -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "llvmlite")}
    return {
        "byoc": version("byoc-rtl"),
        "byoc_source": compiler,
        "python": platform.python_version(),
        **libraries,
    }


class _Tally:
    """The outcomes so far, from the store and from workers."""

    def __init__(self, tasks: Sequence[Task], fresh: bool, on_progress: Callable[[str], None]) -> None:
        self._store, self._on_progress, self._total = Store(), on_progress, len(tasks)
        self._fields: dict[str, dict[str, Any]] = {}
        self.tools: dict[str, str] = {}
        self.remarks: dict[str, None] = {}
        self.waiting: list[Task] = []
        for task in tasks:
            if not fresh and (outcome := self._store.find(task.key)):
                self._keep(task, outcome)
            else:
                self.waiting.append(task)
        self.reused = set(self._fields)

    def collect(self, workload: Workload, jobs: int, cluster: Any) -> None:
        sent: dict[str, str | None] | None = None
        arrivals: Generator[tuple[Task, Outcome]]
        if cluster is None:
            arrivals = run_locally(workload, self.waiting, jobs, self._say)
        else:
            files = files_to_send(workload.targets, self.waiting)
            sent = {path: self._store.digest_of(path) for path in files}
            arrivals = run_on_cluster(
                dataclasses.replace(workload, files=files), self.waiting, cluster, self._say
            )
        with closing(arrivals):
            for task, outcome in arrivals:
                self._arrive(task, outcome if sent is None else {**outcome, "files": sent})

    def _arrive(self, task: Task, outcome: Outcome) -> None:
        # A failure is never stored: its cause may be gone by the next sweep.
        if outcome["status"] != "ok":
            self._store.discard(task.key)
        elif changed := self._store.changed_file(outcome):
            self.remarks[f"{changed} changed while the sweep ran, so later points were not stored"] = None
        else:
            self._store.add(task.key, outcome)
        self._keep(task, outcome)
        self._say(f"{task.label}: {outcome['status']}")

    def _keep(self, task: Task, outcome: Outcome) -> None:
        self.tools.update(outcome.get("tools", {}))
        if task.model is None:
            fields = {"area": outcome.get("area"), "area_reason": outcome.get("reason")}
        elif outcome["status"] == "ok":
            fields = {
                **measured(outcome["counters"], outcome["layers"]),
                "inexact_layers": tuple(outcome["inexact_layers"]),
            }
        else:
            fields = {"status": outcome["status"], "reason": outcome["reason"]}
        self._fields[task.key] = fields

    def _say(self, status: str) -> None:
        self._on_progress(f"{len(self._fields)} of {self._total} done; {status}")

    def point(self, planned: Planned, verify: bool) -> Point:
        fields = dict(planned.refusal or {})
        for task in filter(None, (planned.run, planned.area)):
            fields.update(self._fields[task.key])
        return Point(
            planned.model,
            planned.swept,
            planned.targets,
            verified=verify and "reason" not in fields,
            **fields,
        )
