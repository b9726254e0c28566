"""Run a layer or a window of cycles again, for a waveform or for test vectors."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from byoc import rtl
from byoc.backend import Meter, Region, Target
from byoc.errors import HardwareError, InputError
from byoc.explore.check.vectors import expected_result, save_vectors
from byoc.files import PathName
from byoc.ir import Array, Graph, Value, quoted
from byoc.ops import interpret
from byoc.passes import remove_dead_code
from byoc.rtl.running.probes import WAVE_CYCLES
from byoc.runtime import MismatchError, Program
from byoc.runtime.verification import RegionCheck

CycleWindow = tuple[int, int]


@dataclass(frozen=True)
class Replay:
    summary: str
    """What was written."""
    failure: HardwareError | None
    """What went wrong in the hardware, if anything did."""


@dataclass(frozen=True)
class Trial:
    """A region, run apart from its network and compared with the interpreter."""

    target: Target
    region: Region
    known: Mapping[Value, Array]

    def run(self, meter: Meter) -> HardwareError | None:
        inputs = [self.known[value] for value in self.region.inputs]
        for array in inputs:
            array.flags.writeable = False
        try:
            results = self.target.compile(self.region)(inputs, meter)
            checked = [
                self.target.checked(value, self.region.nodes[-1].layer, result)
                for value, result in zip(self.region.outputs, results, strict=True)
            ]
            RegionCheck(
                self.target, self.region, inputs, lambda part, given: interpret(part, *given)
            ).require(checked, meter)
        except HardwareError as error:
            return error
        return None

    def with_results(self) -> dict[Value, Array]:
        """The region's inputs, and what each match should give."""
        known = dict(self.known)
        for match in self.region.matches:
            known[match.output] = expected_result(self.target, match, known)
        return known

    def record(self, wave: PathName, window: CycleWindow | None) -> Replay:
        """Write a waveform. If no window of cycles is given, one is chosen that holds the failure."""
        meter = Meter()
        failure = self.run(meter)
        if failure and not isinstance(self.target, rtl.RtlTarget):
            return Replay(f"wrote no waveform: byoc does not build {self.target.name} from Verilog", failure)
        inputs = [self.known[value] for value in self.region.inputs]
        window = window or _window_around(failure, meter)
        return Replay(
            _trace(lambda: self.target.compile(self.region)(inputs, Meter()), wave, window), failure
        )


def record(
    program: Program,
    arrays: Sequence[Array],
    wave: PathName | None = None,
    *,
    layer: str | None = None,
    cycles: CycleWindow | str | None = None,
    vectors: PathName | None = None,
) -> Replay:
    """Write a waveform, test vectors or both, for arrays from `program.bind`.

    A `layer` runs alone from reset, on the inputs that the interpreter gives it, and `cycles` then
    count from its start. Without one they count through the whole run. The run starts from the
    model's present state, and leaves that as it is.
    """
    window = parse_window(cycles)
    if wave is not None:
        rtl.waveform(wave, window)  # refuses a bad path before any work
    if layer is None:
        if wave is None or vectors is not None:
            raise InputError(
                "test vectors are of one layer: give --layer" if vectors else "give --wave or --layer"
            )
        return _record_run(program, list(arrays), wave, window)

    name = find_layer(program, layer)
    trials = _trials(program, arrays, name)
    lines = []
    if vectors is not None:
        parts = [
            (trial, match) for trial in trials for match in trial.region.matches if _has(match.graph, name)
        ]
        for number, (trial, match) in enumerate(parts, 1):
            folder = Path(vectors) if len(parts) == 1 else Path(vectors) / str(number)
            save_vectors(folder, trial.target, match, trial.with_results())
            lines.append(
                f"wrote the test vectors of {'+'.join(node.op.name for node in match.nodes)} to {folder}"
            )
    failures = [trial.run(Meter()) for trial in trials]
    failure = next(filter(None, failures), None)
    if wave is not None:
        lines.append(trials[failures.index(failure)].record(wave, window).summary)
    return Replay("; ".join(lines), failure)


def parse_window(cycles: CycleWindow | str | None) -> CycleWindow | None:
    if not isinstance(cycles, str):
        return cycles
    found = re.fullmatch(r"(\d*):(\d*)", re.sub(r"[_, ]", "", cycles), re.ASCII)
    if not found:
        raise InputError(f"a window of cycles is written START:STOP, as in 1000:2000, not {cycles!r}")
    start = int(found[1] or 0)
    return start, int(found[2] or start + WAVE_CYCLES)


def find_layer(program: Program, wanted: str) -> str:
    """The offloaded layer with this name or short name, or the only one whose name holds these letters."""
    every_layer = dict.fromkeys(node.layer for node in program.graph.nodes)
    if wanted not in every_layer:
        wanted = {short: whole for whole, short in program.graph.short_names.items()}.get(wanted, wanted)
    nodes = [node for stage in program.stages if not stage.is_native for node in stage.region.nodes]
    names = list(dict.fromkeys(node.layer for node in nodes))
    if wanted in names:
        return wanted
    if wanted in every_layer:
        raise InputError(f"layer {quoted(wanted)} runs on the CPU; `byoc explain` says why")
    part = wanted.removesuffix("...").removeprefix("...")
    found = [name for name in names if name.startswith(part)] or [name for name in names if part in name]
    if not found:
        raise InputError(f"no offloaded layer is called {quoted(wanted)}; `byoc explain` lists them")
    if len(found) > 1:
        raise InputError(
            f"{quoted(wanted)} could be {len(found)} layers, such as {quoted(found[0])} or {quoted(found[1])}"
        )
    return found[0]


def _has(graph: Graph, layer: str) -> bool:
    return any(node.layer == layer for node in graph.nodes)


def _trials(program: Program, arrays: Sequence[Array], layer: str) -> list[Trial]:
    """A trial for each region that has part of the layer.

    The layer runs alone, unless it fails only after the layers before it in that region.
    """
    trials = []
    for stage in program.stages:
        places = [at for at, match in enumerate(stage.region.matches) if _has(match.graph, layer)]
        if stage.is_native or not places:
            continue
        alone, after_others = (
            Region.of(stage.region, stage.region.matches[first : places[-1] + 1]) for first in (places[0], 0)
        )
        known = _values(program, arrays, (*alone.inputs, *after_others.inputs))
        first, second = Trial(stage.target, alone, known), Trial(stage.target, after_others, known)
        trials.append(second if places[0] and not first.run(Meter()) and second.run(Meter()) else first)
    return trials


def _values(program: Program, arrays: Sequence[Array], wanted: tuple[Value, ...]) -> dict[Value, Array]:
    graph = program.graph.stateless()
    part = remove_dead_code(Graph((*graph.inputs, *graph.parameters), graph.nodes, wanted))
    return dict(
        zip(wanted, interpret(part, *arrays, *program.state, *program.parameters.values()), strict=True)
    )


def _record_run(program: Program, arrays: list[Array], wave: PathName, window: CycleWindow | None) -> Replay:
    with program.keeping_state():
        summary = _trace(lambda: program.execute(arrays, Meter()), wave, window)
    try:
        with program.keeping_state():
            program.execute_verified(arrays, Meter())
    except HardwareError as error:
        return Replay(summary, error)
    return Replay(summary, None)


def _window_around(failure: HardwareError | None, meter: Meter) -> CycleWindow:
    moment = failure.cycle if isinstance(failure, rtl.SimulationError) else 0
    if isinstance(failure, MismatchError):
        # A guess: that results come out in order, at an even pace.
        layers = [layer for layer, _ in meter.charges]
        spent = [counters.get("cycles", 0) for counters in meter.charges.values()]
        if failure.layer in layers:
            at = layers.index(failure.layer)
            share = (
                np.ravel_multi_index(failure.index, failure.got.shape) / failure.got.size
                if failure.index
                else 0
            )
            moment = int(sum(spent[:at]) + share * spent[at])
    start = max(moment - WAVE_CYCLES // 2, 0)
    # After a hang there is nothing to see.
    return start, moment + 1000 if getattr(failure, "hung", False) else start + WAVE_CYCLES


def _trace(run: Callable[[], object], wave: PathName, window: CycleWindow | None) -> str:
    with rtl.waveform(wave, window) as recorded, suppress(HardwareError):
        run()
    if not recorded.files:
        if recorded.cycles:
            raise InputError(
                f"the run has {recorded.cycles:,} cycles, so none from {recorded.window.start:,} on"
            )
        raise InputError(
            "there is no waveform to write: nothing ran on a target that byoc builds from Verilog"
        )
    first, stop = recorded.window.start, min(recorded.window.stop, recorded.cycles)
    others = f", and {len(recorded.files) - 1} more files, one for each region" if recorded.files[1:] else ""
    rest = "; --cycles START:STOP picks others" if stop - first < recorded.cycles else ""
    return f"wrote cycles {first:,} to {stop:,} of {recorded.cycles:,} to {wave}{others}{rest}"
