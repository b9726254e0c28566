"""A program as an object file or a shared library, with a C header."""

import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from byoc.backend import Target
from byoc.cpu.exporting.header import MARK, c_header
from byoc.cpu.exporting.statuses import Statuses
from byoc.cpu.machine import Machine
from byoc.cpu.target import Cpu
from byoc.errors import InputError, TargetError, ToolError
from byoc.files import PathName, make_folder, replacing, require_writable
from byoc.ir import quoted
from byoc.partition import Partition
from byoc.runtime import Program

_SUFFIXES = (".o", ".so", ".dylib")
_RTL_MARK = rb"// Made by `byoc export`"
_RTL_NOTE = "// Made by `byoc export`, which replaces this file when it runs again.\n"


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


def _function_name(name: str | None, path: Path) -> str:
    if name is None:
        name = re.sub(
            r"^(?![A-Za-z])", "model_", re.sub(r"\W", "_", path.stem.removeprefix("lib"), flags=re.ASCII)
        )
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise InputError(f"the name must be a C identifier that starts with a letter, not {quoted(name)}")
    return name


def _rtl_files(folder: Path, targets: Sequence[Target]) -> list[tuple[Path, bytes]]:
    if not targets:
        raise TargetError("there is no RTL to write without an accelerator; add a target such as npu")
    files = [each for target in targets for each in target.export_rtl().items()]
    if strays := [name for name, _ in files if Path(name).name != name]:
        raise TargetError(f"export_rtl names files within one folder, unlike {quoted(strays[0])}")
    return [(folder / name, (_RTL_NOTE + text).encode()) for name, text in files]


def export(program: Program, path: PathName, **options: Any) -> Path:
    """Write a .o, .so or .dylib file that defines `NAME_run`, and its header, whose path is returned.

    A model with state also gets `NAME_reset`. Replaceable parameters keep the contents that they have now.
    The options are `name`, `cpu`, `triple`, `linker` and `rtl`, as on the command line.
    """
    graph, arrays = program.graph, program.parameters
    graph = replace(graph, parameters={value: arrays[value.name] for value in graph.parameters})
    regions = tuple((None if each.target.is_host else each.target, each.region) for each in program.stages)
    return export_partition(Partition(graph, regions, {}, ()), program.targets, program.host, path, **options)


def export_partition(
    cut: Partition,
    targets: Sequence[Target],
    host: Target | None,
    path: PathName,
    *,
    name: str | None = None,
    cpu: str | None = None,
    triple: str | None = None,
    linker: str = "cc",
    rtl: PathName | None = None,
) -> Path:
    """`name` is by default the file's. `cpu` is by default the host's, or "portable" with a `triple`."""
    # `import byoc.cpu` has no use for these modules, which are slow to import.
    from byoc.cpu.exporting.layout import RunLayout
    from byoc.cpu.exporting.parts import parts_of
    from byoc.cpu.exporting.program import program_code

    path, graph = Path(path), cut.graph
    if path.suffix not in _SUFFIXES:
        raise InputError(f"the file to export ends in {', '.join(_SUFFIXES)}; not {quoted(path.name)}")
    header, name = path.with_suffix(".h"), _function_name(name, path)
    require_writable([path, header])
    require_writable([header], MARK)
    if host and not isinstance(host, Cpu) and not triple:
        raise TargetError(
            f"to export code for the host {host.name}, give its triple, such as riscv32-none-elf"
        )
    host = host if isinstance(host, Cpu) else Cpu()
    machine = replace(Machine.named(cpu or ("portable" if triple else host.cpu), triple), exported=True)

    layout = RunLayout(graph, list(parts_of(cut.regions, graph.parameters, host, machine)))
    devices = [each.name for each in targets if any(owner is each for owner, _ in cut.regions)]
    if twice := [each for each in devices if devices.count(each) > 1]:
        raise TargetError(
            f"two targets are called {twice[0]}, but each needs a name of its own in the header"
        )
    sources = [] if rtl is None else _rtl_files(Path(rtl).expanduser(), targets)
    statuses = Statuses()
    code = program_code(name, layout, devices, machine, statuses)
    sizes = layout.workspace_bytes, len(layout.initial_state)
    files = [
        (path, code if path.suffix == ".o" else _link(code, path, linker), None),
        (header, c_header(name, graph, machine, *sizes, devices, statuses).encode(), MARK),
        *((file, content, _RTL_MARK) for file, content in sources),
    ]
    if rtl is not None:
        make_folder(rtl)
    require_writable(file for file, _, _ in files)
    # No file takes its place until all are whole, so that a refusal leaves the last export as it was.
    with ExitStack() as stack:
        for file, content, mark in files:
            stack.enter_context(replacing(file, mark)).write(content)
    return header
