"""The units of work, and what a worker process does with them. Outcomes are plain JSON data."""

import functools
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from byoc import api, rtl
from byoc.backend import Meter, Target
from byoc.errors import ByocError, HardwareError, ToolError
from byoc.explore.sweeps import sources
from byoc.explore.sweeps.synthesis import synthesize
from byoc.explore.sweeps.workload import Workload, moved
from byoc.ir import Array, Graph
from byoc.passes import apply_passes
from byoc.rtl.building.toolchain import toolchain
from byoc.runtime import HOST

Outcome = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Task:
    """Run one model on one configuration or, with no model, synthesize the configuration."""

    key: str
    """Covers all that the outcome depends on, but for the files that the outcome lists."""
    label: str
    parameters: tuple[dict[str, Any], ...]
    hardware: tuple[str | None, ...]
    """The fingerprint of each accelerator's RTL, as the client saw it."""
    model: int | None = None
    verify: bool = True


def failure(error: BaseException) -> Outcome:
    """byoc's own errors speak for themselves. Any other is placed in the user's code."""
    status = "failed" if isinstance(error, HardwareError) or not isinstance(error, ByocError) else "refused"
    reason = "\n".join([str(error), *getattr(error, "__notes__", ())])
    if not isinstance(error, ByocError):
        frames = traceback.extract_tb(error.__traceback__)
        frames[:] = [each for each in frames if sources.is_users(each.filename)] or frames
        place = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
        reason = f"{place}{type(error).__name__}: {reason}"
    return {"status": status, "reason": reason}


def create_targets(classes: Sequence[type[Target]], parameters: Sequence[Mapping[str, Any]]) -> list[Target]:
    """For one point. Each keeps its design, which takes longer to make than a small point to run."""
    targets = [kind.create(**given) for kind, given in zip(classes, parameters, strict=True)]
    for target in targets:
        if isinstance(target, rtl.RtlTarget):
            vars(target)["design"] = functools.cache(target.design)
    return targets


def hardware_of(targets: Iterable[Target]) -> tuple[str | None, ...]:
    return tuple(
        each.design().fingerprint() if isinstance(each, rtl.RtlTarget) else None
        for each in targets
        if each.name != HOST
    )


class TaskRunner:
    """Does the tasks of one workload, and keeps what they share."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._reads = sources.Reads()
        self._classes: list[type[Target]] = []
        self._root = Path("/")
        self._model = functools.lru_cache(maxsize=2)(self._prepare_model)

    def run(self, pickled_task: bytes, on_progress: Callable[[str], None]) -> Outcome:
        try:
            with self._reads.watching():
                if not self._classes:
                    self._set_up()
                # Only now, since a parameter may be of a class from the target's own file.
                outcome = self._do(pickle.loads(pickled_task), on_progress)
            self._note_modules()
            # All that was read since the process began, as a target may read a file once and keep it.
            return {"status": "ok", **outcome, "files": self._reads.digests()}
        except (Exception, SystemExit) as error:
            return failure(error)

    def _do(self, task: Task, on_progress: Callable[[str], None]) -> Outcome:
        parameters = [{name: self._here(value) for name, value in each.items()} for each in task.parameters]
        targets = create_targets(self._classes, parameters)
        if task.model is None:
            outcome = _area(targets, on_progress)
        else:
            outcome = _measure(*self._model(task.model), targets, task.verify, on_progress)
        if hardware_of(targets) != task.hardware:
            raise ToolError("the RTL differs from what the sweep began with; run the sweep again")
        return outcome

    def _set_up(self) -> None:
        workload = self._workload
        if sources.compiler_digest() != workload.compiler:
            raise ToolError(
                "the worker's byoc, NumPy or llvmlite differs from the client's; install the same"
            )
        self._root = workload.unpack_files()
        os.chdir(moved(self._root, workload.folder))
        self._classes = [
            each.load(moved(self._root, each.file) if each.file else None) for each in workload.targets
        ]
        for packed, kind in zip(workload.targets, self._classes, strict=True):
            if packed.file:
                sys.modules[packed.module] = sys.modules[kind.__module__]
        self._note_modules()

    def _here(self, value: Any) -> Any:
        """A parameter that names a file names this worker's copy."""
        if not isinstance(value, Path):
            return value
        if value.is_absolute() and (copy := moved(self._root, value)).exists():
            value = copy
        self._reads.note(value)
        return value

    def _prepare_model(self, index: int) -> tuple[Graph, list[Array]]:
        graph, arrays = self._workload.models[index].unpack()
        return apply_passes(graph), arrays

    def _note_modules(self) -> None:
        self._reads.note_modules({kind.__module__.partition(".")[0] for kind in self._classes})


def _measure(
    graph: Graph,
    arrays: list[Array],
    targets: Sequence[Target],
    verify: bool,
    on_progress: Callable[[str], None],
) -> Outcome:
    on_progress("compiling")
    program = api.compile(graph, targets, threads=1, passes=())
    on_progress("running")
    arrays, meter = program.bind(arrays), Meter(on_progress=on_progress)
    inexact = []
    if verify:
        inexact = [
            each.layer for each in program.execute_verified(arrays, meter).deviations if each.differing
        ]
    else:
        program.execute(arrays, meter)
    profile = program.profile
    simulated = any(isinstance(stage.target, rtl.RtlTarget) for stage in program.stages)
    return {
        "counters": dict(profile.counters),
        "layers": [
            {key: getattr(row, key) for key in ("name", "op", "target", "reason", "macs", "counters")}
            for row in profile.layers
        ],
        "inexact_layers": inexact,
        "tools": {"verilator": toolchain().verilator.version} if simulated else {},
    }


def _area(targets: Iterable[Target], on_progress: Callable[[str], None]) -> Outcome:
    """The sum over the accelerators."""
    on_progress("synthesizing")
    parts = [synthesize(each.design()) for each in targets if isinstance(each, rtl.RtlTarget)]
    area = {resource: sum(part.area[resource] for part in parts) for resource in parts[0].area}
    return {"area": area, "tools": {"yosys": parts[0].version}}
