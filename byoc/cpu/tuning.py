"""Times other schedules for a program's convolutions, where they run: between their neighbours."""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from byoc.backend import Meter
from byoc.cpu.emit.schedule import Schedule
from byoc.cpu.planning.records import TuningRecord, append_records, machine_name
from byoc.cpu.running.kernel import load_kernel
from byoc.cpu.target import Cpu
from byoc.errors import InputError
from byoc.ir import Graph
from byoc.ops import is_builtin
from byoc.runtime import Program

_ROUNDS = 15


class Tuned(NamedTuple):
    workload: str
    default: TuningRecord
    best: TuningRecord


def _time_region(
    host: Cpu, region: Graph, trials: int, progress: Callable[[str], None]
) -> Iterator[list[TuningRecord]]:
    """Each workload's records, the default's first. Trial n gives every workload its nth candidate."""
    machine = host.machine
    workloads = host.generate(region, machine, {}).workloads
    contestants = []
    for trial in range(min(trials, max((len(each.candidates) for each in workloads.values()), default=0))):
        progress(f"compiling trial {trial + 1} of {trials}")
        chosen = {name: each.candidates[trial] for name, each in workloads.items() if each.candidates[trial:]}
        code, generated = host.build(region, machine, {name: [each] for name, each in chosen.items()})
        kernel = load_kernel(region, code, generated.image, 1, timed=True)
        contestants.append((chosen, kernel))

    # Zeros are valid as indices, and the kernels' speed does not depend on the data.
    inputs = [np.zeros(value.shape, value.dtype) for value in region.inputs]
    fastest: dict[str, dict[Schedule, float]] = {name: {} for name in workloads}
    for lap in range(_ROUNDS if contestants else 0):
        progress(f"timing round {lap + 1} of {_ROUNDS}")
        for chosen, kernel in contestants:
            kernel(inputs, Meter())
            kernel(inputs, meter := Meter())
            for name, schedule in chosen.items():
                seconds = meter.charges[workloads[name].layers[0], meter.target]["seconds"]
                fastest[name][schedule] = min(seconds, fastest[name].get(schedule, math.inf))
    for name, times in fastest.items():
        yield [
            TuningRecord(machine_name(machine), name, schedule, seconds)
            for schedule, seconds in times.items()
        ]


def tune(
    program: Program,
    records: str | os.PathLike[str],
    trials: int = 12,
    progress: Callable[[str], None] = lambda status: None,
) -> list[Tuned]:
    """Time up to `trials` schedules of each workload on one thread, and add them to a file of records.

    Later compiles use the best when they are given `byoc.target("cpu", records=...)`.
    """
    host, results = program.host, []
    if not isinstance(host, Cpu):
        raise InputError(f"only the code of target cpu can be tuned, and this program's host is {host.name}")
    if trials < 1:
        raise InputError(f"trials must be 1 or more, not {trials}")
    append_records(Path(records), ())  # A file that we cannot keep is refused before the work.
    for stage in program.stages:
        if stage.target is host and is_builtin(stage.region.nodes[0].op):
            timed = list(_time_region(host, stage.region, trials, progress))
            append_records(Path(records), (record for each in timed for record in each))
            results += [
                Tuned(each[0].workload, each[0], min(each, key=lambda r: r.seconds)) for each in timed
            ]
    return results
