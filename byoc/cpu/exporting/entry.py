"""A region of CPU code as one function, which takes the driver's place and calls each step in turn."""

from llvmlite import ir

from byoc.cpu import image
from byoc.cpu.emit.builder import STEP
from byoc.cpu.emit.expr import POINTER
from byoc.cpu.machine import Machine
from byoc.cpu.planning.codegen import Generated, with_attributes

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def standalone_source(
    name: str,
    generated: Generated,
    arrays: int,
    machine: Machine,
    after_step: str | None = None,
) -> str:
    """A module whose only symbol is `int name(arrays..., workspace)`. Statuses count through all messages.

    `after_step` names a function to call when each step has succeeded. The caller appends its declaration.
    """
    plan, module = generated.image, ir.Module()
    constants, arguments = (ir.GlobalVariable(module, _BYTE, each) for each in ("constants", "arguments"))
    steps = {each: ir.Function(module, STEP, each) for each in {call.function for call in plan.calls}}
    function = ir.Function(module, ir.FunctionType(_INT, [POINTER] * (arrays + 1)), name)
    hooks = [ir.Function(module, ir.FunctionType(ir.VoidType(), []), after_step)] if after_step else []
    code = ir.IRBuilder(function.append_basic_block())

    *given, workspace = function.args
    frame = aligned_up(code, workspace)
    for slot, address in enumerate([at(code, constants, 0), frame, *given], image.CONSTANTS):
        code.store(address, at(code, frame, 8 * slot))
    words: list[int] = []
    earlier_messages = 0
    for call in plan.calls:
        pointers = [frame, at(code, arguments, 8 * len(words)), at(code, frame, plan.shared_bytes)]
        status = code.call(steps[call.function], [*pointers, _WORD(0), _WORD(call.tasks)])
        if call.messages:
            with code.if_then(code.icmp_signed("!=", status, _INT(0))):
                code.ret(code.add(status, _INT(earlier_messages)))
        for hook in hooks:
            code.call(hook, [])
        words += call.arguments
        earlier_messages += len(call.messages)
    code.ret(_INT(0))

    table = ", ".join(f"i64 {word}" for word in [*words, 0])
    return "\n".join(
        [
            bytes_constant("constants", plan.constants.tobytes()),
            f"@arguments = private constant [{len(words) + 1} x i64] [{table}]",
            with_attributes(str(function), machine),
            generated.source.replace("define ", "define internal "),
        ]
    )


def size_type(machine: Machine) -> ir.IntType:
    """C's `size_t`."""
    return _INT if machine.isa.is_scalar else _WORD


def at(code: ir.IRBuilder, base: ir.Value, offset: int | ir.Value) -> ir.Value:
    address = code.gep(base, [offset if isinstance(offset, ir.Value) else _WORD(offset)], source_etype=_BYTE)
    address.type = POINTER
    return address


def aligned_up(code: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    return at(code, pointer, code.and_(code.neg(code.ptrtoint(pointer, _WORD)), _WORD(image.ALIGNMENT - 1)))


def bytes_constant(name: str, content: bytes, alignment: int = image.ALIGNMENT) -> str:
    """llvmlite would spell this out byte by byte, in Python."""
    data, size = (content + b"\0").hex("\\"), len(content) + 1
    return f'@{name} = private constant [{size} x i8] c"\\{data}", align {alignment}'
