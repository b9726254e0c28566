"""The driver in an exported program: a function for each launch of an accelerator."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum

from llvmlite import ir

from byoc.backend import Alarm, Bits, Block, Launch
from byoc.cpu.emit.expr import POINTER
from byoc.cpu.exporting.entry import at, size_type
from byoc.cpu.exporting.statuses import Statuses
from byoc.cpu.machine import Machine
from byoc.cpu.planning.codegen import with_attributes

_VOID, _INT, _WORD = ir.VoidType(), ir.IntType(32), ir.IntType(64)
_POLLS_AFTER_CANCEL = 1 << 20

# LLVM's own fences do not order memory against a device's registers, and llvmlite has no assembler for
# other processors. So these are machine code: fence iorw, iorw; dsb sy; dsb sy; and mfence with a nop.
_BARRIERS = {"riscv32": 0x0FF0000F, "thumb": 0x8F4FF3BF, "aarch64": 0xD5033F9F, "x86_64": 0x90F0AE0F}


class DeviceField(IntEnum):
    """The pointers in the header's `byoc_device`."""

    REGISTERS = 0
    CONTEXT = 1
    WAIT = 2
    CLEAN = 3
    INVALIDATE = 4
    ADDRESS = 5


class _LaunchCode(ir.IRBuilder):
    """Writes `status = launch(device, a pointer to each block)`."""

    def __init__(self, function: ir.Function, target: str, statuses: Statuses) -> None:
        super().__init__(function.append_basic_block())
        self._device, self._target, self._statuses = function.args[0], target, statuses
        self._registers = self._field(DeviceField.REGISTERS)

    def _field(self, field: DeviceField, kind: ir.Type = POINTER) -> ir.Value:
        return self.load(self.gep(self._device, [_INT(int(field))], source_etype=POINTER), typ=kind)

    @contextmanager
    def hook(self, field: DeviceField, result: ir.Type, *kinds: ir.Type) -> Iterator[Callable[..., ir.Value]]:
        """Run the `with` block only if the caller gave this hook. It gets a function that calls the hook.

        The block lies out of line, so that a small core fetches less code for the hooks that it lacks.
        """
        kind = ir.FunctionType(result, [POINTER, *kinds]).as_pointer()
        hook = self._field(field, kind)
        with self.if_then(self.icmp_unsigned("!=", hook, kind(None)), likely=False):
            context = self._field(DeviceField.CONTEXT)
            yield lambda *arguments: self.call(hook, [context, *arguments])

    def addresses(self, pointers: Mapping[Block, ir.Value], size: ir.Type) -> dict[Block, ir.Value]:
        """The hardware's address of each block. A run ends here if one does not fit a register."""

        def narrowed(address: ir.Value, block: Block) -> ir.Value:
            meaning = "a buffer lies past the 4 GiB that the hardware can address; see the address hook"
            beyond = self.icmp_unsigned(">", address, _WORD(2**32 - block.size))
            self.fail_if(beyond, self.status("UNREACHABLE", meaning))
            return self.trunc(address, _INT)

        joined = self.append_basic_block()
        with self.hook(DeviceField.ADDRESS, _WORD, POINTER) as translate:
            translated = [narrowed(translate(pointer), block) for block, pointer in pointers.items()]
            with_hook = self.block
            self.branch(joined)
        plain = [
            self.ptrtoint(pointer, _INT) if size == _INT else narrowed(self.ptrtoint(pointer, _WORD), block)
            for block, pointer in pointers.items()
        ]
        without_hook = self.block
        self.branch(joined)
        self.position_at_end(joined)
        addresses = {block: self.phi(_INT) for block in pointers}
        for address, first, second in zip(addresses.values(), translated, plain, strict=True):
            address.add_incoming(first, with_hook)
            address.add_incoming(second, without_hook)
        return addresses

    def status(self, name: str, meaning: str) -> ir.Value:
        return _INT(self._statuses.named(self._target, name, meaning))

    def fail_if(self, condition: ir.Value, status: ir.Value) -> None:
        with self.if_then(condition, likely=False):
            self.ret(status)

    def write(self, writes: Iterable[tuple[int, int | ir.Value]]) -> None:
        for register, word in writes:
            self.store(word if isinstance(word, ir.Value) else _INT(int(word)), self._register(register))

    def _register(self, register: int) -> ir.Value:
        return at(self, self._registers, int(register))

    def read(self, tests: Iterable[Bits]) -> dict[int, ir.Value]:
        """Each register is read once, however many tests there are of it."""
        registers = dict.fromkeys(test.register for test in tests)
        return {register: self.load(self._register(register), typ=_INT) for register in registers}

    def holds(self, test: Bits, words: Mapping[int, ir.Value] | None = None) -> ir.Value:
        bits = self.and_((words or self.read([test]))[test.register], _INT(int(test.mask)))
        return self.icmp_unsigned("!=" if test.negated else "==", bits, _INT(int(test.value)))

    def raise_first(self, alarms: Sequence[Alarm], then_write: Iterable[tuple[int, int]] = ()) -> None:
        """The writes come between reading the registers and acting on them."""
        words = self.read(alarm.test for alarm in alarms)
        self.write(then_write)
        for alarm in alarms:
            self.fail_if(self.holds(alarm.test, words), self.status(alarm.name, alarm.meaning))

    def wait(self, launch: Launch) -> None:
        """Poll until the launch is done, unless the hook `wait` gives up."""
        poll, done = self.append_basic_block(), self.append_basic_block()
        self.branch(poll)
        self.position_at_end(poll)
        with self.if_then(self.holds(launch.done)):
            self.branch(done)
        with (
            self.hook(DeviceField.WAIT, _INT) as wait,
            self.if_then(self.icmp_unsigned("!=", wait(), _INT(0)), likely=False),
        ):
            self._cancel(launch)
        self.branch(poll)
        self.position_at_end(done)

    def _cancel(self, launch: Launch) -> None:
        """The hook is not asked again, since one that has timed out would give up again at once."""
        if launch.cancel:
            self.write(launch.cancel)
            before, poll, after = self.block, self.append_basic_block(), self.append_basic_block()
            self.branch(poll)
            self.position_at_end(poll)
            polls = self.phi(_INT)
            with self.if_then(self.holds(launch.done)):
                self.write(launch.finish)
                self.ret(self.status("CANCELLED", "the wait hook gave up, and the run was stopped"))
            polls.add_incoming(_INT(1), before)
            polls.add_incoming(self.add(polls, _INT(1)), self.block)
            self.cbranch(self.icmp_unsigned("<", polls, _INT(_POLLS_AFTER_CANCEL)), poll, after)
            self.position_at_end(after)
        meaning = (
            "the wait hook gave up, but the hardware still runs; reset it before you reuse the workspace"
        )
        self.ret(self.status("STUCK", meaning))


def launch_source(name: str, target: str, launch: Launch, machine: Machine, statuses: Statuses) -> str:
    """A module that defines `int name(device, a pointer to each of the launch's blocks)`."""
    module, size = ir.Module(), size_type(machine)
    barrier = ir.Function(module, ir.FunctionType(_VOID, []), "barrier")
    function = ir.Function(module, ir.FunctionType(_INT, [POINTER] * (1 + len(launch.blocks))), name)
    pointers = {block: at for block, at in zip(launch.blocks, function.args[1:], strict=True) if block.size}
    code = _LaunchCode(function, target, statuses)

    code.raise_first(launch.refusals)
    addresses = code.addresses(pointers, size)
    # What the hardware will write is cleaned too, or a dirty line could later fall on top of it.
    with code.hook(DeviceField.CLEAN, _VOID, POINTER, size) as clean:
        for block, pointer in pointers.items():
            clean(pointer, size(block.size))
    code.call(barrier, [])
    code.write((at, addresses.get(each, 0) if isinstance(each, Block) else each) for at, each in launch.start)
    code.wait(launch)
    code.raise_first(launch.faults, then_write=launch.finish)
    code.call(barrier, [])
    with code.hook(DeviceField.INVALIDATE, _VOID, POINTER, size) as invalidate:
        for block, pointer in pointers.items():
            if block.outputs:
                invalidate(pointer, size(block.size))
    code.ret(_INT(0))

    # llvmlite has no way to say `volatile` or `prologue`.
    text = str(function).replace("= load ", "= load volatile ").replace(" store ", " store volatile ")
    prologue = f"prologue i32 {_BARRIERS[machine.architecture]}"
    defined = f"define internal void @barrier() nounwind {prologue} {{ ret void }}"
    return "\n".join([with_attributes(text, machine), defined, *map(str, module.metadata)])
