"""Gather a sweep's outcomes, from the store and from workers."""

import dataclasses
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

from byoc.explore.analysis.results import Point, measured
from byoc.explore.sweeps.cluster import files_to_send, run_on_cluster
from byoc.explore.sweeps.local import run_locally
from byoc.explore.sweeps.plan import Planned
from byoc.explore.sweeps.store import PointStore
from byoc.explore.sweeps.tasks import Outcome, Task
from byoc.explore.sweeps.workload import Workload


class Tally:
    """Begins with what is stored. `collect` does the tasks that are still `waiting`."""

    def __init__(self, tasks: Sequence[Task], fresh: bool, on_progress: Callable[[str], None]) -> None:
        self._store, self._on_progress, self._total = PointStore(), on_progress, len(tasks)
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
