"""The units of a sweep's work, and what a worker process does with them."""

import functools
import os
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from byoc import api, cache, rtl
from byoc.backend import Meter, Target
from byoc.errors import ByocError, HardwareError, ToolError
from byoc.explore.analysis.blame import describe_error
from byoc.explore.sweeps.synthesis import synthesize
from byoc.explore.sweeps.workload import Workload, compiler_digest, moved
from byoc.ir import Array, Graph
from byoc.partition import Partitioner
from byoc.passes import DEFAULT_PASSES, apply_passes
from byoc.rtl.building.toolchain import toolchain
from byoc.runtime import HOST, Profile, Program


@dataclass(frozen=True, eq=False)
class Task:
    """Run one model on one configuration or, with no model, synthesize the configuration."""

    key: str
    """A hash of all that byoc knows the outcome to depend on."""
    self_contained: bool
    """Whether the outcome depends on nothing else. A user's Python or files make this false."""
    label: str
    parameters: tuple[dict[str, Any], ...]
    hardware: tuple[str | None, ...]
    """The fingerprint of each accelerator's RTL, as the client saw it."""
    model: int | None = None
    verify: bool = True


@dataclass(frozen=True)
class Outcome:
    """What came of a task. The fields mean what they do in a `Point`."""

    status: str = "ok"
    reason: str | None = None
    profile: Profile = field(default_factory=Profile)
    inexact_layers: Sequence[str] = ()
    area: Mapping[str, int] | None = None
    tools: Mapping[str, str] = field(default_factory=dict)
    """The version of each tool that the task used."""

    @classmethod
    def of_error(cls, error: BaseException) -> "Outcome":
        refused = isinstance(error, ByocError) and not isinstance(error, HardwareError)
        return cls("refused" if refused else "failed", describe_error(error))

    def store(self, key: str) -> None:
        cache.remember("points", key, {**vars(self), "profile": self.profile.to_dict()})

    @classmethod
    def stored(cls, key: str) -> "Outcome | None":
        data = cache.recall("points", key)
        return data and cls(**{**data, "profile": Profile.from_dict(data["profile"])})


def create_targets(classes: Sequence[type[Target]], parameters: Sequence[Mapping[str, Any]]) -> list[Target]:
    return [kind.create(**given) for kind, given in zip(classes, parameters, strict=True)]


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
        self._classes: list[type[Target]] = []
        self._root = Path("/")
        self._model = functools.lru_cache(maxsize=2)(self._prepare_model)

    def run(self, pickled_task: bytes, on_progress: Callable[[str], None]) -> Outcome:
        try:
            if not self._classes:
                self._set_up()
            cache.mark_used(self._root)
            # For each task, since a target may leave the folder, and another worker may unpack it anew.
            os.chdir(moved(self._root, self._workload.folder))
            with rtl.conditions(**asdict(self._workload.conditions)):
                # Unpickled only now, since a parameter may be of a class from the target's own file.
                return self._do(pickle.loads(pickled_task), on_progress)
        except (Exception, SystemExit) as error:
            return Outcome.of_error(error)

    def _do(self, task: Task, on_progress: Callable[[str], None]) -> Outcome:
        parameters = [{name: self._here(value) for name, value in each.items()} for each in task.parameters]
        targets = create_targets(self._classes, parameters)
        if task.model is None:
            outcome = _area(targets, on_progress)
        else:
            # The passes give the same graph for all points, unless a target takes whole operators.
            prepared = not Partitioner([each for each in targets if not each.is_host]).wants_whole_operators
            graph, steps = self._model(task.model, prepared)
            on_progress("compiling")
            kept = self._workload.models[task.model].kept_on_cpu & {node.layer for node in graph.nodes}
            passes = () if prepared else DEFAULT_PASSES
            program = api.compile(graph, targets, threads=1, passes=passes, keep_on_cpu=kept)
            outcome = _measure(program, steps, task.verify, on_progress)
        if hardware_of(targets) != task.hardware:
            raise ToolError("the RTL differs from what the sweep began with; run the sweep again")
        return outcome

    def _set_up(self) -> None:
        workload = self._workload
        if compiler_digest() != workload.compiler:
            raise ToolError(
                "the worker's byoc, NumPy or llvmlite differs from the client's; install the same"
            )
        self._root = workload.unpack_files()
        os.chdir(moved(self._root, workload.folder))
        self._classes = [each.load(self._root) for each in workload.targets]

    def _here(self, value: Any) -> Any:
        """A parameter that names a file names this worker's copy."""
        is_sent = isinstance(value, Path) and value.is_absolute() and moved(self._root, value).exists()
        return moved(self._root, value) if is_sent else value

    def _prepare_model(self, index: int, with_passes: bool) -> tuple[Graph, list[list[Array]]]:
        graph, steps = self._workload.models[index].unpack()
        return apply_passes(graph) if with_passes else graph, steps


def _measure(
    program: Program, steps: list[list[Array]], verify: bool, on_progress: Callable[[str], None]
) -> Outcome:
    """The profile is that of the last step."""
    on_progress("running")
    inexact: list[str] = []
    for step in steps:
        arrays, meter = program.bind(step), Meter(on_progress=on_progress)
        if verify:
            deviations = program.execute_verified(arrays, meter).deviations
            inexact += [each.layer for each in deviations if each.differing and each.layer not in inexact]
        else:
            program.execute(arrays, meter)
    simulated = any(isinstance(stage.target, rtl.RtlTarget) for stage in program.stages)
    tools = {"verilator": toolchain().verilator.version} if simulated else {}
    return Outcome(profile=program.profile, inexact_layers=inexact, tools=tools)


def _area(targets: Iterable[Target], on_progress: Callable[[str], None]) -> Outcome:
    """The summed area of the targets that have RTL."""
    on_progress("synthesizing")
    parts = [synthesize(each.design()) for each in targets if isinstance(each, rtl.RtlTarget)]
    area = {resource: sum(part.area[resource] for part in parts) for resource in parts[0].area}
    return Outcome(area=area, tools={"yosys": parts[0].version})
