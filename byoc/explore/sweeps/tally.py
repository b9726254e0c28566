"""Gather a sweep's outcomes, from the cache and from workers, and store each new one as it arrives."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from byoc import cache
from byoc.backend import Target
from byoc.explore.analysis.points import Point, packed
from byoc.explore.sweeps.cluster import files_to_send, run_on_cluster
from byoc.explore.sweeps.local import run_locally
from byoc.explore.sweeps.plan import Planned
from byoc.explore.sweeps.tasks import Outcome, Task
from byoc.explore.sweeps.workload import Workload

_UNCHECKED = (
    "stored points were taken up without checking what the target's Python imports, reads or runs, "
    "the environment, or files that the Verilog opens by a computed name"
)


class Tally:
    """Begins with the stored outcomes of the tasks that are `reusable`. `collect` does the rest."""

    def __init__(
        self, tasks: Sequence[Task], reusable: Callable[[Task], bool], on_progress: Callable[[str], None]
    ) -> None:
        self._on_progress, self._total = on_progress, len(tasks)
        self._outcomes: dict[Task, Outcome] = {}
        self.tools: dict[str, str] = {}
        for task in filter(reusable, tasks):
            if outcome := Outcome.stored(task.key):
                self._keep(task, outcome)
        self.reused = set(self._outcomes)
        self.waiting = [task for task in tasks if task not in self.reused]
        self.remarks = [] if all(task.self_contained for task in self.reused) else [_UNCHECKED]

    def collect(self, workload: Workload, classes: Sequence[type[Target]], jobs: int, cluster: Any) -> None:
        # A worker loads a target's file when it starts, which may be after an edit.
        sources = {each.file: _content(each.file) for each in workload.targets if each.file}
        if cluster is None:
            arrivals = run_locally(workload, self.waiting, jobs, self._say)
        else:
            sent = replace(workload, files=files_to_send(workload, classes, self.waiting))
            arrivals, sources = run_on_cluster(sent, self.waiting, cluster, self._say), {}
        edited = None
        with closing(arrivals):
            for task, outcome in arrivals:
                edited = edited or next((file for file in sources if _content(file) != sources[file]), None)
                # A failure is never stored: its cause may be gone by the next sweep.
                if outcome.status == "ok" and not edited:
                    outcome.store(task.key)
                else:
                    cache.forget("points", task.key)
                self._keep(task, outcome)
                self._say(f"{task.label}: {outcome.status}")
        if edited:
            self.remarks.append(f"{edited} changed while the sweep ran, so later points were not stored")

    def _keep(self, task: Task, outcome: Outcome) -> None:
        self.tools.update(outcome.tools)
        self._outcomes[task] = replace(outcome, profile=packed(outcome.profile))

    def _say(self, status: str) -> None:
        self._on_progress(f"{len(self._outcomes)} of {self._total} done; {status}")

    def point(self, planned: Planned, verify: bool) -> Point:
        run = self._outcomes[planned.run] if planned.run else planned.refusal
        area = self._outcomes[planned.area] if planned.area else Outcome()
        assert run is not None
        return Point(
            planned.model,
            planned.swept,
            replace(run.profile, targets=planned.targets),
            run.status,
            run.reason,
            verify and run.status == "ok",
            tuple(run.inexact_layers),
            area.area,
            area.reason,
        )


def _content(file: str) -> bytes | None:
    with suppress(OSError):
        return Path(file).read_bytes()
    return None
