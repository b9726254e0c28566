"""Generates the native code that runs a region's steps, and the thread pool that shares them.

A shared step is cut into parts. The caller runs the first and posts each other part to its own worker, so
a thread gets the same part of every step and finds that data in its cache. The caller then runs any part
that is still not begun. So a run finishes even if the workers sleep, or are not scheduled.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from llvmlite import ir

from byoc.cpu import image
from byoc.cpu.emit.builder import STEP
from byoc.cpu.emit.expr import BOOL, INDEX, POINTER, Expr, Index, call, where
from byoc.cpu.emit.routine import Routine, Variable
from byoc.cpu.machine import Machine
from byoc.cpu.planning.codegen import with_attributes
from byoc.cpu.running.tables import ARRAY_DATA, TUPLE_ITEMS, Inbox, Plan, Pool, StepRow

_WORD, _INT = ir.IntType(64), ir.IntType(32)
_IDLE, _POSTED, _RUNNING = range(3)  # The states of an inbox.
_SPINS = 4096  # About 0.1 ms: longer than the gap between two steps, shorter than anyone notices.
_SPINS_BETWEEN_YIELDS = 128


@dataclass(frozen=True)
class _Words:
    """An array of 64-bit words at an address. Those that threads share are read and written atomically."""

    routine: "_Function"
    address: Expr
    shared: bool = False

    def pointer(self, index: Index) -> ir.Value:
        return self.routine.code.inttoptr((self.address + index * 8).value, POINTER)

    def __getitem__(self, index: Index) -> Expr:
        code, pointer = self.routine.code, self.pointer(index)
        loaded = (
            code.load_atomic(pointer, "seq_cst", 8, typ=_WORD)
            if self.shared
            else code.load(pointer, typ=_WORD)
        )
        return Expr(code, loaded, INDEX, natural=True)

    def __setitem__(self, index: Index, value: Index) -> None:
        store = self.routine.code.publish if self.shared else self.routine.code.store
        store(self.routine.number(value, INDEX).value, self.pointer(index))

    def replace(self, index: int, old: int, new: int) -> Expr:
        """Returns whether it still held `old`. A word that does not is only read, which is cheaper."""
        f, replaced = self.routine, self.routine.variable(False, BOOL)
        with f.when(self[index] == old):
            result = f.code.cmpxchg(self.pointer(index), _WORD(old), _WORD(new), "seq_cst")
            replaced.value = Expr(f.code, f.code.extract_value(result, 1), BOOL)
        return replaced.value


class _Function(Routine):
    """Takes and returns words."""

    def __init__(self, module: ir.Module, name: str, count: int, machine: Machine) -> None:
        self.open(ir.Function(module, ir.FunctionType(_WORD, [_WORD] * count), name))
        self.arguments = [Expr(self.code, argument, INDEX) for argument in self.function.args]
        self._machine = machine

    def invoke(self, other: "_Function", *arguments: Index) -> Expr:
        return Expr(
            self.code, self.code.call(other.function, [self.number(a, INDEX).value for a in arguments]), INDEX
        )

    def libc(self, name: str, *arguments: ir.Value) -> None:
        call(self.code, name, _INT, *arguments)

    def spin(self, spins: Variable) -> None:
        """One turn of a busy wait. Now and then it gives way, in case the awaited thread needs this core."""
        if self._machine.architecture == "x86_64":
            call(self.code, "llvm.x86.sse2.pause", ir.VoidType())
        else:
            call(self.code, "llvm.aarch64.hint", ir.VoidType(), _INT(1))
        spins.value += 1
        with self.when(spins.value % _SPINS_BETWEEN_YIELDS == 0):
            self.libc("sched_yield")


def _run_part(f: _Function) -> None:
    """(row, frame, part, parts) -> status"""
    address, frame, part, parts = f.arguments
    row = _Words(f, address)
    scratch = frame + row[StepRow.SCRATCH_OFFSET] + row[StepRow.SCRATCH_BYTES] * part
    part.natural = parts.natural = True
    bounds = [(row[StepRow.TASKS] * (part + n) // parts).value for n in (0, 1)]
    pointers = [f.code.inttoptr(each.value, POINTER) for each in (frame, row[StepRow.ARGUMENTS], scratch)]
    status = f.code.call(
        f.code.inttoptr(row[StepRow.FUNCTION].value, STEP.as_pointer()), [*pointers, *bounds]
    )
    f.close(f.code.zext(status, _WORD))


def _take_part(f: _Function, run_part: _Function) -> None:
    """(inbox): run its part, unless there is none or another thread has begun it."""
    box = _Words(f, f.arguments[0], shared=True)
    with f.when(box.replace(Inbox.STATE, _POSTED, _RUNNING)):
        row = _Words(f, box[Inbox.ROW])
        part = box[Inbox.PART], row[StepRow.PARTS]
        box[Inbox.STATUS] = f.invoke(run_part, row.address, box[Inbox.FRAME], *part)
        box[Inbox.STATE] = _IDLE
    f.close(_WORD(0))


def _work(f: _Function, take_part: _Function) -> None:
    """(inbox): a worker's life. It stays awake while the pool has jobs, even if it has no part in them."""
    box = _Words(f, f.arguments[0], shared=True)
    pool, jobs = _Words(f, box[Inbox.POOL], shared=True), f.variable(0)
    mutex, condition = box.pointer(Inbox.MUTEX), box.pointer(Inbox.CONDITION)
    with f.while_(lambda: f.number(True, BOOL)):
        spins = f.variable(0)
        with f.while_(lambda: (box[Inbox.STATE] != _POSTED) & (spins.value < _SPINS)):
            f.spin(spins)
        with f.when(spins.value == _SPINS):
            with f.when(pool[Pool.JOBS] == jobs.value):
                # The caller posts a part, then looks for a sleeper. We do the reverse, so one sees the other.
                f.libc("pthread_mutex_lock", mutex)
                box[Inbox.SLEEPING] = 1
                f.code.fence("seq_cst")
                with f.when(box[Inbox.STATE] != _POSTED):
                    f.libc("pthread_cond_wait", condition, mutex)
                box[Inbox.SLEEPING] = 0
                f.libc("pthread_mutex_unlock", mutex)
            jobs.value = pool[Pool.JOBS]
        f.invoke(take_part, box.address)
    f.close(_WORD(0))


def _share(f: _Function, run_part: _Function, take_part: _Function, work: _Function) -> None:
    """(pool, row, frame) -> status, for the caller that holds the pool."""
    address, row, frame = f.arguments
    pool, parts, null = _Words(f, address, shared=True), _Words(f, row)[StepRow.PARTS], POINTER(None)

    @contextmanager
    def inboxes(count: Expr = parts - 1) -> Iterator[_Words]:
        with f.loop(count) as number:
            yield _Words(f, address + (number * int(Inbox.END) + int(Pool.END)) * 8, shared=True)

    with f.when(pool[Pool.STARTED] == 0), inboxes(pool[Pool.WORKERS]) as box:
        pool[Pool.STARTED] += 1
        box[Inbox.POOL], box[Inbox.PART] = address, pool[Pool.STARTED]
        f.libc("pthread_mutex_init", box.pointer(Inbox.MUTEX), null)
        f.libc("pthread_cond_init", box.pointer(Inbox.CONDITION), null)
        f.libc("pthread_create", box.pointer(Inbox.THREAD), null, work.function, box.pointer(0))
    pool[Pool.JOBS] += 1
    with inboxes() as box:
        box[Inbox.ROW], box[Inbox.FRAME], box[Inbox.STATE] = row, frame, _POSTED
    f.code.fence("seq_cst")
    with inboxes() as box, f.when(box.replace(Inbox.SLEEPING, 1, 0)):
        # Once the worker lets go of the mutex, it is waiting for the signal or has seen its part.
        f.libc("pthread_mutex_lock", box.pointer(Inbox.MUTEX))
        f.libc("pthread_mutex_unlock", box.pointer(Inbox.MUTEX))
        f.libc("pthread_cond_signal", box.pointer(Inbox.CONDITION))
    status, spins = f.variable(f.invoke(run_part, row, frame, 0, parts)), f.variable(0)
    with inboxes() as box:
        f.invoke(take_part, box.address)
    with inboxes() as box:
        with f.while_(lambda: box[Inbox.STATE] != _IDLE):
            f.spin(spins)
        status.value = where(status.value == 0, box[Inbox.STATUS], status.value)
    # Parts that fail overwrite each other's details. Alone, the step reports its first fault on every run.
    with f.when(status.value != 0):
        alone = f.invoke(run_part, row, frame, 0, 1)
        status.value = where(alone == 0, status.value, alone)
    f.close(status.value.value)


def _run(f: _Function, run_part: _Function, share: _Function) -> None:
    """(tuple of arrays) -> 0, or the failed row's number << 32 | its status.

    The arrays are the plan, the workspace, the inputs and the outputs. Each argument costs ctypes time.
    """
    items = _Words(f, f.arguments[0] + TUPLE_ITEMS)

    def data(index: Index) -> Expr:
        return _Words(f, items[index] + ARRAY_DATA)[0]

    plan, frame = _Words(f, data(0)), _Words(f, data(1))
    pool = _Words(f, plan[Plan.POOL], shared=True)
    frame[image.CONSTANTS] = plan[Plan.CONSTANTS]
    with f.loop(plan[Plan.ARRAYS]) as index:
        frame[index + image.WORKSPACE] = data(index + 1)
    with f.loop(plan[Plan.FIRST], plan[Plan.STOP]) as number:
        row = plan[Plan.ROWS] + number * (8 * len(StepRow))
        # A caller that finds the pool taken by another runs alone.
        shares, status = f.variable(_Words(f, row)[StepRow.PARTS] > 1), f.variable(0)
        with f.when(shares.value):
            shares.value = pool.replace(Pool.TAKEN, 0, 1)
        with f.branches(shares.value) as (then, otherwise):
            with then:
                status.value = f.invoke(share, pool.address, row, frame.address)
                pool[Pool.TAKEN] = 0
            with otherwise:
                status.value = f.invoke(run_part, row, frame.address, 0, 1)
        with f.when(status.value != 0):
            f.code.ret((number << 32 | status.value).value)
    f.close(_WORD(0))


def source(machine: Machine) -> str:
    module = ir.Module()
    counts = {"run_part": 4, "take_part": 1, "work": 1, "share": 3, "run": 1}
    run_part, take_part, work, share, run = (
        _Function(module, f"byoc_{name}", n, machine) for name, n in counts.items()
    )
    _run_part(run_part)
    _take_part(take_part, run_part)
    _work(work, take_part)
    _share(share, run_part, take_part, work)
    _run(run, run_part, share)
    return with_attributes("\n".join(map(str, module.functions)), machine)
