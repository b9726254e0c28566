"""A CPU program as an object file or a shared library, with a C header."""

import os
import re
import shlex
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from byoc.cpu.exporting.header import MARK, c_header
from byoc.cpu.exporting.state import StateLayout
from byoc.cpu.machine import Machine
from byoc.cpu.target import Cpu
from byoc.errors import InputError, TargetError, ToolError
from byoc.files import replacing, require_writable
from byoc.ir import Graph, Value, quoted
from byoc.ops import is_builtin
from byoc.runtime import Program

_SUFFIXES = (".o", ".so", ".dylib")


def _frozen(program: Program) -> Graph:
    """Its graph, with what the replaceable parameters hold now as constants."""
    graph, arrays = program.graph, program.parameters
    fixed = {value: Value.constant(arrays[value.name], value.name) for value in graph.parameters}

    def swap(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(fixed.get(value, value) for value in values)

    nodes = tuple(replace(node, inputs=swap(node.inputs)) for node in graph.nodes)
    return replace(graph.with_nodes(nodes, swap(graph.results)), parameters={})


def _link(code: bytes, library: Path, linker: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "program.o"), Path(folder, library.name)
        source.write_bytes(code)
        # macOS records a library's path in it unless it is told another.
        naming = ["-install_name", f"@rpath/{library.name}"] if library.suffix == ".dylib" else []
        advice = "name a C compiler for the triple with --linker, or export a .o file"
        try:
            command = [*shlex.split(linker), "-shared", str(source), "-o", str(result), *naming, "-lm"]
            finished = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        except (OSError, ValueError) as error:
            raise ToolError(f"cannot start the linker {quoted(linker)}; {advice}") from error
        if finished.returncode or not result.exists():
            raise ToolError(f"{linker} could not link {library.name}; {advice}\n{finished.stderr.strip()}")
        return result.read_bytes()


def export(
    program: Program,
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    cpu: str | None = None,
    triple: str | None = None,
    linker: str = "cc",
) -> Path:
    """Write a .o, .so or .dylib file that defines `NAME_run`, and its header, whose path is returned.

    A model with state also gets `NAME_reset`.
    `name` is by default the file's. `cpu` is by default the program's, or "portable" with a `triple`.
    """
    from byoc.cpu.exporting.entry import reset_source, standalone_source

    path, host = Path(path), program.host if isinstance(program.host, Cpu) else Cpu()
    if path.suffix not in _SUFFIXES:
        raise InputError(f"the file to export ends in {', '.join(_SUFFIXES)}; not {quoted(path.name)}")
    header = path.with_suffix(".h")
    require_writable([path, header])
    require_writable([header], MARK)
    if name is None:
        name = re.sub(
            r"^(?![A-Za-z])", "model_", re.sub(r"\W", "_", path.stem.removeprefix("lib"), flags=re.ASCII)
        )
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise InputError(f"the name must be a C identifier that starts with a letter, not {quoted(name)}")
    for stage in program.stages:
        node = stage.region.nodes[0]
        if stage.target is not host or not is_builtin(node.op):
            where = "in Python" if stage.target is host else f"on {stage.target.name}"
            raise TargetError(f"only CPU code can be exported, but layer {quoted(node.layer)} runs {where}")

    machine, graph = Machine.named(cpu or ("portable" if triple else host.cpu), triple), _frozen(program)
    generated = host.generate(graph.stateless(), machine, host.schedules(machine))
    layout, arrays = StateLayout.of(graph, generated.image), len(graph.inputs) + len(graph.outputs)
    source = standalone_source(
        f"{name}_run", generated, arrays, machine, state=layout if graph.state else None
    )
    if graph.state:
        source += reset_source(f"{name}_reset", layout, machine)
    code, plan = machine.object_code(source), generated.image
    errors = [
        f"layer {quoted(call.layer)}: {message.replace('{}', 'N')}"
        for call in plan.calls
        for message in call.messages
    ]
    with replacing(header, MARK) as text, replacing(path) as binary:
        binary.write(code if path.suffix == ".o" else _link(code, path, linker))
        text.write(c_header(name, graph, machine, layout.workspace_bytes, layout.size, errors).encode())
    return header
