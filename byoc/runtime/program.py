"""A compiled graph: its kernels, and the order and storage in which they run."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from byoc.backend import Kernel, Meter, Region, Target
from byoc.errors import InputError, TargetError
from byoc.ir import Array, Graph, Node, Value, quoted, read_only
from byoc.runtime.binding import as_array, in_order
from byoc.runtime.profile import HOST, LayerProfile, Profile, TargetInfo
from byoc.runtime.timing import Timing, time_calls
from byoc.runtime.verification import Deviation, RegionCheck, Verification, has_own_reference


@dataclass(frozen=True, eq=False)
class Stage:
    """One region, compiled by its target."""

    target: Target
    region: Region
    kernel: Kernel

    @property
    def is_native(self) -> bool:
        """Whether it is this machine's own CPU code, with which all else is compared."""
        return self.target.name == HOST


Observer = Callable[[Stage, Sequence[Array], Sequence[Array]], None]
"""Sees each stage with its inputs and its outputs, once it has run."""


class Program:
    """What `byoc.compile` makes. `graph` is the graph after the passes."""

    def __init__(
        self,
        graph: Graph,
        stages: Sequence[Stage],
        targets: Sequence[Target],
        host: Target,
        reasons: Mapping[Node, Sequence[str]],
        on_cpu: Callable[[Graph], "Program"],
        kept_on_cpu: Sequence[str] = (),
    ) -> None:
        self._on_cpu, self._kept_on_cpu = on_cpu, kept_on_cpu
        self._references: dict[Graph, Future[Program]] = {}
        self.graph, self.stages, self.targets, self.host = graph, tuple(stages), tuple(targets), host
        self._placed = Profile.of_plan(graph, [(each.target.name, each.region) for each in stages], reasons)
        self.placement: tuple[LayerProfile, ...] = tuple(self._placed.layers)
        """What runs where and why, as rows with no counters."""
        self._last_run: Meter | None = None
        self._blank_meter: Meter | None = None
        self._expected = [(index, value.dtype, value.shape) for index, value in enumerate(graph.inputs)]
        constants = [value for value in graph.results if value.is_constant]
        self._held = [*graph.parameters.values(), *(value.array for value in constants)]
        self._turn = threading.RLock()
        self.reset()
        self._plan([*graph.inputs, *(each.value for each in graph.state), *graph.parameters, *constants])

    def _plan(self, first_values: list[Value]) -> None:
        """A run keeps its arrays in a list, to which each stage appends its outputs."""
        values = [*first_values, *(value for stage in self.stages for value in stage.region.outputs)]
        slot = {value: index for index, value in enumerate(values)}
        last_reader = {value: stage for stage in self.stages for value in stage.region.inputs}
        self._schedule = [
            (
                stage,
                stage.target.name,
                stage.kernel if stage.is_native else _guarded(stage),
                [slot[value] for value in stage.region.inputs],
                [
                    slot[value]
                    for value in stage.region.inputs
                    if last_reader[value] is stage and not self.graph.is_output(value)
                ],
            )
            for stage in self.stages
        ]
        # Outputs belong to the caller, so all but the CPU's new arrays are copied.
        fresh = {value for stage in self.stages if stage.is_native for value in stage.region.outputs}
        self._results = []
        for value in self.graph.results:
            self._results.append((slot[value], value in fresh))
            fresh.discard(value)
        # If one CPU kernel takes the inputs to the outputs, `run` calls it directly. Tiny models gain most.
        ends = [(stage.region.inputs, stage.region.outputs) for stage in self.stages if stage.is_native]
        is_whole = len(self.stages) == 1 and ends == [(self.graph.inputs, self.graph.results)]
        self._whole = self.stages[0].kernel if is_whole and not self.graph.state else None

    def run(self, /, *inputs: Any, **named: Any) -> tuple[Array, ...]:
        """The outputs for arrays, or paths of photos, given in the model's order or by name.

        If the model has state, each run is one step, and goes on from the last.
        """
        arrays, meter = self.bind(inputs, named), self._blank_meter
        if self._whole is None:
            return self.execute(arrays, Meter())
        if meter is None:
            meter = Meter()
            meter.target = HOST
        try:
            outputs = tuple(self._whole(arrays, meter))
        except BaseException:
            self._last_run = None
            raise
        # A CPU kernel that charged nothing never will, so its meter serves again, even on several threads.
        self._last_run, self._blank_meter = meter, None if meter.charges else meter
        return outputs

    def bind(self, inputs: Sequence[Any], named: Mapping[str, Any] | None = None) -> list[Array]:
        """The arrays that `execute` takes, from anything that `run` takes."""
        if named or len(inputs) != len(self._expected):
            inputs = in_order(self.graph, inputs, named or {})
        arrays = list(inputs)
        for index, dtype, shape in self._expected:
            given = arrays[index]
            ready = type(given) is np.ndarray and given.dtype is dtype and given.shape == shape
            if not (ready and (flags := given.flags).c_contiguous and flags.aligned):
                arrays[index] = as_array(self.graph, self.graph.inputs[index], given)
        return arrays

    def execute(
        self, arrays: Sequence[Array], meter: Meter, observe: Observer | None = None
    ) -> tuple[Array, ...]:
        """Run on arrays from `bind`, with a meter that may ask for progress or a waveform."""
        if not self._state:
            return self._run_stages([*arrays, *self._held], meter, observe)
        with self._turn:
            return self._advance(self._run_stages([*arrays, *self._state, *self._held], meter, observe))

    def _advance(self, results: tuple[Array, ...]) -> tuple[Array, ...]:
        """Keep the state that a run has left, and give its outputs. A run that fails never gets here."""
        count = len(self.graph.outputs)
        self._state = results[count:]
        return results[:count]

    def _run_stages(self, slots: list[Any], meter: Meter, observe: Observer | None) -> tuple[Array, ...]:
        try:
            for stage, meter.target, kernel, sources, released in self._schedule:
                operands = [slots[index] for index in sources]
                results = kernel(operands, meter)
                if observe is not None:
                    observe(stage, operands, results)
                slots += results
                for index in released:
                    slots[index] = None
        except BaseException:
            self._last_run = None  # An earlier run's counters must not pass for this one's.
            raise
        self._last_run = meter
        return tuple([slots[index] if fresh else slots[index].copy() for index, fresh in self._results])

    def reset(self) -> None:
        """Put the model's state back to what it was before any run."""
        self.state = [each.initial for each in self.graph.state]

    @property
    def state(self) -> Sequence[Array]:
        """What the next run will find in each of `graph.state`. Assign it back later to go on from there."""
        return tuple(map(read_only, self._state))

    @state.setter
    def state(self, arrays: Sequence[Array]) -> None:
        if len(arrays) != len(self.graph.state):
            raise InputError(f"the model's state is {len(self.graph.state)} arrays, not {len(arrays)}")
        given = zip(self.graph.state, arrays, strict=True)
        with self._turn:
            self._state = tuple(as_array(self.graph, each.value, array).copy() for each, array in given)

    @contextmanager
    def keeping_state(self) -> Iterator[None]:
        """Runs inside this block leave no trace in the model's state."""
        before = self._state
        try:
            yield
        finally:
            self._state = before

    @property
    def profile(self) -> Profile:
        """The counters of the last run that ended, on any thread. Before any run has, all are absent."""
        return self._uncounted.charged(self._last_run or Meter())

    @cached_property
    def _uncounted(self) -> Profile:
        counted = [target for target in (*self.targets, self.host) if target.name != HOST]
        meanings = {name: str(text) for target in counted for name, text in target.counters.items()}
        return replace(self._placed, targets=tuple(map(TargetInfo.of, counted)), counter_meanings=meanings)

    def verify(self, /, *inputs: Any, **named: Any) -> Verification:
        """Run, and raise `MismatchError` for the first offloaded layer that differs from the CPU."""
        return self.execute_verified(self.bind(inputs, named), Meter())

    def execute_verified(self, arrays: list[Array], meter: Meter) -> Verification:
        """`verify` on arrays from `bind`, with the caller's meter."""
        deviations: list[Deviation] = []

        def run_on_cpu(region: Graph, inputs: Sequence[Array]) -> Sequence[Array]:
            return (references[region].result() if region in references else self._on_cpu(region)).run(
                *inputs
            )

        def check(stage: Stage, operands: Sequence[Array], results: Sequence[Array]) -> None:
            if not stage.is_native:
                checked = RegionCheck(stage.target, stage.region, operands, run_on_cpu)
                checked.require(results, meter)
                deviations.extend(checked.deviations)

        # A simulation keeps one core busy. Meanwhile another core compiles or loads the CPU's code.
        references, helper = dict(self._references), ThreadPoolExecutor(1, "byoc-verify")
        try:
            for stage in self.stages:
                if not (stage.is_native or stage.region in references or has_own_reference(stage.target)):
                    references[stage.region] = helper.submit(copy_context().run, self._on_cpu, stage.region)
            outputs = self.execute(arrays, meter, check)
        finally:
            helper.shutdown(cancel_futures=True)
        self._references = references
        return Verification(outputs, tuple(deviations))

    def benchmark(
        self, /, *inputs: Any, number: int = 1, repeat: int = 3, min_repeat_ms: float = 0, **named: Any
    ) -> Timing:
        """Warm up once, then time `repeat` batches of at least `number` runs and `min_repeat_ms` each.

        The model's state is left as it was.
        """
        arrays = self.bind(inputs, named)
        with self.keeping_state():
            return time_calls(lambda: self.run(*arrays), number, repeat, min_repeat_ms)

    @property
    def parameters(self) -> dict[str, Array]:
        """The replaceable parameters as they are now, read-only."""
        return {value.name: array for value, array in zip(self.graph.parameters, self._held, strict=False)}

    def set(self, /, **parameters: Any) -> None:
        """Give replaceable parameters new contents, with no recompile. All are set, or none."""
        known = {value.name: (index, value) for index, value in enumerate(self.graph.parameters)}
        held = list(self._held)
        for name, given in parameters.items():
            if name not in known:
                listed = ", ".join(map(quoted, known)) or "none: declare them with Builder.parameter"
                raise InputError(
                    f"there is no replaceable parameter {quoted(name)}; the program has {listed}"
                )
            index, value = known[name]
            held[index] = Value.constant(as_array(self.graph, value, given)).array
        self._held = held

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `byoc.load_program` opens on any machine, whole or not at all."""
        from byoc.runtime.archive import write_program

        host = None if self.host.name == HOST else self.host
        write_program(
            path,
            self.graph,
            list(self.parameters.values()),
            self.state,
            self.targets,
            host,
            self._kept_on_cpu,
        )

    def debug(self, folder: str | os.PathLike[str], /, *inputs: Any, **named: Any) -> tuple[Array, ...]:
        """Run node by node, and write the graph, every tensor and each node's time to a folder."""
        from byoc.runtime.debugging import debug_run

        graph, arrays = self.graph, [*self.bind(inputs, named), *self._state, *self._held]
        known = zip([*graph.stateless().inputs, *graph.parameters], arrays, strict=False)
        stages = [(stage.target, stage.region) for stage in self.stages]
        return self._advance(
            debug_run(folder, graph, stages, dict(known), lambda part: self._on_cpu(part).execute)
        )

    def __repr__(self) -> str:
        targets = ", ".join([*map(str, self.targets), self.host.name])
        return f"<program of {len(self.stages)} regions for {targets}>"


def _guarded(stage: Stage) -> Kernel:
    """Native code reads what a target's kernel returns, so its results are checked first."""
    target, region = stage.target, stage.region
    layers = {value: node.layer for node in region.nodes for value in node.outputs}

    def kernel(inputs: Sequence[Array], meter: Meter) -> list[Array]:
        results = stage.kernel([read_only(array) for array in inputs], meter)
        if not isinstance(results, list | tuple) or len(results) != len(region.outputs):
            raise TargetError(
                f"the kernel of target {target.name} must return a list of {len(region.outputs)} arrays"
            )
        return [
            target.checked(value, layers[value], result)
            for value, result in zip(region.outputs, results, strict=True)
        ]

    return kernel
