"""The functions of an exported program. `NAME_run` takes the driver's place, and calls each step in turn."""

from llvmlite import ir

from byoc.cpu import image
from byoc.cpu.emit.builder import STEP
from byoc.cpu.emit.expr import POINTER
from byoc.cpu.exporting.state import StateLayout
from byoc.cpu.machine import Machine
from byoc.cpu.planning.codegen import Generated, with_attributes

_FLAG, _BYTE, _INT, _WORD = ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64)
_MEMCPY = "llvm.memcpy.p0.p0.i64"


def standalone_source(
    name: str,
    generated: Generated,
    arrays: int,
    machine: Machine,
    after_step: str | None = None,
    state: StateLayout | None = None,
) -> str:
    """A module whose only symbol is `int name(arrays..., workspace)`. Statuses count through all messages.

    `after_step` names a function to call when each step has succeeded. The caller appends its declaration.
    With `state`, `generated` is the code of `graph.stateless()`, and the state comes before the workspace.
    """
    plan, module = generated.image, ir.Module()
    constants, arguments = (ir.GlobalVariable(module, _BYTE, each) for each in ("constants", "arguments"))
    steps = {each: ir.Function(module, STEP, each) for each in {call.function for call in plan.calls}}
    function = ir.Function(module, ir.FunctionType(_INT, [POINTER] * (arrays + bool(state) + 1)), name)
    hooks = [ir.Function(module, ir.FunctionType(ir.VoidType(), []), after_step)] if after_step else []
    code = ir.IRBuilder(function.append_basic_block())

    def at(base: ir.Value, offset: int) -> ir.Value:
        address = code.gep(base, [_WORD(offset)], source_etype=_BYTE)
        address.type = POINTER
        return address

    *given, workspace = function.args
    gap = code.and_(code.neg(code.ptrtoint(workspace, _WORD)), _WORD(image.ALIGNMENT - 1))
    frame = code.gep(workspace, [gap], source_etype=_BYTE)
    if state:
        *given, block = given
        found, left = (
            [at(frame, state.start + skip + offset) for offset in state.offsets] for skip in (0, state.size)
        )
        given = [*given[: state.inputs], *found, *given[state.inputs :], *left]
        memcpy = ir.Function(
            module, ir.FunctionType(ir.VoidType(), [POINTER, POINTER, _WORD, _FLAG]), _MEMCPY
        )
        code.call(memcpy, [found[0], block, _WORD(state.size), _FLAG(0)])
    for slot, address in enumerate([at(constants, 0), frame, *given], image.CONSTANTS):
        code.store(address, at(frame, 8 * slot))
    words: list[int] = []
    earlier_messages = 0
    for call in plan.calls:
        pointers = [frame, at(arguments, 8 * len(words)), at(frame, plan.shared_bytes)]
        status = code.call(steps[call.function], [*pointers, _WORD(0), _WORD(call.tasks)])
        if call.messages:
            with code.if_then(code.icmp_signed("!=", status, _INT(0))):
                code.ret(code.add(status, _INT(earlier_messages)))
        for hook in hooks:
            code.call(hook, [])
        words += call.arguments
        earlier_messages += len(call.messages)
    if state:
        code.call(memcpy, [block, left[0], _WORD(state.size), _FLAG(0)])
    code.ret(_INT(0))

    table = ", ".join(f"i64 {word}" for word in [*words, 0])
    return "\n".join(
        [
            _bytes_constant("constants", plan.constants.tobytes()),
            f"@arguments = private constant [{len(words) + 1} x i64] [{table}]",
            *([str(memcpy)] if state else []),
            with_attributes(str(function), machine),
            generated.source.replace("define ", "define internal "),
        ]
    )


def reset_source(name: str, state: StateLayout, machine: Machine) -> str:
    """`void name(state)`, to be appended to a `standalone_source` that has state."""
    copy = f"call void @{_MEMCPY}(ptr %state, ptr @initial, i64 {state.size}, i1 false)"
    function = f'define void @"{name}"(ptr %state)\n{{\n{copy}\nret void\n}}'
    return f"\n{_bytes_constant('initial', state.initial)}\n{with_attributes(function, machine)}\n"


def _bytes_constant(name: str, content: bytes) -> str:
    """llvmlite would spell this out byte by byte, in Python."""
    data, size = (content + b"\0").hex("\\"), len(content) + 1
    return f'@{name} = private constant [{size} x i8] c"\\{data}", align {image.ALIGNMENT}'
