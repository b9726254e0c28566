"""Compiles a region's functions on other cores, while Python is still generating the later ones.

llvmlite holds one lock around every call into LLVM, since its users may share LLVM's objects between
threads. Here each module has a context and a target machine of its own, which is all that LLVM asks. So the
one call that takes long, from a module to an object file, is made without that lock.

llvmlite has no public way to do that, so pyproject.toml allows only versions that are known to work.
"""

import ctypes
import functools
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from byoc.cpu.machine import Machine

_open_contexts: set[Any] = set()
"""Kept from the garbage collector, which after an exception might free a context before the module in it."""


@dataclass
class _Module:
    """LLVM IR, and its object file once that is made."""

    machine: Machine
    source: str
    object_file: bytes = b""


_recent_module = functools.lru_cache(128)(_Module)
"""A target that takes a part of each layer leaves the CPU many small regions, often with the same code."""


class _Job:
    """One module on its way to an object file."""

    def __init__(self, module: _Module) -> None:
        self._given, machine, source = module, module.machine, module.source
        self._context, self._target = llvm.create_context(), machine.new_target()
        _open_contexts.add(self._context)
        self._module, self._error = machine.module(source, self._context), ffi.OutputString()

    def emit(self) -> Any:
        """A worker makes just this call, because after each one it would wait its turn for the GIL."""
        return ffi.lib._lib.LLVMPY_TargetMachineEmitToMemory(self._target, self._module, 1, self._error)

    def finish(self, buffer: Any) -> None:
        """Take the object file from the buffer that `emit` gave, and free LLVM's memory."""
        _open_contexts.remove(self._context)
        with self._context, self._target, self._module, self._error:
            if not buffer:
                raise RuntimeError(str(self._error))
            self._given.object_file = ctypes.string_at(
                ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
            )
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


class BackgroundCompiler:
    """Takes modules of LLVM IR, and gives an object file for each. Its threads end with the `with` block."""

    def __init__(self, machine: Machine, cores: int) -> None:
        self._machine, self._workers = machine, ThreadPoolExecutor(cores, "byoc-llvm")
        self._most_waiting = 16 * cores  # Bounds the memory of modules that are parsed but not compiled.
        self._running: deque[tuple[_Job, Future[Any]]] = deque()
        self._modules: list[_Module] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._workers.shutdown(cancel_futures=True)

    def add(self, source: str) -> None:
        self._modules.append(module := _recent_module(self._machine, source))
        if not module.object_file:
            job = _Job(module)
            self._running.append((job, self._workers.submit(job.emit)))
        while self._running and (self._running[0][1].done() or len(self._running) > self._most_waiting):
            self._finish_oldest()

    def object_files(self) -> tuple[bytes, ...]:
        while self._running:
            self._finish_oldest()
        return tuple(module.object_file for module in self._modules)

    def _finish_oldest(self) -> None:
        job, emitted = self._running.popleft()
        job.finish(emitted.result())
