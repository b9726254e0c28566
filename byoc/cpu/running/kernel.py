"""Loads a compiled region and runs it, in one native call that holds no GIL."""

import ctypes
import functools
import os
import time
from collections.abc import Sequence
from itertools import starmap
from typing import Any, NoReturn

import numpy as np

from byoc.backend import Kernel, LayerTimes, Meter
from byoc.cpu import image
from byoc.cpu.image import Call, Image
from byoc.cpu.machine import Machine, ObjectCode, load
from byoc.cpu.running import store
from byoc.cpu.running.tables import ARRAY_DATA, TUPLE_ITEMS, Inbox, Pool
from byoc.errors import InputError
from byoc.ir import Array, Graph, quoted

_WORK_PER_THREAD = 50_000  # Instructions. Less is done sooner than another core can be told of it.
_LEAST_WORK = 5_000  # The same, where the data is spread over the cores anyway.
# A core fetches far past the end of what it streams through, and would take another core's scratch away.
_SCRATCH_GAP = 64 << 10


def _immortal(thing: Any) -> Any:
    """Workers never end, so their code and memory must outlast the interpreter's shutdown."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


@functools.cache
def _driver() -> Any:
    machine = Machine.named("portable")

    def make() -> tuple[bytes, Image]:
        from byoc.cpu.running import driver

        return machine.object_code(driver.source(machine)), Image([], image.aligned_bytes(0), 0, 0)

    code, _ = store.cached(make, repr((machine, TUPLE_ITEMS, ARRAY_DATA)))
    library = _immortal(load(code, "byoc_run"))
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object)(library["byoc_run"])


@functools.cache
def _pool(threads: int) -> int:
    """The address of a pool. Its workers start at its first job, and again in a forked child."""
    words = _immortal(image.aligned_bytes(8 * (Pool.END + (threads - 1) * Inbox.END)).view(np.int64))

    def reset() -> None:
        words[:] = 0
        words[Pool.WORKERS] = threads - 1

    reset()
    os.register_at_fork(after_in_child=reset)
    return words.ctypes.data


def _parts(calls: Sequence[Call], number: int, threads: int) -> int:
    """How many threads share a step.

    Its data is where the steps around it leave it and want it. So it goes by their work as well as its own.
    """
    call, around = calls[number], calls[max(number - 2, 0) : number + 3]
    usual = sum(each.work for each in around) // len(around)
    return max(
        1, min(threads, call.tasks, max(usual, call.work // 2) // _WORK_PER_THREAD, call.work // _LEAST_WORK)
    )


class _Loaded:
    """Owns all that the driver's tables point to."""

    def __init__(self, region: Graph, compiled: Image, code: ObjectCode, threads: int) -> None:
        calls = compiled.calls
        self.image = compiled
        self._library = load(code, *{call.function for call in calls}) if calls else {}
        self._arguments = [np.array(call.arguments, np.int64) for call in calls]
        parts = [_parts(calls, number, threads) for number in range(len(calls))]
        gap = _SCRATCH_GAP if max(parts, default=1) > 1 else 0
        scratch = compiled.shared_bytes + gap, compiled.scratch_bytes + gap
        self._rows = np.array(
            [
                (self._library[call.function], arguments.ctypes.data, call.tasks, count, *scratch)
                for call, arguments, count in zip(calls, self._arguments, parts, strict=True)
            ],
            np.int64,
        )
        self.workspace_bytes = scratch[0] + scratch[1] * max(parts, default=1)
        arrays = 1 + len(region.inputs) + len(region.outputs)
        self._common = compiled.constants.ctypes.data, arrays, _pool(threads)
        self.whole = self._plan(0, len(calls))

    def _plan(self, first: int, stop: int) -> Array:
        """In the order of `tables.Plan`."""
        return np.array([self._rows.ctypes.data, first, stop, *self._common], np.int64)

    def run_timed(self, arrays: tuple[Array, ...], meter: Meter) -> int:
        run = _driver()
        for number, call in enumerate(self.image.calls):
            step = (self._plan(number, number + 1), *arrays)
            start = time.perf_counter()
            status = run(step)
            meter.charge(call.layer, seconds=time.perf_counter() - start)
            if status:
                return status
        return 0

    def fail(self, status: int, workspace: Array) -> NoReturn:
        call = self.image.calls[status >> 32]
        message = call.messages[(status & 0xFFFFFFFF) - 1]
        detail = workspace.view(np.int64)[image.DETAIL]
        raise InputError(f"layer {quoted(call.layer)}: {message.replace('{}', str(detail))}")


def load_kernel(
    region: Graph, code: ObjectCode, compiled: Image, threads: int, timed: bool = False
) -> Kernel:
    loaded, run = _Loaded(region, compiled, code, threads), _driver()
    results, empty = [(value.shape, value.dtype) for value in region.outputs], np.empty
    idle: list[Array] = []  # Workspaces. Callers that overlap each get their own.

    def kernel(inputs: Sequence[Array], meter: Meter) -> tuple[Array, ...]:
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = image.aligned_bytes(loaded.workspace_bytes)
        outputs = tuple(starmap(empty, results))
        if timed or meter.probe(LayerTimes) is not None:
            status = loaded.run_timed((workspace, *inputs, *outputs), meter)
        else:
            status = run((loaded.whole, workspace, *inputs, *outputs))
        if status:
            loaded.fail(status, workspace)
        idle.append(workspace)
        return outputs

    return kernel
