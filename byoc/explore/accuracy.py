"""Top-1 and top-5 accuracy on labelled samples, which are spread over worker processes."""

import math
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from byoc import api
from byoc.backend import Meter
from byoc.cpu.target import usable_cores
from byoc.errors import HardwareError
from byoc.explore.analysis.blame import describe_error
from byoc.explore.sweeps.tasks import Outcome, create_targets
from byoc.explore.sweeps.worker import worker_pool
from byoc.explore.sweeps.workload import PackedTarget, pickled_for_worker
from byoc.inputs import Sample, Samples, top_classes
from byoc.inputs.labelled import RightClasses
from byoc.ir import Array
from byoc.runtime import Program
from byoc.runtime.verification import has_own_reference

SECONDS_WORTH_WORKERS = 3.0
"""Less work than this is done before workers would have started and compiled the model."""
_TASKS_PER_WORKER = 100

Execute = Callable[[int, Sample], tuple[Array, ...]]
"""Gives the outputs for a sample, which comes with its index."""


@dataclass(frozen=True)
class SampleResult:
    title: str
    notes: tuple[str, ...]
    outputs: tuple[Array, ...]
    tflite_outputs: tuple[Array, ...] | None = None
    """What TFLite's arithmetic gives, if a target has its own."""


@dataclass
class Hits:
    """How many samples had their right class first, and how many had it among the first five."""

    top_1: int = 0
    top_5: int = 0


@dataclass
class Accuracy:
    output: str
    samples: int = 0
    """Each row of a batch counts as one."""
    hits: Hits = field(default_factory=Hits)
    tflite_hits: Hits | None = None

    def to_dict(self) -> dict[str, Any]:
        def shares(hits: Hits) -> dict[str, float]:
            return {name: count / self.samples for name, count in vars(hits).items()}

        tflite = self.tflite_hits and shares(self.tflite_hits)
        return {"output": self.output, "samples": self.samples, **shares(self.hits), "tflite": tflite}


class _SampleRunner:
    """Runs samples one by one, each from the model's initial state."""

    def __init__(self, samples: Samples, program: Program, threads: int | None) -> None:
        self._samples, self._program = samples, program
        # A target that defines `reference` need not give TFLite's results.
        is_exact = not any(has_own_reference(each.target) for each in program.stages)
        self._tflite = None if is_exact else api.compile(samples.graph, threads=threads)

    def result(self, index: int, execute: Execute) -> SampleResult:
        sample, tflite = self._samples[index], self._tflite
        for program in filter(None, (self._program, tflite)):
            program.reset()
        return SampleResult(
            sample.title, sample.notes, execute(index, sample), tflite.run(*sample.arrays) if tflite else None
        )


@dataclass(frozen=True)
class _WorkerSetup:
    """What a worker needs. Parameters are unpickled last, since their classes may be in a target's file."""

    targets: Sequence[PackedTarget]
    pickled: bytes
    verify: bool


class _WorkerRunner:
    """In a worker process. A task is a range of samples."""

    def __init__(self, setup: _WorkerSetup) -> None:
        self._setup = setup

    @cached_property
    def _compiled(self) -> tuple[Program, _SampleRunner]:
        classes = [each.load(Path("/")) for each in self._setup.targets]
        samples, parameters, keep_on_cpu = pickle.loads(self._setup.pickled)
        targets = create_targets(classes, parameters)
        threads = 1 if "threads" in targets[-1].parameters else None
        program = api.compile(samples.graph, targets, threads, keep_on_cpu=keep_on_cpu)
        return program, _SampleRunner(samples, program, threads=1)

    def run(self, pickled_task: bytes, on_progress: Callable[[str], None]) -> list[SampleResult] | Outcome:
        try:
            return [self._compiled[1].result(index, self._execute) for index in pickle.loads(pickled_task)]
        except (Exception, SystemExit) as error:
            return Outcome("failed", describe_error(error))

    def _execute(self, _: int, sample: Sample) -> tuple[Array, ...]:
        program = self._compiled[0]
        arrays, meter = program.bind(sample.arrays), Meter(on_progress=lambda status: None)
        return (
            program.execute_verified(arrays, meter).outputs
            if self._setup.verify
            else program.execute(arrays, meter)
        )


class Evaluation:
    """Runs labelled samples on a program, and counts its `accuracy` as the results come."""

    def __init__(
        self,
        samples: Samples,
        right: RightClasses,
        program: Program,
        keep_on_cpu: Sequence[str] = (),
        *,
        verify: bool = True,
        cores: int | None = None,
    ) -> None:
        self._samples, self._right, self._program = samples, right, program
        self._keep_on_cpu, self._verify, self._cores = keep_on_cpu, verify, cores or usable_cores()
        self._here = _SampleRunner(samples, program, cores)
        self.accuracy = Accuracy(samples.graph.output_names[right.output])

    def results(self, execute: Execute, show: Callable[[str], None]) -> Iterator[SampleResult]:
        """Each sample's result, in order. `execute` runs those that no worker does, such as the last."""
        accuracy = self.accuracy
        for index, result in enumerate(self._uncounted(execute)):
            accuracy.samples += self._count(accuracy.hits, index, result.outputs)
            if result.tflite_outputs:
                accuracy.tflite_hits = accuracy.tflite_hits or Hits()
                self._count(accuracy.tflite_hits, index, result.tflite_outputs)
            so_far = accuracy.hits.top_1 / accuracy.samples
            show(f"{index + 1:,} of {len(self._samples):,} samples; top-1 so far {so_far:.1%}")
            yield result

    def _count(self, hits: Hits, index: int, outputs: Sequence[Array]) -> int:
        at, right = self._right.output, self._right.of_samples[index]
        rows = top_classes(outputs[at], self._samples.graph.outputs[at].type, count=5)
        hits.top_1 += sum(row[0].index in right for row in rows)
        hits.top_5 += sum(any(each.index in right for each in row) for row in rows)
        return len(rows)

    def _uncounted(self, execute: Execute) -> Iterator[SampleResult]:
        last, seconds = len(self._samples) - 1, 0.0
        for index in range(last):
            left = range(index, last)
            # The first sample is not timed, since it pays for compiling what `verify` compares with.
            if self._cores > 1 and index > 1 and seconds / (index - 1) * len(left) >= SECONDS_WORTH_WORKERS:
                yield from self._in_workers(left, execute)
                break
            start = time.monotonic()
            result = self._here.result(index, execute)
            seconds += (time.monotonic() - start) * (index > 0)
            yield result
        yield self._here.result(last, execute)

    def _in_workers(self, indices: range, execute: Execute) -> Iterator[SampleResult]:
        targets = [*self._program.targets, self._program.host]
        sent = self._samples, [each.parameters for each in targets], self._keep_on_cpu
        packed = [PackedTarget.of(type(each)) for each in targets]
        setup = _WorkerSetup(packed, pickled_for_worker(sent, "the model"), self._verify)
        size = math.ceil(len(indices) / (self._cores * _TASKS_PER_WORKER))
        tasks = [indices[at : at + size] for at in range(0, len(indices), size)]
        with worker_pool(min(self._cores, len(tasks)), setup, _WorkerRunner) as submit:
            futures = deque(submit(task, lambda status: None) for task in tasks)
            for task in tasks:
                if isinstance(outcome := futures.popleft().result(), Outcome):
                    self._fail(task, outcome, execute)
                yield from outcome

    def _fail(self, task: range, outcome: Outcome, execute: Execute) -> NoReturn:
        """Run the samples again here, where one that fails raises its whole error, with a replay command."""
        for index in task:
            self._here.result(index, execute)
        raise HardwareError(f"a sample failed in a worker process, but not when run again: {outcome.reason}")
