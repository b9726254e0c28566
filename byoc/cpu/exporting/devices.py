"""The driver in an exported program: a function for each launch of an accelerator."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

from llvmlite import ir

from byoc.backend import Alarm, Bits, Block, Launch
from byoc.cpu.emit.expr import POINTER
from byoc.cpu.exporting.entry import at, size_type
from byoc.cpu.exporting.statuses import Statuses
from byoc.cpu.machine import Machine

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


class _DeviceCode(ir.IRBuilder):
    """Writes an internal function whose first argument is a `byoc_device`."""

    def __init__(self, module: ir.Module, name: str, result: ir.Type, arguments: Sequence[ir.Type]) -> None:
        function = ir.Function(module, ir.FunctionType(result, [POINTER, *arguments]), name)
        function.linkage = "internal"
        super().__init__(function.append_basic_block())
        self.device, *self.arguments = function.args

    def field(self, field: DeviceField, kind: ir.Type = POINTER) -> ir.Value:
        return self.load(self.gep(self.device, [_INT(int(field))], source_etype=POINTER), typ=kind)

    @contextmanager
    def hook(self, field: DeviceField, result: ir.Type, *arguments: ir.Value) -> Iterator[ir.Value]:
        """If the caller gave this hook, call it, and run the `with` block on its result."""
        kind = ir.FunctionType(result, [POINTER, *(each.type for each in arguments)]).as_pointer()
        hook = self.field(field, kind)
        with self.if_then(self.icmp_unsigned("!=", hook, kind(None))):
            yield self.call(hook, [self.field(DeviceField.CONTEXT), *arguments])


class _LaunchCode(_DeviceCode):
    """status = launch(device, the address of each block)"""

    def __init__(self, module: ir.Module, target: str, launch: Launch, statuses: Statuses) -> None:
        super().__init__(module, module.get_unique_name("launch"), _INT, [POINTER] * len(launch.blocks))
        self._target, self._statuses = target, statuses
        self._registers = self.field(DeviceField.REGISTERS)

    def status(self, name: str, meaning: str) -> ir.Value:
        return _INT(self._statuses.named(self._target, name, meaning))

    def fail_if(self, condition: ir.Value, status: ir.Value) -> None:
        with self.if_then(condition):
            self.ret(status)

    def write(self, writes: Iterable[tuple[int, int | ir.Value]]) -> None:
        for register, word in writes:
            self.store(word if isinstance(word, ir.Value) else _INT(int(word)), self._register(register))

    def _register(self, register: int) -> ir.Value:
        return at(self, self._registers, int(register))

    def test(self, *tests: Bits) -> list[ir.Value]:
        """Each register is read once, however many tests there are of it."""
        registers = dict.fromkeys(test.register for test in tests)
        words = {register: self.load(self._register(register), typ=_INT) for register in registers}
        return [
            self.icmp_unsigned(
                "!=" if negated else "==", self.and_(words[register], _INT(int(mask))), _INT(int(value))
            )
            for register, mask, value, negated in tests
        ]

    def raise_first(self, alarms: Sequence[Alarm], holding: Sequence[ir.Value]) -> None:
        for alarm, holds in zip(alarms, holding, strict=True):
            self.fail_if(holds, self.status(alarm.name, alarm.meaning))

    def wait(self, launch: Launch) -> None:
        """Poll until the launch is done, unless the hook `wait` gives up."""
        poll, done = self.append_basic_block(), self.append_basic_block()
        self.branch(poll)
        self.position_at_end(poll)
        with self.if_then(*self.test(launch.done)):
            self.branch(done)
        with (
            self.hook(DeviceField.WAIT, _INT) as answer,
            self.if_then(self.icmp_unsigned("!=", answer, _INT(0))),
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
            with self.if_then(*self.test(launch.done)):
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


class Drivers:
    """Adds the functions of launches to a module, and those that they share."""

    def __init__(self, machine: Machine, statuses: Statuses) -> None:
        self._module, self._machine, self._statuses = ir.Module(), machine, statuses
        self._size = size_type(machine)
        self._barrier = ir.Function(self._module, ir.FunctionType(_VOID, []), "barrier")

        # The address by which the hardware reaches some memory, once the cache has been cleaned of it.
        code = _DeviceCode(self._module, "share", _WORD, [POINTER, self._size])
        with code.hook(DeviceField.CLEAN, _VOID, *code.arguments):
            pass
        with code.hook(DeviceField.ADDRESS, _WORD, code.arguments[0]) as address:
            code.ret(address)
        code.ret(code.ptrtoint(code.arguments[0], _WORD))
        self._share = code.function

    def add(self, target: str, launch: Launch) -> ir.Function:
        code = _LaunchCode(self._module, target, launch, self._statuses)
        code.raise_first(launch.refusals, code.test(*(alarm.test for alarm in launch.refusals)))
        pointers = dict(zip(launch.blocks, code.arguments, strict=True))
        addresses = {block: self._address(code, block, pointer) for block, pointer in pointers.items()}
        code.call(self._barrier, [])
        code.write((at, addresses[each] if isinstance(each, Block) else each) for at, each in launch.start)
        code.call(self._barrier, [])
        code.wait(launch)
        faults = code.test(*(alarm.test for alarm in launch.faults))
        code.write(launch.finish)
        code.raise_first(launch.faults, faults)
        code.call(self._barrier, [])
        for block, pointer in pointers.items():
            if block.outputs and block.size:
                with code.hook(DeviceField.INVALIDATE, _VOID, pointer, self._size(block.size)):
                    pass
        code.ret(_INT(0))
        return code.function

    def _address(self, code: _LaunchCode, block: Block, pointer: ir.Value) -> ir.Value:
        """What the hardware writes is cleaned too, or a dirty line could later fall on top of it."""
        if not block.size:
            return _INT(0)
        address = code.call(self._share, [code.device, pointer, self._size(block.size)])
        meaning = "a buffer lies past the 4 GiB that the hardware can address; give the address hook"
        beyond = code.icmp_unsigned(">", address, _WORD(2**32 - block.size))
        code.fail_if(beyond, code.status("UNREACHABLE", meaning))
        return code.trunc(address, _INT)

    def __str__(self) -> str:
        """Their LLVM IR, where any has been added. llvmlite has no way to say `volatile` or `prologue`."""
        _, share, *launches = map(str, self._module.functions)
        if not launches:
            return ""
        text = "".join(launches).replace("= load ", "= load volatile ").replace(" store ", " store volatile ")
        instruction = _BARRIERS[self._machine.architecture]
        barrier = f"define internal void @barrier() nounwind prologue i32 {instruction} {{ ret void }}"
        return "\n".join([barrier, share, text])
