"""Run models on every configuration in a grid, in parallel, and keep what each cost."""

import dataclasses
import os
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from byoc.cpu.target import usable_cores
from byoc.errors import InputError
from byoc.explore.sweeps.grid import Grid, TargetChoice, check_size
from byoc.explore.sweeps.plan import ordered_tasks, plan_points
from byoc.explore.sweeps.storage import SweepResults, has_results, load_sweep, prepare_folder
from byoc.explore.sweeps.tally import Tally
from byoc.explore.sweeps.workload import (
    Models,
    PackedTarget,
    Workload,
    compiler_digest,
    pack_models,
    pin_layers,
)
from byoc.files import PathName, one_command
from byoc.partition.pinning import LayerNames
from byoc.rtl.running import probes
from byoc.runtime.clock import check_clock


@one_command()
def sweep(
    models: Models,
    targets: TargetChoice | Iterable[TargetChoice],
    grid: Mapping[str, Any] | None = None,
    *,
    inputs: Any = (),
    area: bool = False,
    out: PathName | None = None,
    baseline: SweepResults | PathName | None = None,
    clock_mhz: float | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    verify: bool = True,
    fresh: bool = False,
    resume: bool = False,
    keep_on_cpu: LayerNames = (),
    batch: int | None = None,
    signature: str | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    pixels: str | None = None,
    on_progress: Callable[[str], None] | None = None,
) -> SweepResults:
    """Run each model at each combination of `grid`, as in `sweep("net.tflite", "npu", {"lanes": [8, 16]})`.

    A point that fails becomes a row with its reason. Stored points of byoc's own targets are reused, unless
    `fresh` is set. Those of other targets are reused only with `resume`, since byoc cannot tell whether they
    are stale. `inputs` are arrays or files for every model, or a dict of those by model. `cluster` is a
    Dask address, cluster or client. `out` gets the tables, the report and its charts.
    """
    check_clock(clock_mhz)
    if jobs is not None and jobs < 1:
        raise InputError(f"a sweep needs at least 1 job, not {jobs}")
    if fresh and resume:
        raise InputError("--fresh runs stored points again, and --resume takes them up; give one of them")
    if probes.WAVEFORM.get() or probes.COVERAGE.get():
        raise InputError(
            "a sweep runs in other processes, so it has no waveform or coverage; run one point alone"
        )
    configurations = Grid(targets, grid or {})
    packed = pack_models(
        models, inputs, pixels, batch=batch, signature=signature, shapes=shapes, outputs=outputs
    )
    packed = pin_layers(packed, keep_on_cpu)
    check_size(configurations.size() * len(packed))
    earlier = baseline if baseline is None or isinstance(baseline, SweepResults) else load_sweep(baseline)
    classes = configurations.classes
    workload = Workload(
        packed,
        [PackedTarget.of(each) for each in classes],
        compiler_digest(),
        str(Path.cwd()),
        probes.CONDITIONS.get(),
    )
    planned = plan_points(configurations, workload, verify=verify, area=area)
    if out is not None:
        prepare_folder(out)

    tally = Tally(
        ordered_tasks(planned),
        lambda task: resume or (task.self_contained and not fresh),
        on_progress or (lambda status: None),
    )
    if tally.waiting:
        tally.collect(workload, classes, jobs or usable_cores(), cluster)
    results = SweepResults(
        points=tuple(tally.point(each, verify) for each in planned),
        parameters=tuple(axis.name for axis in configurations.axes),
        models=tuple(each.info for each in packed),
        counter_meanings={name: str(text) for each in classes for name, text in each.counters.items()},
        tools={**_versions(workload.compiler), **tally.tools},
        clock_mhz=clock_mhz,
        baseline=earlier and dataclasses.replace(earlier, baseline=None),
        reused=sum(1 for each in planned if each.run in tally.reused),
        remarks=(*dict.fromkeys(note for each in packed for note in each.notes), *tally.remarks),
    )
    if out is None:
        return results
    if not any(point.ok for point in results) and has_results(out):
        remark = f"no point ran, so the earlier results in {out} were left as they are"
        return dataclasses.replace(results, remarks=(*results.remarks, remark))
    results.save(out)
    return dataclasses.replace(results, folder=Path(out))


def _versions(compiler: str) -> dict[str, str]:
    own = {"byoc": version("byoc-rtl"), "byoc_source": compiler, "python": platform.python_version()}
    return own | {name: version(name) for name in ("numpy", "llvmlite")}
