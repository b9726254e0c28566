"""Print what a run gave and what it cost."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from byoc.cli.output import print_columns, print_table, say
from byoc.inputs import Labels, top_classes
from byoc.inputs.labels import real_values
from byoc.ir import Array, Graph
from byoc.runtime import STALL, Deviation, Profile
from byoc.tables import pick
from byoc.text import percent, settings, short_name

_MOST_VALUES_SHOWN = 12


def print_outputs(graph: Graph, outputs: Sequence[Array], labels: Sequence[Labels | None], top: int) -> None:
    aliases = {at: name for name, at in graph.signature.outputs.items()} if graph.signature else {}
    for at, (value, array, names) in enumerate(zip(graph.outputs, outputs, labels, strict=True)):
        say(
            f"output {graph.output_names[at]}: {value.type}"
            + (f", called {aliases[at]}" if at in aliases else "")
        )
        rows = top_classes(array, value.type, names, top)
        for number, predictions in enumerate(rows):
            if len(rows) > 1:
                say(f"  row {number}")
            # Classes that tie at a probability of 0 are not among the best.
            is_floor = (
                predictions[-1].score == 0 < predictions[0].score
                and real_values(array, value.type).min() == 0
            )
            for each in (each for each in predictions if each.score or not is_floor):
                say(f"  {each.score:8.4f}  class {each.index:<5} {each.label or ''}".rstrip())
        if not rows and array.size <= _MOST_VALUES_SHOWN:
            say(f"  {array.tolist()}")
        elif not rows:
            say(f"  from {array.min()} to {array.max()}; --save writes all {array.size:,} values")


def as_lists(array: Array) -> Any:
    """JSON has no infinity or NaN, so those are null."""
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()


def top_as_data(
    graph: Graph, outputs: Sequence[Array], labels: Sequence[Labels | None], top: int
) -> list[Any]:
    """For each output and each row of its batch, the best classes."""
    return [
        [
            [{**asdict(each), "score": as_lists(np.array(each.score))} for each in row]
            for row in top_classes(array, value.type, names, top)
        ]
        for value, array, names in zip(graph.outputs, outputs, labels, strict=True)
    ]


def print_cost(profile: Profile, deviations: Sequence[Deviation] | None, samples: int) -> None:
    """`deviations` is None when nothing was verified."""
    if samples > 1 and profile.counters:
        say()
        say(f"The figures below are for the last of the {samples} inputs.")
    _print_layers(profile)
    _print_summary(profile)
    _print_verdict(profile, deviations)


def _print_layers(profile: Profile) -> None:
    """The offloaded rows with their counters, and the CPU's too where they were timed."""
    timed = "seconds" in profile.counters
    counters = ["cycles", "compute_cycles", "bytes_read", "bytes_written"] if profile.targets else []
    if rows := [row for row in profile.layers if row.offloaded or timed]:
        keys = (f"counter.{name}" for name in (*counters, "seconds"))
        say()
        print_columns(
            pick(replace(profile, layers=rows).columns(), "layer", "operator", "target", *keys), True
        )


def _print_summary(profile: Profile) -> None:
    """Cycles never stand without what they leave out and what they take for granted."""
    say()
    if not profile.targets:
        say(f"All {profile.macs:,} MACs ran on the CPU, which counts no cycles. Offload with --target.")
        return
    for target in profile.targets:
        say(f"Target: {target}")
        if target.assumptions:
            say(f"Assumed: {settings(target.assumptions)}")
    if stalls := {key: amount for key, amount in profile.counters.items() if key.startswith(STALL)}:
        say("Stalls: " + ", ".join(f"{key.removeprefix(STALL)} {amount:,}" for key, amount in stalls.items()))
    cycles = "No cycles were counted" if profile.cycles is None else f"{profile.cycles:,} cycles"
    moved = "" if profile.host_bytes is None else f" The host rearranged {profile.host_bytes:,} bytes."
    say(f"{cycles}, with {percent(profile.offloaded_share)} of the {profile.macs:,} MACs offloaded.{moved}")
    if left := [row for row in profile.layers if not row.offloaded]:
        say(f"{len(left)} layer(s) ran on the CPU in whole or in part; `byoc explain` says why.")


def _print_verdict(profile: Profile, deviations: Sequence[Deviation] | None) -> None:
    if not any(row.offloaded for row in profile.layers):
        return
    if deviations is None:
        say("The result was not compared with the CPU's.")
    elif not deviations:
        say("The result equals the CPU's.")
    else:
        say("The result equals the target's own reference. On the same inputs, it differs from TFLite:")
        rows = [
            [short_name(each.layer), f"{each.differing:,} of {each.elements:,}", f"{each.greatest:g}"]
            for each in deviations
        ]
        print_table(["layer", "elements", "at most"], rows, numeric={1, 2})
