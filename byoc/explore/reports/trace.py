"""A run as a timeline in the Trace Event Format, which Perfetto opens."""

import json
from collections.abc import Iterator
from typing import Any

from byoc.explore.analysis.cost import Cost, traffic
from byoc.files import PathName, replacing
from byoc.runtime import HOST, LayerProfile, Profile, Program
from byoc.runtime.clock import DEFAULT_CLOCK_MHZ, check_clock
from byoc.text import printable

Event = dict[str, Any]
_PROCESS = 1


def write_trace(path: PathName, program: Program, clock_mhz: float | None = None) -> None:
    """The last run: a track for each target, a slice for each layer, and counters beneath them.

    A slice is as long as the cycles charged to its layer. The CPU's layers are instants, unless
    the host counts cycles.
    """
    check_clock(clock_mhz)
    clock_mhz, profile = clock_mhz or DEFAULT_CLOCK_MHZ, program.profile
    trace = {
        "traceEvents": list(_events(program, profile, clock_mhz)),
        "displayTimeUnit": "ns",
        "metadata": {"clock_mhz": clock_mhz, **{k: v for k, v in profile.to_dict().items() if k != "layers"}},
    }
    with replacing(path) as file:
        file.write(json.dumps(trace, default=str).encode())


def _in_running_order(program: Program, profile: Profile) -> list[LayerProfile]:
    rows = {(row.name, row.target): row for row in profile.layers}
    keys = ((node.layer, stage.target.name) for stage in program.stages for node in stage.region.nodes)
    return [rows[key] for key in dict.fromkeys(keys)]


def _events(program: Program, profile: Profile, clock_mhz: float) -> Iterator[Event]:
    def event(phase: str, name: str, args: dict[str, Any], **fields: Any) -> Event:
        return {"ph": phase, "name": printable(name), "pid": _PROCESS, **fields, "args": args}

    def microseconds(cycles: int) -> float:
        # Whole nanoseconds, as Perfetto keeps them: rounding there would make neighbours overlap.
        return round(cycles * 1000 / clock_mhz) / 1000

    threads = {
        name: _PROCESS + 1 + at
        for at, name in enumerate(dict.fromkeys([*(each.name for each in profile.targets), profile.host]))
    }
    counted = "the whole inference" if profile.is_whole else "accelerator time alone"
    yield event("M", "process_name", {"name": f"{counted}, at {clock_mhz:g} MHz"})
    for name, thread in threads.items():
        yield event("M", "thread_name", {"name": "cpu (not timed)" if name == HOST else name}, tid=thread)

    rows = _in_running_order(program, profile)
    costs = [Cost.of_layer(row, profile.targets) for row in rows]
    levels = [_levels(cost) for cost in costs]
    tracks = list(dict.fromkeys(name for each in levels for name in each))
    now = 0
    for row, cost, level in zip(rows, costs, levels, strict=True):
        start, end = microseconds(now), microseconds(now + cost.cycles)
        args = {key: value for key, value in row.to_dict().items() if value is not None and key != "name"}
        shape = {"dur": round(end - start, 3)} if cost.cycles else {"s": "t"}
        yield event(
            "X" if cost.cycles else "i",
            row.name,
            args,
            cat=row.op,
            tid=threads[row.target],
            ts=start,
            **shape,
        )
        if cost.cycles:
            yield from (
                event("C", name, {unit: level.get((name, unit), 0)}, ts=start) for name, unit in tracks
            )
        now += cost.cycles
    yield from (event("C", name, {unit: 0}, ts=microseconds(now)) for name, unit in tracks)


def _levels(cost: Cost) -> dict[tuple[str, str], float]:
    """A layer's averages, by name and unit."""
    if not cost.cycles:
        return {}
    levels = {(name, "%"): 100 * amount / cost.cycles for name, amount in cost.parts.items()}
    if (moved := traffic(cost.counters)) is not None:
        levels["traffic", "bytes a cycle"] = moved / cost.cycles
    return {name: round(level, 3) for name, level in levels.items()}
