"""The functions that an exported program's header declares: `NAME_run` and `NAME_reset`."""

from collections.abc import Sequence

from llvmlite import ir

from byoc.cpu import image
from byoc.cpu.emit.expr import POINTER
from byoc.cpu.emit.tensor import Storage
from byoc.cpu.exporting.devices import launch_source
from byoc.cpu.exporting.entry import aligned_up, at, bytes_constant, size_type, standalone_source
from byoc.cpu.exporting.layout import Address, Copying, HostPart, RunLayout
from byoc.cpu.exporting.statuses import Statuses
from byoc.cpu.machine import Machine
from byoc.cpu.planning.codegen import with_attributes
from byoc.ir import quoted

_VOID, _BYTE, _INT = ir.VoidType(), ir.IntType(8), ir.IntType(32)


def _copy_function(module: ir.Module, machine: Machine) -> ir.Function:
    """copy(destination, source, bytes). With `memcpy`, the object would need a C library."""
    size = size_type(machine)
    function = ir.Function(module, ir.FunctionType(_VOID, [POINTER, POINTER, size]), "copy")
    function.linkage = "internal"
    code, (destination, source, count) = ir.IRBuilder(function.append_basic_block()), function.args

    def copy_range(start: ir.Value, stop: ir.Value, kind: ir.Type, step: int, alignment: int) -> None:
        with code.if_then(code.icmp_unsigned("!=", start, stop)):
            before, body, after = code.block, code.append_basic_block(), code.append_basic_block()
            code.branch(body)
            code.position_at_end(body)
            offset = code.phi(size)
            piece = code.load(at(code, source, offset), align=alignment, typ=kind)
            code.store(piece, at(code, destination, offset), align=alignment)
            following = code.add(offset, size(step))
            offset.add_incoming(start, before)
            offset.add_incoming(following, body)
            code.cbranch(code.icmp_unsigned("!=", following, stop), body, after)
            code.position_at_end(after)

    # A microcontroller moves whole words only if they are aligned.
    alignment = 4 if machine.isa.is_scalar else 1
    both = code.or_(code.ptrtoint(destination, size), code.ptrtoint(source, size))
    is_aligned = code.icmp_unsigned("==", code.and_(both, size(alignment - 1)), size(0))
    in_words, done = code.select(is_aligned, count, size(0)), size(0)
    for words in (4, 1):
        start, done = done, code.and_(in_words, size(-4 * words))
        copy_range(start, done, ir.VectorType(_INT, words), 4 * words, alignment)
    copy_range(done, count, _BYTE, 1, 1)
    code.ret_void()
    return function


def program_code(
    name: str, layout: RunLayout, devices: Sequence[str], machine: Machine, statuses: Statuses
) -> bytes:
    """The object file. `NAME_run` takes the layout's arrays, the workspace, and then each of the devices."""
    module, size = ir.Module(), size_type(machine)
    arrays = layout.arrays
    copy, constants, parts = _copy_function(module, machine), [], []

    def constant(content: bytes, alignment: int = image.ALIGNMENT) -> ir.Value:
        variable = ir.GlobalVariable(module, _BYTE, module.get_unique_name("constant"))
        constants.append(bytes_constant(variable.name, content, alignment))
        return variable

    run = ir.Function(module, ir.FunctionType(_INT, [POINTER] * (arrays + 1 + len(devices))), f"{name}_run")
    code = ir.IRBuilder(run.append_basic_block())
    arena = aligned_up(code, run.args[arrays])
    bases: dict[Storage | int, ir.Value] = dict(enumerate(run.args))
    for storage, alignment in layout.constants.items():
        assert storage.data is not None
        bases[storage] = constant(storage.data.tobytes(), alignment)

    def pointer(address: Address) -> ir.Value:
        base, offset = address
        if isinstance(base, Storage) and base in layout.offsets:
            return at(code, arena, layout.offsets[base] + offset)
        return at(code, bases[base], offset)

    for action, addresses in layout.moves:
        pointers, earlier = list(map(pointer, addresses)), 0
        if isinstance(action, Copying):
            code.call(copy, [*pointers, size(action.size)])
            continue
        if isinstance(action, HostPart):
            part = module.get_unique_name("region")
            parts.append(standalone_source(part, action.generated, len(pointers) - 1, machine))
            earlier = statuses.add(
                f"layer {quoted(step.layer)}: {message.replace('{}', 'N')}"
                for step in action.generated.image.calls
                for message in step.messages
            )
        else:
            part = module.get_unique_name("launch")
            parts.append(launch_source(part, action.target, action.launch, machine, statuses))
            pointers.insert(0, run.args[arrays + 1 + devices.index(action.target)])
        status = code.call(
            ir.Function(module, ir.FunctionType(_INT, [POINTER] * len(pointers)), part), pointers
        )
        with code.if_then(code.icmp_signed("!=", status, _INT(0))):
            code.ret(code.add(status, _INT(earlier)))
    code.ret(_INT(0))

    if state := layout.initial_state:
        reset = ir.Function(module, ir.FunctionType(_VOID, [POINTER]), f"{name}_reset")
        code = ir.IRBuilder(reset.append_basic_block())
        code.call(copy, [reset.args[0], at(code, constant(state), 0), size(len(state))])
        code.ret_void()
    functions = with_attributes("\n".join(map(str, module.functions)), machine)
    return machine.object_code("\n".join([*constants, functions]), *parts)
