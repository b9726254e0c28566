"""Generates the native code that runs a region's steps, and the thread pool that shares them.

A shared step is cut into one part per thread. Parts are claimed from a counter, and the caller claims
too, so a run finishes even if no worker ever comes: when they sleep, or are not scheduled.
"""

from dataclasses import dataclass

from llvmlite import ir

from byoc.cpu import image
from byoc.cpu.emit.builder import STEP
from byoc.cpu.emit.expr import BOOL, INDEX, POINTER, Expr, Index, call
from byoc.cpu.emit.routine import Routine, Variable
from byoc.cpu.machine import Machine
from byoc.cpu.planning.codegen import with_attributes
from byoc.cpu.running.tables import ARRAY_DATA, TUPLE_ITEMS, Plan, Pool, StepRow

_WORD, _INT = ir.IntType(64), ir.IntType(32)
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
        self.routine.code.store(self.routine.number(value, INDEX).value, self.pointer(index))

    def update(self, operation: str, index: int, value: Index) -> Expr:
        """Returns the old value."""
        code = self.routine.code
        old = code.atomic_rmw(
            operation, self.pointer(index), self.routine.number(value, INDEX).value, "seq_cst"
        )
        return Expr(code, old, INDEX)

    def replace(self, index: int, old: Expr, new: Expr) -> Expr:
        """Returns whether it still held `old`."""
        code = self.routine.code
        return Expr(
            code,
            code.extract_value(code.cmpxchg(self.pointer(index), old.value, new.value, "seq_cst"), 1),
            BOOL,
        )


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


def _help(f: _Function, run_part: _Function) -> None:
    """(pool): run parts until none is unclaimed. A job cannot change while a part of it is unfinished."""
    pool = _Words(f, f.arguments[0], shared=True)
    unclaimed = f.variable(pool[Pool.UNCLAIMED])
    with f.while_(lambda: unclaimed.value > 0):
        with f.when(pool.replace(Pool.UNCLAIMED, unclaimed.value, unclaimed.value - 1)):
            parts = pool[Pool.PARTS]
            status = f.invoke(run_part, pool[Pool.ROW], pool[Pool.FRAME], parts - unclaimed.value, parts)
            with f.when(status != 0):
                pool.update("xchg", Pool.STATUS, status)
            pool.update("sub", Pool.UNFINISHED, 1)
        unclaimed.value = pool[Pool.UNCLAIMED]
    f.close(_WORD(0))


def _work(f: _Function, help_: _Function) -> None:
    """(pool): a worker's life."""
    pool = _Words(f, f.arguments[0], shared=True)
    mutex, condition = pool.pointer(Pool.MUTEX), pool.pointer(Pool.CONDITION)
    with f.while_(lambda: f.number(True, BOOL)):
        spins = f.variable(0)
        with f.while_(lambda: (pool[Pool.UNCLAIMED] == 0) & (spins.value < _SPINS)):
            f.spin(spins)
        with f.when(spins.value == _SPINS):
            # The caller posts a job, then looks for sleepers. We do the reverse, so one sees the other.
            f.libc("pthread_mutex_lock", mutex)
            pool.update("xchg", Pool.SLEEPING, 1)
            with f.when(pool[Pool.UNCLAIMED] == 0):
                f.libc("pthread_cond_wait", condition, mutex)
            f.libc("pthread_mutex_unlock", mutex)
        f.invoke(help_, pool.address)
    f.close(_WORD(0))


def _share(f: _Function, help_: _Function, work: _Function) -> None:
    """(pool, row, frame) -> status, for the caller that holds the pool."""
    address, row, frame = f.arguments
    pool, null = _Words(f, address, shared=True), ir.Constant(POINTER, None)
    mutex, condition = pool.pointer(Pool.MUTEX), pool.pointer(Pool.CONDITION)
    with f.when(pool[Pool.STARTED] == 0):
        pool[Pool.STARTED] = 1
        f.libc("pthread_mutex_init", mutex, null)
        f.libc("pthread_cond_init", condition, null)
        with f.loop(pool[Pool.WORKERS]):
            f.libc("pthread_create", pool.pointer(Pool.THREAD), null, work.function, pool.pointer(0))
    parts = _Words(f, row)[StepRow.PARTS]
    for field, value in {Pool.ROW: row, Pool.FRAME: frame, Pool.PARTS: parts, Pool.UNFINISHED: parts}.items():
        pool[field] = value
    pool[Pool.STATUS] = 0
    pool.update("xchg", Pool.UNCLAIMED, parts)
    with f.when(pool[Pool.SLEEPING] != 0):
        f.libc("pthread_mutex_lock", mutex)
        pool.update("xchg", Pool.SLEEPING, 0)
        f.libc("pthread_mutex_unlock", mutex)
        f.libc("pthread_cond_broadcast", condition)
    f.invoke(help_, address)
    spins = f.variable(0)
    with f.while_(lambda: pool[Pool.UNFINISHED] != 0):
        f.spin(spins)
    f.close(pool[Pool.STATUS].value)


def _run(f: _Function, run_part: _Function, share: _Function) -> None:
    """(plan, tuple of arrays) -> 0, or the failed row's number << 32 | its status."""
    plan, items = _Words(f, f.arguments[0]), _Words(f, f.arguments[1] + TUPLE_ITEMS)

    def data(index: Index) -> Expr:
        return _Words(f, items[index] + ARRAY_DATA)[0]

    frame, pool = _Words(f, data(0)), _Words(f, plan[Plan.POOL], shared=True)
    frame[image.CONSTANTS] = plan[Plan.CONSTANTS]
    with f.loop(plan[Plan.ARRAYS]) as index:
        frame[index + image.WORKSPACE] = data(index)
    with f.loop(plan[Plan.FIRST], plan[Plan.STOP]) as number:
        row = plan[Plan.ROWS] + number * (8 * len(StepRow))
        # A caller that finds the pool taken by another runs alone.
        shares, status = f.variable(_Words(f, row)[StepRow.PARTS] > 1), f.variable(0)
        with f.when(shares.value):
            shares.value = pool.update("xchg", Pool.TAKEN, 1) == 0
        with f.branches(shares.value) as (then, otherwise):
            with then:
                status.value = f.invoke(share, pool.address, row, frame.address)
                pool.update("xchg", Pool.TAKEN, 0)
            with otherwise:
                status.value = f.invoke(run_part, row, frame.address, 0, 1)
        with f.when(status.value != 0):
            f.code.ret((number << 32 | status.value).value)
    f.close(_WORD(0))


def source(machine: Machine) -> str:
    module = ir.Module()
    counts = {"run_part": 4, "help": 1, "work": 1, "share": 3, "run": 2}
    run_part, help_, work, share, run = (
        _Function(module, f"byoc_{name}", n, machine) for name, n in counts.items()
    )
    _run_part(run_part)
    _help(help_, run_part)
    _work(work, help_)
    _share(share, help_, work)
    _run(run, run_part, share)
    return with_attributes("\n".join(map(str, module.functions)), machine)
