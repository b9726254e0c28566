"""Print what a run gave and what it cost."""

import json
import math
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from byoc.cli.output import print_columns, print_table, say
from byoc.inputs import Labels, top_classes
from byoc.inputs.labels import real_values
from byoc.ir import Array, Graph
from byoc.runtime import STALL, Deviation, Profile
from byoc.runtime.clock import milliseconds
from byoc.runtime.digest import FEW_LAYERS, by_operator, by_reason
from byoc.tables import pick
from byoc.text import capitalized, duration, percent, plural, printable, settings

_MOST_VALUES_SHOWN = 12
_VALUES_AT_ONCE = 1 << 14
_COSTLIEST = 10
_MOST_REASONS = 5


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
    finite = np.isfinite(array)
    return (array if finite.all() else np.where(finite, array.astype(object), np.array(None))).tolist()


def print_json(outputs: Sequence[Array], rest: Mapping[str, object]) -> None:
    """One object. The outputs are written a piece at a time, since lists of their values take much memory."""
    sys.stdout.write('{"outputs": ')
    sys.stdout.writelines(_json_list(map(_json_pieces, outputs)))
    print(",", json.dumps(rest).removeprefix("{"))


def _json_pieces(array: Array) -> Iterable[str]:
    if array.size <= _VALUES_AT_ONCE:
        return [json.dumps(as_lists(array))]
    if (rows := _VALUES_AT_ONCE // array[0].size) == 0:
        return _json_list(map(_json_pieces, array))
    return _json_list(
        [json.dumps(as_lists(array[at : at + rows]))[1:-1]] for at in range(0, len(array), rows)
    )


def _json_list(items: Iterable[Iterable[str]]) -> Iterator[str]:
    yield "["
    for at, pieces in enumerate(items):
        yield ", " if at else ""
        yield from pieces
    yield "]"


def top_as_data(
    graph: Graph, outputs: Sequence[Array], labels: Sequence[Labels | None], top: int
) -> list[Any]:
    """For each output and each row of its batch, the best classes."""
    return [
        [
            [{**vars(each), "score": each.score if math.isfinite(each.score) else None} for each in row]
            for row in top_classes(array, value.type, names, top)
        ]
        for value, array, names in zip(graph.outputs, outputs, labels, strict=True)
    ]


def print_cost(
    profile: Profile,
    deviations: Sequence[Deviation] | None,
    samples: int,
    *,
    all_layers: bool = False,
    clock_mhz: float | None = None,
) -> None:
    """`deviations` is None when nothing was verified."""
    if samples > 1 and profile.counters:
        say()
        say(f"The figures below are for the last of the {samples} inputs.")
    _print_layers(profile, all_layers)
    _print_summary(profile, clock_mhz)
    _print_verdict(profile, deviations)


def _print_layers(profile: Profile, all_layers: bool) -> None:
    """The rows that were measured or offloaded. Of many, only a summary and the costliest."""
    rows, timed = profile.layers, "seconds" in profile.counters
    shown = [at for at, row in enumerate(rows) if row.offloaded or row.counters or timed]
    if not shown:
        return
    say()
    in_full = all_layers or timed or len(shown) <= FEW_LAYERS
    if not in_full:
        print_columns(by_operator(profile), totals=True)
        say()
        say(f"The {_COSTLIEST} costliest of {len(shown)} layers; --all-layers lists them all:")
        shown = sorted(shown, key=lambda at: (rows[at].cycles or 0, rows[at].macs), reverse=True)[:_COSTLIEST]
    counters = ["cycles", "compute_cycles", "bytes_read", "bytes_written"] if profile.targets else []
    keys = (f"counter.{name}" for name in (*counters, "seconds"))
    columns = pick(profile.columns(), "layer", "operator", "target", *keys)
    print_columns([each.at(shown) for each in columns], totals=in_full)


def print_reasons(profile: Profile, most: int | None = None) -> None:
    """Why layers stay on the CPU, with the layers that share a reason together."""
    groups = by_reason(profile)
    for group in groups[:most]:
        for line in textwrap.wrap(
            printable(f"{group.operators}: {group.reason}"), 108, subsequent_indent="    "
        ):
            say(f"  {line}")
    if rest := groups[len(groups[:most]) :]:
        say(f"  `byoc explain` gives {plural(len(rest), 'more reason')}.")


def _print_summary(profile: Profile, clock_mhz: float | None) -> None:
    """Cycles never stand without what they leave out and what they take for granted."""
    say()
    if not profile.targets:
        say(f"All {profile.macs:,} MACs ran on the CPU, which counts no cycles. Offload with --target.")
        return
    for target in profile.targets:
        say(f"{'Host' if target.is_host else 'Target'}: {target}")
        if target.assumptions:
            say(f"Assumed: {settings(target.assumptions)}")
    if stalls := {key: amount for key, amount in profile.counters.items() if key.startswith(STALL)}:
        say("Stalls: " + ", ".join(f"{key.removeprefix(STALL)} {amount:,}" for key, amount in stalls.items()))
    if not all(target.is_host for target in profile.targets):
        say(f"{capitalized(profile.split)}{':' if profile.layers_on_cpu else '.'}")
        print_reasons(profile, _MOST_REASONS)
    say(_total(profile, clock_mhz))
    if profile.host_bytes:
        say(f"The host rearranged {profile.host_bytes:,} bytes in Python, which is not timed.")


def _total(profile: Profile, clock_mhz: float | None) -> str:
    if profile.cycles is None:
        return "No cycles were counted."
    took = f"{profile.cycles:,} cycles"
    if clock_mhz:
        took += f", or {duration(milliseconds(profile.cycles, clock_mhz))} ms at {clock_mhz:g} MHz,"
    if not profile.is_whole:
        hint = " Add --target riscv to count the CPU's layers too." if profile.layers_on_cpu else ""
        return f"{took} on the accelerator alone.{hint}"
    if not profile.regions:
        return f"{took} for the whole inference, all on the host."
    on_host = (
        f"{profile.host_cycles:,} on the host ({percent((profile.host_cycles or 0) / (profile.cycles or 1))})"
    )
    return f"{took} for the whole inference: {on_host} and {profile.accelerator_cycles:,} on the accelerator."


def _print_verdict(profile: Profile, deviations: Sequence[Deviation] | None) -> None:
    if not (profile.regions or profile.is_whole):
        return
    if deviations is None:
        say("The result was not compared with the CPU's.")
    elif not deviations:
        say("The result equals the CPU's.")
    else:
        say("The result equals the target's own reference. On the same inputs, it differs from TFLite:")
        names = profile.labels
        rows = [
            [names[each.layer], f"{each.differing:,} of {each.elements:,}", f"{each.greatest:g}"]
            for each in deviations
        ]
        print_table(["layer", "elements", "at most"], rows, numeric={1, 2})
